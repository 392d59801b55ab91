//! What a run is going to do, as a value.

use anyhow::{Result, ensure};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::Serialize;

use super::journal_of;
use crate::journal::{Journal, Outcome, Trigger};
use crate::manifest::{Job, Manifest, Step};

#[derive(Clone, Debug, Default)]
pub struct Request {
    /// Empty means all.
    pub jobs: Vec<String>,
    pub only_due: bool,
    pub dry_run: bool,
    pub allow: Allowances,
}

/// Guards that the user has lifted for this run.
#[derive(Clone, Copy, Debug, Default)]
pub struct Allowances {
    pub shrink: bool,
    pub moved_source: bool,
    pub new_repository: bool,
}

#[derive(Debug)]
pub struct Plan<'m> {
    pub tasks: Vec<Task<'m>>,
    /// The chosen jobs that are not due.
    pub waiting: Vec<Waiting>,
}

/// One job, about to run.
#[derive(Clone, Copy, Debug)]
pub struct Task<'m> {
    pub manifest: &'m Manifest,
    pub job: &'m Job,
    pub trigger: Trigger,
    pub dry_run: bool,
    pub allow: Allowances,
}

#[derive(Clone, Debug, Serialize)]
pub struct Waiting {
    pub job: String,
    /// `None` if it has no schedule.
    pub next_run: Option<Timestamp>,
}

impl<'m> Plan<'m> {
    pub fn new(manifest: &'m Manifest, request: &Request, now: Timestamp) -> Result<Self> {
        let jobs = manifest.select_jobs(&request.jobs)?;
        let journal = journal_of(manifest);
        journal.check_version()?;
        let trigger = if request.only_due { Trigger::Schedule } else { Trigger::Command };
        let mut plan = Self { tasks: Vec::new(), waiting: Vec::new() };
        for job in jobs {
            let start = if request.only_due { due_at(job, &journal, now) } else { Some(now) };
            if start.is_some_and(|start| start <= now) {
                plan.tasks.push(Task { manifest, job, trigger, dry_run: request.dry_run, allow: request.allow });
            } else {
                plan.waiting.push(Waiting { job: job.name.clone(), next_run: start });
            }
        }
        Ok(plan)
    }
}

impl Task<'_> {
    pub fn steps(&self) -> &[Step] {
        if self.trigger == Trigger::Change { &[Step::Archive] } else { &self.job.steps }
    }
}

/// The manifest has nothing for a watcher or a timer to do.
#[derive(Debug, thiserror::Error)]
#[error("no job has `watch` or a `schedule`, so none runs unattended")]
pub struct NothingUnattended;

/// The chosen jobs that run without being asked.
pub(super) fn unattended<'m>(manifest: &'m Manifest, names: &[String]) -> Result<Vec<&'m Job>> {
    let mut jobs = manifest.select_jobs(names)?;
    jobs.retain(|job| job.watch.is_some() || job.schedule.is_some());
    ensure!(!jobs.is_empty(), NothingUnattended);
    Ok(jobs)
}

/// When the job's schedule next calls for it. A run under way in another process counts as made.
/// With an unreadable journal the job is due: better a run too many than none.
pub(super) fn due_at(job: &Job, journal: &Journal, now: Timestamp) -> Option<Timestamp> {
    let schedule = job.schedule.as_ref()?;
    let recent = journal.runs(Some(&job.name), 3).unwrap_or_default();
    let is_running = recent.iter().any(|run| run.outcome == Outcome::Running && run.trigger != Trigger::Change);
    let served = if is_running { Some(now) } else { journal.standing(&job.name).unwrap_or_default().last_turn(now) };
    Some(schedule.due_at(served, now, &TimeZone::system()))
}
