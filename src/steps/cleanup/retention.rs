//! Which snapshots `keep` keeps, and why.

use std::collections::{HashMap, HashSet};

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::Serialize;

use crate::repository::snapshots::StoredSnapshot;

/// How many of the latest snapshots to keep, and for how many of the latest periods to keep the last one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct RetentionPolicy {
    pub last: u32,
    pub hourly: u32,
    pub daily: u32,
    pub weekly: u32,
    pub monthly: u32,
    pub yearly: u32,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Decision {
    pub job: String,
    pub snapshot: String,
    pub keep: bool,
    pub reasons: Vec<Reason>,
}

/// Why a snapshot stays or expires. JSON has the same words as the text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(into = "&'static str")]
pub(crate) enum Reason {
    Last,
    Hourly,
    Daily,
    Weekly,
    Monthly,
    Yearly,
    MadeByArius,
    InTheFuture,
    Newest,
    NewestComplete,
    Pinned,
    HoldsSteadyVersion,
    HoldsOnlyCopy,
    HoldsLastVersion,
    MayHoldOnlyCopy,
    NoRule,
    Incomplete,
}

impl From<Reason> for &'static str {
    fn from(reason: Reason) -> Self {
        match reason {
            Reason::Last => "last",
            Reason::Hourly => "hourly",
            Reason::Daily => "daily",
            Reason::Weekly => "weekly",
            Reason::Monthly => "monthly",
            Reason::Yearly => "yearly",
            Reason::MadeByArius => "made by Arius",
            Reason::InTheFuture => "dated in the future",
            Reason::Newest => "newest",
            Reason::NewestComplete => "newest complete",
            Reason::Pinned => "holds the last good bytes of a damaged file",
            Reason::HoldsSteadyVersion => "holds the last steady version of a file in use",
            Reason::HoldsOnlyCopy => "holds a file's only copy",
            Reason::HoldsLastVersion => "holds the last version of a file that could not be read",
            Reason::MayHoldOnlyCopy => "is damaged, and may hold a file's only copy",
            Reason::NoRule => "no rule keeps it",
            Reason::Incomplete => "incomplete",
        }
    }
}

impl Decision {
    pub(crate) fn reasons_text(&self) -> String {
        let words: Vec<&str> = self.reasons.iter().map(|&reason| reason.into()).collect();
        words.join(", ")
    }
}

/// `snapshots` are one job's kept ones, oldest first. Those dated after `present` are in the future.
pub(super) fn decide(
    job: &str,
    snapshots: &[&StoredSnapshot],
    policy: RetentionPolicy,
    present: Timestamp,
    zone: &TimeZone,
) -> Vec<Decision> {
    let pinned = pinned(snapshots);
    let newest_complete = snapshots.iter().rposition(|stored| is_complete(stored));

    // Incomplete snapshots are ranked against all snapshots, complete ones only against each other. So an incomplete
    // one never displaces a complete one, and still stays if it is all that its period has.
    let mut rules_for_complete = Rules::new(policy);
    let mut rules_for_all = Rules::new(policy);

    let mut decisions = Vec::new();
    for (position, stored) in snapshots.iter().enumerate().rev() {
        let mut reasons = if stored.origin().is_none() {
            vec![Reason::MadeByArius]
        } else if stored.snapshot.timestamp > present {
            vec![Reason::InTheFuture]
        } else if stored.is_partial() {
            // It will expire by itself, so it must not take the place of one that would stay.
            Vec::new()
        } else {
            let among_all = rules_for_all.apply(stored, zone);
            if is_complete(stored) { rules_for_complete.apply(stored, zone) } else { among_all }
        };
        if position + 1 == snapshots.len() {
            reasons.push(Reason::Newest);
        } else if Some(position) == newest_complete {
            reasons.push(Reason::NewestComplete);
        }
        reasons.extend(pinned.get(&stored.name));

        let keep = !reasons.is_empty();
        if !keep {
            reasons.push(if is_complete(stored) { Reason::NoRule } else { Reason::Incomplete });
        }
        decisions.push(Decision { job: job.to_owned(), snapshot: stored.name.clone(), keep, reasons });
    }
    decisions.reverse();
    decisions
}

/// The snapshots that later ones depend on, by name. `snapshots` are one job's kept ones, oldest first.
pub(super) fn pinned<'a>(snapshots: &[&'a StoredSnapshot]) -> HashMap<&'a String, Reason> {
    let origins: Vec<_> = snapshots.iter().filter_map(|stored| stored.origin()).collect();
    let mut pinned = HashMap::new();
    if let Some(newest) = origins.last() {
        pinned.extend(newest.last_steady.iter().map(|name| (name, Reason::HoldsSteadyVersion)));
    }
    for origin in origins {
        pinned.extend(origin.protects.iter().map(|name| (name, Reason::Pinned)));
    }
    pinned
}

fn is_complete(stored: &StoredSnapshot) -> bool {
    stored.origin().is_some_and(|origin| origin.complete)
}

/// The rules of a policy, each with the periods for which it has kept a snapshot so far.
struct Rules([Rule; 6]);

struct Rule {
    reason: Reason,
    /// The `strftime` format that names a time's period. Under `last`, each snapshot is a period of its own.
    period_format: Option<&'static str>,
    most_periods: usize,
    periods: HashSet<String>,
}

