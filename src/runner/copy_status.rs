//! How fresh each of a job's repositories is, where it has several.

use jiff::{SignedDuration, Timestamp};
use serde::Serialize;

use crate::journal::{CopyState, JobState, Outcome, Run};
use crate::manifest::{Job, RepositorySpec, Step};

const WEEK: SignedDuration = SignedDuration::from_hours(7 * 24);

#[derive(Clone, Debug, Serialize)]
pub(crate) struct CopyStatus {
    pub(crate) repository: String,
    /// When the last run began that archived to it.
    pub(crate) last_archived: Option<Timestamp>,
    pub(crate) age_seconds: Option<i64>,
    /// The latest run found its disk absent.
    pub(crate) away: bool,
    /// It is removable, and has gone without an archive for longer than its `stale-after`.
    pub(crate) stale: bool,
    /// Why it failed the last time that it was reached.
    pub(crate) failure: Option<String>,
}

/// Empty for a job with one repository.
pub(super) fn of_job(job: &Job, state: &JobState, now: Timestamp) -> Vec<CopyStatus> {
    if !job.has_siblings() {
        return Vec::new();
    }
    let mut copies = Vec::new();
    for repository in &job.repositories {
        let copy = state.copies.get(&repository.name);
        let last_archived = copy.and_then(|copy| copy.last_archived);
        copies.push(CopyStatus {
            repository: repository.name.clone(),
            last_archived,
            age_seconds: last_archived.map(|time| now.duration_since(time).as_secs()),
            away: copy.is_some_and(|copy| copy.is_away),
            stale: copy.is_some_and(|copy| weeks_stale(job, repository, copy, now).is_some()),
            failure: copy.and_then(|copy| copy.failure.clone()),
        });
    }
    copies
}

pub(super) fn stale_reason(repository: &str) -> String {
    format!("repository {repository} has had no archive for longer than its `stale-after`; plug its disk in")
}

/// Why a run that found a disk absent triggers the failure hook and ping: when the disk has just become stale, and
/// once a week from then on. `before` is the state before the run.
pub(super) fn stale_alarm(job: &Job, before: &JobState, run: &Run) -> Option<String> {
    for step in run.steps.iter().filter(|step| step.outcome == Outcome::Skipped) {
        let repository = job.repositories.iter().find(|listed| Some(&listed.name) == step.repository.as_ref())?;
        let Some(copy) = before.copies.get(&repository.name) else { continue };
        if weeks_stale(job, repository, copy, run.started) > weeks_stale(job, repository, copy, copy.last_tried) {
            return Some(stale_reason(&repository.name));
        }
    }
    None
}

/// `None` if it is not stale at that time.
fn weeks_stale(job: &Job, repository: &RepositorySpec, copy: &CopyState, time: Timestamp) -> Option<i64> {
    if !job.steps.contains(&Step::Archive) {
        return None;
    }
    let stale_from = copy.fresh_at().checked_add(repository.stale_after?).ok()?;
    let stale_for = time.duration_since(stale_from);
    if stale_for.is_positive() { Some(stale_for.as_secs() / WEEK.as_secs()) } else { None }
}
