//! The order in which a job's snapshots were made. It follows their sequence numbers, since clocks can be wrong.

use std::collections::HashMap;

use super::StoredSnapshot;
use crate::format::snapshot::Origin;

/// Puts one job's snapshots, given in name order, in the order in which they were made.
/// Those of Arius have no number, and fall in by name.
pub(super) fn oldest_first(snapshots: Vec<&StoredSnapshot>) -> Vec<&StoredSnapshot> {
    let numbers = SequenceNumbers::new(&snapshots);
    let mut ranked = Vec::new();
    let mut highest = 0;
    for stored in snapshots {
        let rank = match stored.origin() {
            Some(origin) => numbers.rank(&stored.name, origin),
            None => highest,
        };
        highest = highest.max(rank);
        ranked.push((rank, stored));
    }
    ranked.sort_by_key(|(rank, _)| *rank);
    ranked.into_iter().map(|(_, stored)| stored).collect()
}

/// Version 0.1.0 used numbers again once their snapshots were lost or forgotten. If those come back, the history
/// has two branches, and the abandoned one may reach the higher number:
///
/// ```text
/// A(1) ── B(2) ── C(3)      B and C were lost, and came back after D was made
///    └──── D(2)             D is the newest, although C has the higher number
/// ```
///
/// So a snapshot ranks with the end of any older branch that starts at its own number. Here D ranks 3, as C does,
/// and its later name then puts it last.
struct SequenceNumbers<'a> {
    by_name: HashMap<&'a str, u64>,
    by_number: HashMap<u64, Vec<(&'a str, &'a Origin)>>,
}

impl<'a> SequenceNumbers<'a> {
    fn new(snapshots: &[&'a StoredSnapshot]) -> Self {
        let mut numbers = Self { by_name: HashMap::new(), by_number: HashMap::new() };
        for stored in snapshots {
            if let Some(origin) = stored.origin() {
                numbers.by_name.insert(&stored.name, origin.sequence);
                numbers.by_number.entry(origin.sequence).or_default().push((&stored.name, origin));
            }
        }
        numbers
    }

    /// A snapshot's number, or the last number of an older branch that starts at that number.
    fn rank(&self, name: &str, origin: &Origin) -> u64 {
        let mut rank = origin.sequence;
        let mut tip = self.older_successor(rank, name, |previous| self.has_same_number(previous, name, origin));
        while let Some(tip_name) = tip {
            rank += 1;
            tip = self.older_successor(rank, name, |previous| previous == tip_name);
        }
        rank
    }

    /// The snapshot with the number after `number` that is dated before `name`, and whose `previous` fits.
    fn older_successor(&self, number: u64, name: &str, fits: impl Fn(&str) -> bool) -> Option<&'a str> {
        for (other, origin) in self.by_number.get(&number.checked_add(1)?)? {
            if *other < name && origin.previous.as_deref().is_some_and(&fits) {
                return Some(other);
            }
        }
        None
    }

    /// Whether `other` had the same number as this snapshot, as B has for D. `other` is what C names as its previous.
    fn has_same_number(&self, other: &str, name: &str, origin: &Origin) -> bool {
        match self.by_name.get(other) {
            Some(number) => other != name && *number == origin.sequence,
            // `other` is gone, so its number is unknown. It is on another branch if it is newer than D's previous, A.
            None => Some(other) > origin.previous.as_deref(),
        }
    }
}
