//! What a run is going to do, as a value.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::Serialize;

use super::journal_of;
use crate::journal::{Journal, NewerJournal, Outcome, Trigger};
use crate::manifest::{InvalidManifest, Job, Manifest, Step};

/// How many of a job's newest runs are searched for one that is still under way.
const RUNS_SEARCHED: u32 = 3;

#[derive(Clone, Debug, Default)]
pub(crate) struct Request {
    /// Empty means all.
    pub(crate) jobs: Vec<String>,
    pub(crate) only_due: bool,
    pub(crate) dry_run: bool,
    pub(crate) allow: Allowances,
}

/// Guards that the user has lifted for this run.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Allowances {
    pub(crate) shrink: bool,
    pub(crate) moved_source: bool,
    pub(crate) new_repository: bool,
}

#[derive(Debug)]
pub(crate) struct Plan<'m> {
    pub(crate) job_runs: Vec<JobRun<'m>>,
    pub(crate) not_due: Vec<NotDue>,
}

/// One job, about to run.
#[derive(Clone, Copy, Debug)]
pub(crate) struct JobRun<'m> {
    pub(super) manifest: &'m Manifest,
    pub(crate) job: &'m Job,
    pub(super) trigger: Trigger,
    pub(super) dry_run: bool,
    pub(super) allow: Allowances,
}

/// A job that was chosen, and that its schedule does not call for.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct NotDue {
    pub(crate) job: String,
    /// `None` if it has no schedule.
    pub(crate) next_run: Option<Timestamp>,
}

/// Why no job could start.
#[derive(Debug, thiserror::Error)]
pub(crate) enum PlanError {
    #[error(transparent)]
    Manifest(#[from] InvalidManifest),
    #[error("no job has `watch` or a `schedule`, so none runs unattended")]
    NothingUnattended,
    #[error(transparent)]
    Journal(#[from] NewerJournal),
}

impl<'m> Plan<'m> {
    pub(crate) fn new(manifest: &'m Manifest, request: &Request, now: Timestamp) -> Result<Self, PlanError> {
        let jobs = manifest.select_jobs(&request.jobs)?;
        let journal = journal_of(manifest);
        journal.check_version()?;
        let trigger = if request.only_due { Trigger::Schedule } else { Trigger::Command };
        let mut plan = Self { job_runs: Vec::new(), not_due: Vec::new() };
        for job in jobs {
            let start = if request.only_due { due_at(job, &journal, now) } else { Some(now) };
            if start.is_some_and(|start| start <= now) {
                plan.job_runs.push(JobRun { manifest, job, trigger, dry_run: request.dry_run, allow: request.allow });
            } else {
                plan.not_due.push(NotDue { job: job.name.clone(), next_run: start });
            }
        }
        Ok(plan)
    }
}

impl JobRun<'_> {
    pub(super) fn steps(&self) -> &[Step] {
        if self.trigger == Trigger::Change { &[Step::Archive] } else { &self.job.steps }
    }
}

/// The chosen jobs that run without being asked.
pub(super) fn unattended_jobs<'m>(manifest: &'m Manifest, names: &[String]) -> Result<Vec<&'m Job>, PlanError> {
    let mut jobs = manifest.select_jobs(names)?;
    jobs.retain(|job| job.watch.is_some() || job.schedule.is_some());
    if jobs.is_empty() {
        return Err(PlanError::NothingUnattended);
    }
    Ok(jobs)
}

/// When the job's schedule next calls for it.
pub(super) fn due_at(job: &Job, journal: &Journal, now: Timestamp) -> Option<Timestamp> {
    let schedule = job.schedule.as_ref()?;
    let base = match schedule_base(job, journal, now) {
        Ok(base) => base,
        Err(error) => {
            // A run too many is better than none.
            tracing::warn!(job = job.name, "cannot read the journal, so the job is due: {error:#}");
            None
        }
    };
    let due = schedule.due_at(base, now, &TimeZone::system());
    tracing::debug!(job = job.name, ?base, %due, "consulted the schedule");
    Some(due)
}

/// The time from which the job's schedule counts. A run under way in another process counts as made now.
fn schedule_base(job: &Job, journal: &Journal, now: Timestamp) -> anyhow::Result<Option<Timestamp>> {
    let recent = journal.runs(Some(&job.name), RUNS_SEARCHED)?;
    if recent.iter().any(|run| run.outcome == Outcome::Running && run.trigger != Trigger::Change) {
        return Ok(Some(now));
    }
    Ok(journal.job_state(&job.name)?.schedule_base(now))
}
