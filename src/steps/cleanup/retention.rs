//! Which snapshots `keep` keeps, and why.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::Result;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::Serialize;

use super::last_copies::LastCopies;
use crate::repository::Repository;
use crate::repository::history::Stored;

/// How many of the latest snapshots to keep, and for how many of the latest periods to keep the last one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Keep {
    pub last: u32,
    pub hourly: u32,
    pub daily: u32,
    pub weekly: u32,
    pub monthly: u32,
    pub yearly: u32,
}

#[derive(Clone, Debug, Serialize)]
pub struct Decision {
    pub job: String,
    pub snapshot: String,
    pub keep: bool,
    pub reasons: Vec<&'static str>,
}

/// `snapshots` are one job's kept ones, oldest first. Those dated after `present` are in the future.
pub fn decide(job: &str, snapshots: &[&Stored], keep: Keep, present: Timestamp, zone: &TimeZone) -> Vec<Decision> {
    let is_complete = |stored: &Stored| stored.origin().is_some_and(|origin| origin.complete);
    let is_future = |stored: &Stored| stored.snapshot.timestamp > present;
    let protected: HashSet<_> =
        snapshots.iter().filter_map(|stored| stored.origin()).flat_map(|origin| &origin.protects).collect();
    let newest_complete = snapshots.iter().rposition(|stored| is_complete(stored));
    // An incomplete snapshot takes no place from a complete one. Yet it may be all there is of its period, so it
    // stays if the rules would keep it were all counted alike.
    let (mut complete, mut all) = (Quotas::new(keep), Quotas::new(keep));
    let decisions = snapshots.iter().enumerate().rev().map(|(at, stored)| {
        let mut reasons = match stored.origin() {
            None => vec!["made by Arius"],
            Some(_) if is_future(stored) => vec!["dated in the future"],
            Some(origin) => {
                let among_all = all.take(stored, zone);
                if origin.complete { complete.take(stored, zone) } else { among_all }
            }
        };
        let guards = [
            (at + 1 == snapshots.len(), "newest"),
            (Some(at) == newest_complete && at + 1 < snapshots.len(), "newest complete"),
            (protected.contains(&stored.name), "holds the last good bytes of a damaged file"),
        ];
        reasons.extend(guards.into_iter().filter(|(holds, _)| *holds).map(|(_, reason)| reason));
        let keep = !reasons.is_empty();
        if !keep {
            reasons.push(if is_complete(stored) { "no rule keeps it" } else { "incomplete" });
        }
        Decision { job: job.to_owned(), snapshot: stored.name.clone(), keep, reasons }
    });
    let mut decisions: Vec<_> = decisions.collect();
    decisions.reverse();
    decisions
}

/// Keeps each expiring snapshot that is the last to hold a file that exists nowhere else.
pub fn keep_last_holders(
    repository: &Arc<Repository>,
    snapshots: &[&Stored],
    decisions: &mut [Decision],
) -> Result<()> {
    if decisions.iter().all(|decision| decision.keep) {
        return Ok(());
    }
    let mut last_copies = LastCopies::new(repository, snapshots.last().copied())?;
    for (stored, decision) in snapshots.iter().zip(decisions).rev() {
        if !decision.keep
            && let Some(reason) = last_copies.holding_of(stored)?.reason()
        {
            decision.keep = true;
            decision.reasons = vec![reason];
        }
        if decision.keep {
            last_copies.note_staying(stored);
        }
    }
    Ok(())
}

struct Quotas([Quota; 6]);

struct Quota {
    reason: &'static str,
    /// Names the period that a time falls in. Under `last`, each snapshot is a period of its own.
    period: Option<&'static str>,
    most: u32,
    taken: HashSet<String>,
}

impl Quotas {
    fn new(keep: Keep) -> Self {
        let rules = [
            ("last", None, keep.last),
            ("hourly", Some("%F %H %z"), keep.hourly),
            ("daily", Some("%F"), keep.daily),
            ("weekly", Some("%G %V"), keep.weekly),
            ("monthly", Some("%Y %m"), keep.monthly),
            ("yearly", Some("%Y"), keep.yearly),
        ];
        Self(rules.map(|(reason, period, most)| Quota { reason, period, most, taken: HashSet::new() }))
    }

    /// Call with the newest first.
    fn take(&mut self, stored: &Stored, zone: &TimeZone) -> Vec<&'static str> {
        let local = stored.snapshot.timestamp.to_zoned_datetime(zone.clone());
        let keeps = |quota: &mut Quota| {
            let period = quota.period.map_or_else(|| stored.name.clone(), |format| local.strftime(format).to_string());
            (quota.taken.len() < quota.most as usize && quota.taken.insert(period)).then_some(quota.reason)
        };
        self.0.iter_mut().filter_map(keeps).collect()
    }
}
