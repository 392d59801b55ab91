//! Whether each job is well, judged from the journal alone.

use anyhow::Result;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use serde::Serialize;
use strum::Display;

use super::copy_status::{self, CopyStatus};
use super::journal_of;
use crate::journal::{JobState, Journal, Outcome, Run};
use crate::manifest::{Job, Manifest};
use crate::repository::state::key_awaits_export;

/// How late a run may be before it is overdue: time for a timer to fire or a watcher to restart.
const GRACE: SignedDuration = SignedDuration::from_hours(1);
/// A `before` hook that takes longer has probably hung, and keeps every later run from starting.
const MAX_PREPARATION: SignedDuration = SignedDuration::from_hours(24);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub(crate) enum Health {
    Ok,
    /// It has not finished a run yet, and nothing says that it should have.
    New,
    Incomplete,
    Overdue,
    Failing,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct JobStatus {
    pub(crate) job: String,
    /// With commas between them, if there are several.
    pub(crate) repository: String,
    pub(crate) health: Health,
    /// Why the health is not `Ok`.
    pub(crate) reason: Option<String>,
    pub(crate) running: Option<Run>,
    pub(crate) last_run: Option<Run>,
    pub(crate) last_success: Option<Timestamp>,
    /// In the past if the job is due.
    pub(crate) next_run: Option<Timestamp>,
    /// Whether a watcher is alive, for a job with `watch`.
    pub(crate) watched: Option<bool>,
    pub(crate) key_awaits_export: bool,
    /// Empty for a job with one repository.
    pub(crate) copies: Vec<CopyStatus>,
    pub(crate) min_copies: usize,
    /// How many files had fewer copies than that after the last archive. `None` for a job with one repository.
    pub(crate) files_short_of_copies: Option<u64>,
}

impl JobStatus {
    pub(crate) fn of(manifest: &Manifest, job: &Job, now: Timestamp) -> Result<Self> {
        let history = JobHistory::load(&journal_of(manifest), job, now)?;
        let Diagnosis { health, reason } = history.diagnose();
        let state = &history.state;
        let key_awaits_export = awaits_export(manifest, job, state);
        Ok(Self {
            job: job.name.clone(),
            repository: job.repository_names(),
            health,
            reason,
            last_run: history.ended.first().cloned(),
            last_success: state.last_success,
            next_run: due_after(job, state.schedule_base(now), now),
            watched: history.watched,
            key_awaits_export,
            min_copies: job.min_copies,
            files_short_of_copies: state.files_short_of_copies.filter(|_| job.has_siblings()),
            copies: history.copies,
            running: history.running,
        })
    }
}

/// Siblings have one recovery key, so it is enough to export it from any of them.
fn awaits_export(manifest: &Manifest, job: &Job, state: &JobState) -> bool {
    let of_copies = job.repositories.iter().filter_map(|repository| state.copies.get(&repository.name));
    let mut ids = of_copies.filter_map(|copy| copy.repository_id.as_ref()).chain(&state.repository_id).peekable();
    ids.peek().is_some() && ids.all(|id| key_awaits_export(&manifest.state_dir, id))
}

fn due_after(job: &Job, last_run: Option<Timestamp>, now: Timestamp) -> Option<Timestamp> {
    let schedule = job.schedule.as_ref()?;
    Some(schedule.due_at(last_run, now, &TimeZone::system()))
}

/// What the journal says of one job.
struct JobHistory {
    now: Timestamp,
    state: JobState,
    running: Option<Run>,
    /// The recent runs that are over, newest first.
    ended: Vec<Run>,
    /// The first scheduled time after the last full run. A run that timed out does not move it.
    scheduled: Option<Timestamp>,
    /// Whether a watcher is alive, for a job with `watch`.
    watched: Option<bool>,
    copies: Vec<CopyStatus>,
}

struct Diagnosis {
    health: Health,
    reason: Option<String>,
}

impl JobHistory {
    fn load(journal: &Journal, job: &Job, now: Timestamp) -> Result<Self> {
        let state = journal.job_state(&job.name)?;
        let mut runs = journal.runs(Some(&job.name), Journal::RECENT_RUNS)?;
        let running = runs.iter().find(|run| run.outcome == Outcome::Running).cloned();
        runs.retain(|run| run.outcome != Outcome::Running);
        let scheduled = due_after(job, state.last_full_run, now);
        let watched = job.watch.map(|_| journal.is_watched(&job.name));
        let copies = copy_status::of_job(job, &state, now);
        Ok(Self { now, state, running, ended: runs, scheduled, watched, copies })
    }

    /// The first rule that applies decides.
    fn diagnose(&self) -> Diagnosis {
        // A skip or a postponement does not mend a failure, so the run before it still counts.
        let decisive = self.ended.iter().find(|run| !run.outcome.is_deferred());
        let outcome = decisive.map(|run| run.outcome);
        let message = decisive.and_then(|run| run.message.clone());
        if outcome == Some(Outcome::Failed) {
            return Diagnosis { health: Health::Failing, reason: message };
        }
        if outcome == Some(Outcome::Interrupted) && self.running.is_none() {
            return Diagnosis { health: Health::Failing, reason: Some("its last run was interrupted".into()) };
        }
        if self.state.maintenance_failure.is_some() {
            return Diagnosis { health: Health::Failing, reason: self.state.maintenance_failure.clone() };
        }
        if let Some(copy) = self.copies.iter().find(|copy| copy.failure.is_some()) {
            let reason = copy.failure.as_ref().map(|failure| format!("repository {}: {failure}", copy.repository));
            return Diagnosis { health: Health::Failing, reason };
        }
        if let Some(delay) = &self.state.delay
            && delay.alarm.is_some()
        {
            let health = if delay.fruitless_runs > 0 { Health::Failing } else { Health::Overdue };
            return Diagnosis { health, reason: delay.alarm.clone() };
        }
        if let Some(reason) = self.why_overdue() {
            return Diagnosis { health: Health::Overdue, reason: Some(reason.into()) };
        }
        if let Some(copy) = self.copies.iter().find(|copy| copy.stale) {
            return Diagnosis { health: Health::Overdue, reason: Some(copy_status::stale_reason(&copy.repository)) };
        }
        if outcome == Some(Outcome::Incomplete) {
            return Diagnosis { health: Health::Incomplete, reason: message };
        }
        let health = if self.state.last_success.is_none() { Health::New } else { Health::Ok };
        Diagnosis { health, reason: None }
    }

    fn why_overdue(&self) -> Option<&'static str> {
        if let Some(run) = &self.running {
            let has_hung = run.progress.is_none() && self.now.duration_since(run.started) > MAX_PREPARATION;
            return if has_hung { Some("a run began over a day ago, and has taken no step") } else { None };
        }
        if let Some(scheduled) = self.scheduled {
            if self.state.last_full_run.is_none() {
                return Some("it has a schedule, and has never finished a run");
            }
            if self.is_past_grace(scheduled) {
                return Some("a scheduled run has not been made");
            }
        }
        if let Some(is_watched) = self.watched
            && self.last_finished().is_none_or(|time| self.is_past_grace(time))
        {
            if !is_watched {
                return Some("it has `watch`, and no watcher is running");
            }
            if self.ended.first().is_some_and(|run| !run.outcome.is_finished()) {
                return Some("changes are waiting to be archived");
            }
        }
        let delay = self.state.delay.as_ref()?;
        let is_run_by_hand = self.scheduled.is_none() && self.watched.is_none();
        if is_run_by_hand && delay.is_stuck(self.now, GRACE) {
            return Some("it was skipped or postponed, and no run has made up for that");
        }
        if delay.weeks_until(self.now) > 0 {
            return Some("no run has finished for over a week");
        }
        None
    }

    fn last_finished(&self) -> Option<Timestamp> {
        let run = self.ended.iter().find(|run| run.outcome.is_finished());
        run.and_then(|run| run.finished).or(self.state.last_success)
    }

    fn is_past_grace(&self, time: Timestamp) -> bool {
        self.now.duration_since(time) > GRACE
    }
}
