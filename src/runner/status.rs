//! Whether each job is well, judged from the journal alone.

use anyhow::Result;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use serde::Serialize;
use strum::Display;

use super::journal_of;
use crate::journal::{Journal, Outcome, Run, Standing};
use crate::manifest::{Job, Manifest};
use crate::repository;

/// How late a run may be before it is overdue: time for a timer to fire or a watcher to restart.
const GRACE: SignedDuration = SignedDuration::from_hours(1);
/// A `before` hook that takes longer has probably hung, and keeps every later run from starting.
const LONGEST_PREPARATION: SignedDuration = SignedDuration::from_hours(24);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Health {
    Ok,
    /// It has not finished a run yet, and nothing says that it should have.
    New,
    Incomplete,
    Overdue,
    Failing,
}

#[derive(Clone, Debug, Serialize)]
pub struct JobStatus {
    pub job: String,
    pub repository: String,
    pub health: Health,
    /// Why the health is not `Ok`.
    pub reason: Option<String>,
    pub running: Option<Run>,
    pub last_run: Option<Run>,
    pub last_success: Option<Timestamp>,
    /// In the past if the job is due.
    pub next_run: Option<Timestamp>,
    /// Whether a watcher is alive, for a job with `watch`.
    pub watched: Option<bool>,
    pub key_awaits_export: bool,
}

impl JobStatus {
    pub fn of(manifest: &Manifest, job: &Job, now: Timestamp) -> Result<Self> {
        let journal = journal_of(manifest);
        let standing = journal.standing(&job.name)?;
        let (running, ended): (Vec<_>, Vec<_>) = journal
            .runs(Some(&job.name), Journal::RECENT_RUNS)?
            .into_iter()
            .partition(|run| run.outcome == Outcome::Running);
        let awaits_export = |id: &String| repository::state::key_awaits_export(&manifest.state_dir, id);
        let due_after = |turn| Some(job.schedule.as_ref()?.due_at(turn, now, &TimeZone::system()));
        let mut status = Self {
            job: job.name.clone(),
            repository: job.repository.name.clone(),
            health: Health::Ok,
            reason: None,
            running: running.into_iter().next(),
            last_run: ended.first().cloned(),
            last_success: standing.last_success,
            next_run: due_after(standing.last_turn(now)),
            watched: job.watch.map(|_| journal.is_watched(&job.name)),
            key_awaits_export: standing.repository_id.as_ref().is_some_and(awaits_export),
        };
        (status.health, status.reason) = status.judge(&ended, &standing, due_after(standing.served), now);
        Ok(status)
    }

    /// `owed` is the first scheduled time that no finished run has served.
    fn judge(
        &self,
        ended: &[Run],
        standing: &Standing,
        owed: Option<Timestamp>,
        now: Timestamp,
    ) -> (Health, Option<String>) {
        // A skip or a postponement does not mend a failure.
        let decisive = ended.iter().find(|run| !matches!(run.outcome, Outcome::Skipped | Outcome::Postponed));
        let (outcome, message) = (decisive.map(|run| run.outcome), decisive.and_then(|run| run.message.clone()));
        match outcome {
            Some(Outcome::Failed) => return (Health::Failing, message),
            Some(Outcome::Interrupted) if self.running.is_none() => {
                return (Health::Failing, Some("its last run was interrupted".into()));
            }
            _ if standing.maintenance_failure.is_some() => {
                return (Health::Failing, standing.maintenance_failure.clone());
            }
            _ => {}
        }
        if let Some(delay) = &standing.delay
            && delay.alarm.is_some()
        {
            let health = if delay.fruitless_runs > 0 { Health::Failing } else { Health::Overdue };
            return (health, delay.alarm.clone());
        }
        match (self.lateness(ended, standing, owed, now), outcome) {
            (Some(reason), _) => (Health::Overdue, Some(reason.into())),
            (None, Some(Outcome::Incomplete)) => (Health::Incomplete, message),
            _ if standing.last_success.is_none() => (Health::New, None),
            _ => (Health::Ok, None),
        }
    }

    fn lateness(
        &self,
        ended: &[Run],
        standing: &Standing,
        owed: Option<Timestamp>,
        now: Timestamp,
    ) -> Option<&'static str> {
        let long_ago = |time: Timestamp| now.duration_since(time) > GRACE;
        let last_finished = ended.iter().find(|run| run.outcome.is_finished()).and_then(|run| run.finished);
        let is_stale = last_finished.or(standing.last_success).is_none_or(long_ago);
        let is_held_up = ended.first().is_some_and(|run| !run.outcome.is_finished());
        let delay = standing.delay.as_ref();
        let has_hung = |run: &Run| run.progress.is_none() && now.duration_since(run.started) > LONGEST_PREPARATION;
        match (owed, self.watched) {
            _ if self.running.as_ref().is_some_and(has_hung) => {
                Some("a run began over a day ago, and has taken no step")
            }
            _ if self.running.is_some() => None,
            (Some(_), _) if standing.served.is_none() => Some("it has a schedule, and has never finished a run"),
            (Some(due), _) if long_ago(due) => Some("a scheduled run has not been made"),
            (_, Some(false)) if is_stale => Some("it has `watch`, and no watcher is running"),
            (_, Some(true)) if is_stale && is_held_up => Some("changes are waiting to be archived"),
            (None, None) if delay.is_some_and(|delay| delay.is_stuck(now, GRACE)) => {
                Some("it was skipped or postponed, and no run has made up for that")
            }
            _ if delay.is_some_and(|delay| delay.weeks_until(now) > 0) => Some("no run has finished for over a week"),
            _ => None,
        }
    }
}
