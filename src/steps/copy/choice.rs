//! Which of the source's snapshots a copy takes.

use std::collections::BTreeSet;

use super::{Options, Report};
use crate::monitor::Severity;
use crate::repository::snapshots::{History, StoredSnapshot, trash};
use crate::repository::{Reader, Result, refuse};

/// The snapshots that were asked for, each job's oldest first. Those in the trash are taken only by name.
pub(super) fn asked_for<'a>(
    source: &Reader,
    history: &'a History,
    options: &Options,
) -> Result<Vec<&'a StoredSnapshot>> {
    let job = options.job.as_deref();
    if let Some(choice) = &options.snapshot {
        return Ok(vec![history.choose(job, choice)?]);
    }
    for unreadable in history.unreadable.iter().filter(|unreadable| unreadable.trashed.is_none()) {
        let message = format!("not copied, since it {}", unreadable.damage.problem());
        source.monitor.problem(Severity::Failure, unreadable.damage.blob().to_string(), message);
    }
    let mut jobs = history.jobs();
    // This also refuses a source with no snapshot at all.
    if job.is_some() || jobs.is_empty() {
        jobs = BTreeSet::from([history.choose_job(job)?]);
    }
    Ok(jobs.into_iter().flat_map(|job| history.of_job(job)).filter(|stored| stored.is_live()).collect())
}

/// Leaves out what the target has dropped on purpose, and counts what it has.
///
/// A sibling's snapshots are all gone through, even those that it has, since that brings back any content it has lost.
pub(super) fn for_target<'a>(
    asked_for: Vec<&'a StoredSnapshot>,
    target: &Reader,
    history: &History,
    report: &mut Report,
) -> Result<Vec<&'a StoredSnapshot>> {
    let purged = trash::read_purged_list(target)?;
    let mut chosen = Vec::new();
    for stored in asked_for {
        match history.named(&stored.name) {
            Some(namesake) if !is_copy_of(namesake, stored, report.rekeyed) => {
                refuse!("both repositories have a snapshot {}, and they are not the same", stored.name);
            }
            Some(copy) if copy.is_live() => {
                report.already_there += 1;
                if !report.rekeyed {
                    chosen.push(stored);
                }
            }
            Some(_) => report.dropped_there += 1,
            None if purged.contains(&stored.name) => report.dropped_there += 1,
            None => chosen.push(stored),
        }
    }
    Ok(chosen)
}

fn is_copy_of(copy: &StoredSnapshot, original: &StoredSnapshot, is_rekeyed: bool) -> bool {
    let job = |stored: &StoredSnapshot| stored.origin().map(|origin| origin.job.clone());
    job(copy) == job(original)
        && copy.snapshot.file_count == original.snapshot.file_count
        && copy.snapshot.original_size == original.snapshot.original_size
        && (is_rekeyed || copy.holds_same_as(original))
}
