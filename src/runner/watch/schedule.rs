//! When a watcher starts a job's scheduled runs.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::pacing::Backoff;
use crate::journal::Run;
use crate::manifest::{Job, Manifest};
use crate::runner::journal_of;
use crate::runner::plan::due_at;

/// How often the journal is asked again, in case another process made the run or the clock was set.
const REFRESH_INTERVAL: Duration = Duration::from_mins(10);

/// For a job without a schedule, nothing is ever due.
pub(super) struct Scheduler<'a> {
    manifest: &'a Manifest,
    job: &'a Job,
    last_answer: Option<JournalAnswer>,
    /// No scheduled run starts before this, whatever the journal says.
    held_until: Timestamp,
    backoff: Backoff,
}

#[derive(Clone, Copy)]
struct JournalAnswer {
    due: Timestamp,
    asked: Instant,
}

impl<'a> Scheduler<'a> {
    pub(super) fn new(manifest: &'a Manifest, job: &'a Job) -> Self {
        Self { manifest, job, last_answer: None, held_until: Timestamp::MIN, backoff: Backoff::default() }
    }

    pub(super) fn is_due(&mut self, now: Timestamp) -> bool {
        if self.job.schedule.is_none() || self.is_held(now) {
            return false;
        }
        if let Some(answer) = self.last_answer
            && now < answer.due
            && answer.asked.elapsed() < REFRESH_INTERVAL
        {
            return false;
        }
        let Some(due) = due_at(self.job, &journal_of(self.manifest), now) else { return false };
        self.last_answer = Some(JournalAnswer { due, asked: Instant::now() });
        due <= now
    }

    /// Holds back the next scheduled run.
    /// Without this, a failing job or an unwritable journal would start run after run.
    pub(super) fn hold_after(&mut self, run: &Run, now: Timestamp) {
        let retry_pause = self.backoff.after(run.outcome);
        let next_scheduled = self.next_after(now).unwrap_or(now);
        self.held_until = if run.timed_out {
            next_scheduled
        } else if let Some(pause) = retry_pause {
            next_scheduled.min(now.checked_add(pause).unwrap_or(now))
        } else {
            self.next_after(run.started).unwrap_or(now)
        };
    }

    pub(super) fn hold_until_next(&mut self, now: Timestamp) {
        self.held_until = self.next_after(now).unwrap_or(now);
    }

    /// A hold ends by the next scheduled time. A longer one means that the clock went back, and is ignored.
    fn is_held(&self, now: Timestamp) -> bool {
        now < self.held_until && self.next_after(now).is_some_and(|next| self.held_until <= next)
    }

    fn next_after(&self, time: Timestamp) -> Option<Timestamp> {
        self.job.schedule.as_ref()?.next_after(time, &TimeZone::system())
    }
}
