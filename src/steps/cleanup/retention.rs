//! Which snapshots `keep` keeps, and why.

use std::collections::HashSet;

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
    pub reasons: Vec<&'static str>,
}

/// `snapshots` are one job's kept ones, oldest first. Those dated after `present` are in the future.
pub(super) fn decide(
    job: &str,
    snapshots: &[&StoredSnapshot],
    policy: RetentionPolicy,
    present: Timestamp,
    zone: &TimeZone,
) -> Vec<Decision> {
    let origins = snapshots.iter().filter_map(|stored| stored.origin());
    let protected: HashSet<&String> = origins.flat_map(|origin| &origin.protects).collect();
    let newest_complete = snapshots.iter().rposition(|stored| is_complete(stored));

    // An incomplete snapshot takes no place from a complete one. Yet it may be all there is of its period, so it
    // stays if the rules would keep it were all counted alike.
    let mut rules_for_complete = Rules::new(policy);
    let mut rules_for_all = Rules::new(policy);

    let mut decisions = Vec::new();
    for (position, stored) in snapshots.iter().enumerate().rev() {
        let mut reasons = if stored.origin().is_none() {
            vec!["made by Arius"]
        } else if stored.snapshot.timestamp > present {
            vec!["dated in the future"]
        } else {
            let among_all = rules_for_all.apply(stored, zone);
            if is_complete(stored) { rules_for_complete.apply(stored, zone) } else { among_all }
        };
        if position + 1 == snapshots.len() {
            reasons.push("newest");
        } else if Some(position) == newest_complete {
            reasons.push("newest complete");
        }
        if protected.contains(&stored.name) {
            reasons.push("holds the last good bytes of a damaged file");
        }

        let keep = !reasons.is_empty();
        if !keep {
            reasons.push(if is_complete(stored) { "no rule keeps it" } else { "incomplete" });
        }
        decisions.push(Decision { job: job.to_owned(), snapshot: stored.name.clone(), keep, reasons });
    }
    decisions.reverse();
    decisions
}

fn is_complete(stored: &StoredSnapshot) -> bool {
    stored.origin().is_some_and(|origin| origin.complete)
}

/// The rules of a policy, each with the periods for which it has kept a snapshot so far.
struct Rules([Rule; 6]);

struct Rule {
    name: &'static str,
    /// The `strftime` format that names a time's period. Under `last`, each snapshot is a period of its own.
    period_format: Option<&'static str>,
    most_periods: usize,
    periods: HashSet<String>,
}

impl Rules {
    fn new(policy: RetentionPolicy) -> Self {
        let rule = |name, period_format, count: u32| Rule {
            name,
            period_format,
            most_periods: count as usize,
            periods: HashSet::new(),
        };
        Self([
            rule("last", None, policy.last),
            rule("hourly", Some("%F %H %z"), policy.hourly),
            rule("daily", Some("%F"), policy.daily),
            rule("weekly", Some("%G %V"), policy.weekly),
            rule("monthly", Some("%Y %m"), policy.monthly),
            rule("yearly", Some("%Y"), policy.yearly),
        ])
    }

    /// The names of the rules that keep this snapshot. The snapshots must come newest first.
    fn apply(&mut self, stored: &StoredSnapshot, zone: &TimeZone) -> Vec<&'static str> {
        let local_time = stored.snapshot.timestamp.to_zoned_datetime(zone.clone());
        let mut names = Vec::new();
        for rule in &mut self.0 {
            if rule.periods.len() >= rule.most_periods {
                continue;
            }
            let period = match rule.period_format {
                Some(format) => local_time.strftime(format).to_string(),
                None => stored.name.clone(),
            };
            if rule.periods.insert(period) {
                names.push(rule.name);
            }
        }
        names
    }
}
