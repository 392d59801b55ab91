//! Plans which snapshots go into the trash, and which leave it for good.

use std::collections::BTreeSet;

use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::{Planner, refusal};
use crate::format::snapshot::Origin;
use crate::repository::snapshots::{History, LocalCopies};
use crate::repository::{BlobId, CLOCK_SLACK, Damage, Result};
use crate::steps::cleanup::retention::{self, Decision};
use crate::steps::cleanup::{Report, last_copies};

#[derive(Default)]
pub(in crate::steps::cleanup) struct SnapshotPlan {
    pub to_trash: Vec<String>,
    pub to_purge: BTreeSet<String>,
    pub already_purged: BTreeSet<String>,
    /// What the trash holds after this cleanup.
    pub left_in_trash: BTreeSet<String>,
    /// Of the snapshots to purge, those that are the last of their job. Their numbers must not be used again.
    pub sequences_to_reserve: Vec<Origin>,
}

pub(super) fn plan(
    planner: &Planner<'_>,
    history: &History,
    already_purged: BTreeSet<String>,
    report: &mut Report,
) -> Result<SnapshotPlan> {
    let mut plan = SnapshotPlan { already_purged, ..SnapshotPlan::default() };
    report.snapshots = apply_retention(planner, history)?;
    for expired in report.snapshots.iter().filter(|decision| !decision.keep) {
        if planner.trash_for.is_zero() {
            plan.to_purge.insert(expired.snapshot.clone());
        } else {
            plan.to_trash.push(expired.snapshot.clone());
            plan.left_in_trash.insert(expired.snapshot.clone());
        }
    }

    let readable = history.snapshots.iter().map(|stored| (&stored.name, stored.trashed));
    let unreadable = history.unreadable.iter().map(|unreadable| (&unreadable.name, unreadable.trashed));
    for (name, trashed) in readable.chain(unreadable) {
        let Some(trashed) = trashed else { continue };
        if planner.has_passed(planner.trash_for, trashed) {
            plan.to_purge.insert(name.clone());
        } else {
            plan.left_in_trash.insert(name.clone());
        }
    }

    for job in history.jobs() {
        if let Some(last) = history.of_job(job).last()
            && plan.to_purge.contains(&last.name)
            && let Some(origin) = last.origin()
        {
            plan.sequences_to_reserve.push(origin.clone());
        }
    }

    refuse_lost_snapshots(planner, history, &plan)?;
    report.trashed = plan.to_trash.clone();
    report.purged = plan.to_purge.iter().cloned().collect();
    Ok(plan)
}

fn apply_retention(planner: &Planner<'_>, history: &History) -> Result<Vec<Decision>> {
    // Either clock may be wrong, and the earlier one keeps more.
    let latest_by_store = planner.now.checked_add(CLOCK_SLACK).unwrap_or(Timestamp::MAX);
    let present = planner.reader.monitor.clock.now().min(latest_by_store);

    let mut all_decisions = Vec::new();
    for (job, policy) in &planner.options.keep {
        let mut kept = history.of_job(job);
        kept.retain(|stored| stored.is_live());
        let mut decisions = retention::decide(job, &kept, *policy, present, &TimeZone::system());
        last_copies::keep_last_holders(planner.reader, &kept, &mut decisions)?;
        all_decisions.extend(decisions);
    }
    Ok(all_decisions)
}

/// Nobody can tell what a snapshot needs that cannot be read or has vanished.
fn refuse_lost_snapshots(planner: &Planner<'_>, history: &History, plan: &SnapshotPlan) -> Result<()> {
    for unreadable in &history.unreadable {
        if !plan.to_purge.contains(&unreadable.name) {
            return Err(refusal(&unreadable.damage));
        }
    }
    let local_copies = LocalCopies::load(planner.reader);
    match history.vanished(&local_copies, &plan.already_purged).pop_first() {
        Some(name) => Err(refusal(&Damage::Missing(BlobId::Snapshot(name)))),
        None => Ok(()),
    }
}
