//! What must be remembered of a job, however many runs are pruned.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::{Outcome, Run, Trigger};

/// A lock or a stop may be bad luck once or twice.
const FRUITLESS_RUNS_TO_ALARM: u32 = 3;
const WEEK: SignedDuration = SignedDuration::from_hours(7 * 24);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Standing {
    /// When the last run that was `Done` ended.
    pub last_success: Option<Timestamp>,
    /// When the last finished run began that counts for the schedule.
    pub served: Option<Timestamp>,
    /// When the job last ran out of time, unless a run has finished since.
    pub timed_out: Option<Timestamp>,
    /// Why a step failed that a watcher's runs leave out, and so cannot make good.
    pub maintenance_failure: Option<String>,
    pub repository_id: Option<String>,
    pub delay: Option<Delay>,
    /// The job's source and repository, by which it is known again under another manifest path.
    pub route: Option<String>,
}

/// The runs that were skipped or postponed since the last one that finished.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Delay {
    pub since: Timestamp,
    pub latest: Timestamp,
    /// Skips since the last run that made progress.
    pub skips: u32,
    /// Postponed runs since the last one that made progress.
    pub fruitless_runs: u32,
    /// Why the job counts as failing, until a run makes progress.
    pub alarm: Option<String>,
    /// Whether the latest run is to be reported as a failure is.
    pub latest_raised_alarm: bool,
}

impl Standing {
    /// The time from which the schedule counts. A run that used up its `timeout` has had its turn.
    pub fn last_turn(&self, now: Timestamp) -> Option<Timestamp> {
        self.served.max(self.timed_out.filter(|time| *time <= now))
    }

    pub fn after(mut self, run: &Run) -> Self {
        if run.outcome == Outcome::Done {
            self.last_success = run.finished;
        }
        if run.outcome.is_finished() && run.trigger != Trigger::Change {
            self.served = Some(run.started);
            self.timed_out = None;
            self.maintenance_failure = None;
        }
        if run.timed_out {
            self.timed_out = run.finished;
        }
        if run.steps.iter().any(|step| step.outcome == Outcome::Failed && !step.is_archive()) {
            self.maintenance_failure.clone_from(&run.message);
        }
        if let Some(id) = run.repository_id() {
            self.repository_id = Some(id.into());
        }
        self.route.clone_from(&run.route);
        if run.outcome.is_finished() {
            self.delay = None;
        } else if matches!(run.outcome, Outcome::Skipped | Outcome::Postponed) {
            self.delay.get_or_insert_with(|| Delay::starting(run.started)).add(run);
        }
        self
    }
}

impl Delay {
    fn starting(since: Timestamp) -> Self {
        Self { since, latest: since, skips: 0, fruitless_runs: 0, alarm: None, latest_raised_alarm: false }
    }

    /// Whether the runs are achieving nothing, and have had a fair chance to.
    pub fn is_stuck(&self, now: Timestamp, grace: SignedDuration) -> bool {
        let attempts = self.skips.saturating_add(self.fruitless_runs);
        attempts >= FRUITLESS_RUNS_TO_ALARM || (attempts > 0 && now.duration_since(self.since) > grace)
    }

    pub fn weeks_until(&self, time: Timestamp) -> i64 {
        time.duration_since(self.since).as_secs() / WEEK.as_secs()
    }

    fn add(&mut self, run: &Run) {
        let mut alarm = None;
        if run.made_progress() {
            self.skips = 0;
            self.fruitless_runs = 0;
            self.alarm = None;
        } else if run.outcome == Outcome::Skipped {
            self.skips = self.skips.saturating_add(1);
            // A disk that is away is no fault, so it is reported only once a week.
            if self.weeks_until(run.started) > self.weeks_until(self.latest) {
                let days = run.started.duration_since(self.since).as_hours() / 24;
                alarm = Some(format!("no run has finished for {days} days"));
            }
        } else {
            self.fruitless_runs = self.fruitless_runs.saturating_add(1);
            if self.fruitless_runs >= FRUITLESS_RUNS_TO_ALARM {
                alarm = Some(format!("{} runs in a row stored nothing", self.fruitless_runs));
            } else if run.timed_out {
                // With the same time and the same link, the next run will do no better.
                alarm = Some("the run stored nothing within its `timeout`".to_owned());
            }
        }
        self.latest = run.started;
        self.latest_raised_alarm = alarm.is_some();
        if let Some(alarm) = alarm {
            self.alarm = Some(format!("{alarm}: {}", run.message.as_deref().unwrap_or_default()));
        }
    }
}
