//! The numbers that order a job's snapshots. None is used twice.

use std::collections::HashMap;

use anyhow::Result;

use super::history::{History, Remembered, Stored};
use super::{Locked, survive};
use crate::format::snapshot::{Origin, Snapshot};
use crate::format::{ContentHash, Malformed, layout};
use crate::store::{Condition, WriteOptions};

const MARK_LIMIT: u64 = 64;

impl Locked {
    /// The number for the snapshot that is about to be published. It makes requests, so call it only then.
    pub fn next_sequence(&self, history: &History, job: &str) -> Result<u64> {
        // Version 0.1.0 wrote no mark, and a mark can be lost, so every snapshot that can be found counts too.
        let trash = History::load_trash(self)?;
        let remembered = Remembered::load(self);
        let stored = history.snapshots.iter().chain(&trash.snapshots).map(|stored| &stored.snapshot);
        let highest = highest_sequence(stored.chain(remembered.0.values()), job);
        Ok(highest.max(self.read_sequence_mark(job)?).saturating_add(1))
    }

    /// Keeps a number taken after its snapshot is gone.
    pub fn raise_sequence_mark(&self, origin: &Origin) -> Result<()> {
        if self.read_sequence_mark(&origin.job)? < origin.sequence {
            self.write_sequence_mark(origin)?;
        }
        Ok(())
    }

    pub(super) fn write_sequence_mark(&self, origin: &Origin) -> Result<()> {
        let options = WriteOptions { fenced: true, ..self.write_options(Condition::Always) };
        self.write_blob(&self.sequence_mark(&origin.job), origin.sequence.to_string(), &options)?;
        Ok(())
    }

    /// Zero if the mark is missing or damaged. The job's next snapshot replaces it.
    fn read_sequence_mark(&self, job: &str) -> Result<u64> {
        let parse = |text: Vec<u8>| String::from_utf8_lossy(&text).parse().map_err(Malformed::new);
        let mark = survive(self.read_blob(&self.sequence_mark(job), MARK_LIMIT, parse))?;
        Ok(mark.map_or(0, |(sequence, _)| sequence))
    }

    fn sequence_mark(&self, job: &str) -> String {
        let hash: ContentHash = self.hasher().hash(format!("job {job}").as_bytes());
        format!("{}{hash}", layout::SEQUENCES)
    }
}

fn highest_sequence<'a>(snapshots: impl Iterator<Item = &'a Snapshot>, job: &str) -> u64 {
    let origins = snapshots.filter_map(|snapshot| snapshot.arius_run.as_ref());
    origins.filter(|origin| origin.job == job).map(|origin| origin.sequence).max().unwrap_or(0)
}

/// Puts one job's snapshots, given in name order, in the order in which they were made.
/// Those of Arius have no number, and fall in by name.
pub(super) fn sort(snapshots: Vec<&Stored>) -> Vec<&Stored> {
    let numbers = Numbers::new(&snapshots);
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
/// has two branches, and the abandoned one may reach the higher number.
struct Numbers<'a> {
    by_name: HashMap<&'a str, u64>,
    by_number: HashMap<u64, Vec<(&'a str, &'a Origin)>>,
}

impl<'a> Numbers<'a> {
    fn new(snapshots: &[&'a Stored]) -> Self {
        let mut numbers = Self { by_name: HashMap::new(), by_number: HashMap::new() };
        for stored in snapshots {
            if let Some(origin) = stored.origin() {
                numbers.by_name.insert(&stored.name, origin.sequence);
                numbers.by_number.entry(origin.sequence).or_default().push((&stored.name, origin));
            }
        }
        numbers
    }

    /// A snapshot's number, or the last number of the older branch whose number it took.
    fn rank(&self, name: &str, origin: &Origin) -> u64 {
        let mut rank = origin.sequence;
        let mut tip = self.older_successor(rank, name, |previous| self.is_twin(previous, name, origin));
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

    /// Whether `other`, which a snapshot with the next number follows, had the same number as this snapshot.
    fn is_twin(&self, other: &str, name: &str, origin: &Origin) -> bool {
        match self.by_name.get(other) {
            Some(number) => other != name && *number == origin.sequence,
            // It is gone. Had this snapshot only been skipped, `other` would be its predecessor or an older one.
            None => Some(other) > origin.previous.as_deref(),
        }
    }
}