impl Rules {
    fn new(policy: RetentionPolicy) -> Self {
        let rule = |reason, period_format, count: u32| Rule {
            reason,
            period_format,
            most_periods: count as usize,
            periods: HashSet::new(),
        };
        Self([
            rule(Reason::Last, None, policy.last),
            rule(Reason::Hourly, Some("%F %H %z"), policy.hourly),
            rule(Reason::Daily, Some("%F"), policy.daily),
            rule(Reason::Weekly, Some("%G %V"), policy.weekly),
            rule(Reason::Monthly, Some("%Y %m"), policy.monthly),
            rule(Reason::Yearly, Some("%Y"), policy.yearly),
        ])
    }

    /// The rules that keep this snapshot. The snapshots must come newest first.
    fn apply(&mut self, stored: &StoredSnapshot, zone: &TimeZone) -> Vec<Reason> {
        let local_time = stored.snapshot.timestamp.to_zoned_datetime(zone.clone());
        let mut reasons = Vec::new();
        for rule in &mut self.0 {
            if rule.periods.len() >= rule.most_periods {
                continue;
            }
            let period = match rule.period_format {
                Some(format) => local_time.strftime(format).to_string(),
                None => stored.name.clone(),
            };
            if rule.periods.insert(period) {
                reasons.push(rule.reason);
            }
        }
        reasons
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::snapshot::{Origin, Snapshot};
    use crate::format::{SegmentHash, TreeHash};

    const PRESENT: &str = "2027-06-01T00:00Z";

    fn complete(time: &str) -> StoredSnapshot {
        let origin = Origin {
            job: "job".to_owned(),
            host: String::new(),
            source: String::new(),
            sources: Vec::new(),
            mounts: Vec::new(),
            sequence: 0,
            previous: None,
            complete: true,
            partial: false,
            split_files: 0,
            last_steady: Default::default(),
            marked: 0,
            only_copy: false,
            protects: Vec::new(),
            adopts_arius: false,
            attributes: SegmentHash([0; 32]),
            attributes_checksum: String::new(),
            index_checksum: None,
        };
        let snapshot = Snapshot {
            timestamp: time.parse().unwrap(),
            root_hash: TreeHash([0; 32]),
            file_count: 0,
            original_size: 0,
            arius_version: String::new(),
            arius_run: Some(origin),
        };
        StoredSnapshot { name: snapshot.name(), snapshot, trashed: None }
    }

    fn incomplete(time: &str) -> StoredSnapshot {
        let mut stored = complete(time);
        stored.snapshot.arius_run.as_mut().unwrap().complete = false;
        stored
    }

    fn reasons(snapshots: &[StoredSnapshot], policy: RetentionPolicy, zone: &TimeZone) -> Vec<String> {
        let snapshots: Vec<_> = snapshots.iter().collect();
        let decisions = decide("job", &snapshots, policy, PRESENT.parse().unwrap(), zone);
        decisions.iter().map(Decision::reasons_text).collect()
    }

    #[test]
    fn a_week_that_spans_the_new_year_is_one_week() {
        let snapshots = ["2026-12-27T12:00Z", "2026-12-31T12:00Z", "2027-01-03T12:00Z"].map(complete);
        let policy = RetentionPolicy { weekly: 5, ..RetentionPolicy::default() };
        assert_eq!(reasons(&snapshots, policy, &TimeZone::UTC), ["weekly", "no rule keeps it", "weekly, newest"]);
    }

    #[test]
    fn the_hour_that_the_clocks_repeat_is_two_hours_of_one_local_day() {
        let zone = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
        let snapshots = ["2026-10-24T22:30Z", "2026-10-25T00:30Z", "2026-10-25T01:30Z"].map(complete);
        let policy = RetentionPolicy { hourly: 2, daily: 2, ..RetentionPolicy::default() };
        assert_eq!(reasons(&snapshots, policy, &zone), ["no rule keeps it", "hourly", "hourly, daily, newest"]);
    }

    #[test]
    fn a_snapshot_from_the_future_takes_no_place() {
        let snapshots = ["2027-01-01T12:00Z", "2037-01-01T12:00Z"].map(complete);
        let policy = RetentionPolicy { last: 1, ..RetentionPolicy::default() };
        assert_eq!(reasons(&snapshots, policy, &TimeZone::UTC), ["last", "dated in the future, newest"]);
    }

    #[test]
    fn a_partial_snapshot_takes_no_place() {
        let mut snapshots = ["2027-01-01T10:00Z", "2027-01-01T11:00Z", "2027-01-01T12:00Z"].map(incomplete);
        for stored in &mut snapshots[1..] {
            stored.snapshot.arius_run.as_mut().unwrap().partial = true;
        }
        let policy = RetentionPolicy { daily: 7, ..RetentionPolicy::default() };
        assert_eq!(reasons(&snapshots, policy, &TimeZone::UTC), ["daily", "incomplete", "newest"]);
    }

    #[test]
    fn a_policy_of_nothing_keeps_the_newest_and_the_newest_complete() {
        let snapshots = [
            complete("2027-01-01T12:00Z"),
            complete("2027-01-02T12:00Z"),
            incomplete("2027-01-03T12:00Z"),
            incomplete("2027-01-04T12:00Z"),
        ];
        let reasons = reasons(&snapshots, RetentionPolicy::default(), &TimeZone::UTC);
        assert_eq!(reasons, ["no rule keeps it", "newest complete", "incomplete", "newest"]);
    }
}
