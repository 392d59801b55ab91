//! What must be remembered of a job, however many runs are pruned.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::{CopyState, Outcome, Run, Trigger};

/// One or two runs may meet a lock or be stopped by bad luck.
const FRUITLESS_RUNS_TO_ALARM: u32 = 3;
const WEEK: SignedDuration = SignedDuration::from_hours(7 * 24);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct JobState {
    /// When the last run that was `Done` ended.
    pub(crate) last_success: Option<Timestamp>,
    /// When the last run began that took all of the job's steps to their end.
    #[serde(rename = "served")]
    pub(crate) last_full_run: Option<Timestamp>,
    /// When the job last ran out of time, unless a run has finished since.
    timed_out: Option<Timestamp>,
    /// Why a step other than archive failed. A watcher's runs only archive, so their success does not clear this.
    pub(crate) maintenance_failure: Option<String>,
    pub(crate) repository_id: Option<String>,
    pub(crate) delay: Option<Delay>,
    /// By the repository's name. It is empty for a job with one repository.
    pub(crate) copies: BTreeMap<String, CopyState>,
    /// How many files had fewer copies than wanted after the last archive.
    pub(crate) files_short_of_copies: Option<u64>,
    /// The job's source and repository, by which it is known again under another manifest path.
    #[serde(rename = "route")]
    pub(super) source_and_repository: Option<String>,
}

/// The runs that were skipped or postponed since the last one that finished.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Delay {
    since: Timestamp,
    latest: Timestamp,
    /// Skips since the last run that made progress.
    skips: u32,
    /// Postponed runs since the last one that made progress.
    pub(crate) fruitless_runs: u32,
    /// Why the job counts as failing, until a run makes progress.
    pub(crate) alarm: Option<String>,
    /// Whether the latest run triggers the failure hook and ping.
    latest_raised_alarm: bool,
}

impl JobState {
    /// The time from which the schedule counts. A run that used up its `timeout` counts as made.
    pub(crate) fn schedule_base(&self, now: Timestamp) -> Option<Timestamp> {
        self.last_full_run.max(self.timed_out.filter(|time| *time <= now))
    }

    /// Why `run`, though only skipped or postponed, triggers the failure hook and ping. `self` is the state before it.
    pub(crate) fn alarm_after(self, run: &Run) -> Option<String> {
        if !run.outcome.is_deferred() {
            return None;
        }
        let delay = self.after(run).delay?;
        if delay.latest_raised_alarm { delay.alarm } else { None }
    }

    /// The state once `run` has ended.
    pub(crate) fn after(mut self, run: &Run) -> Self {
        if run.outcome == Outcome::Done {
            self.last_success = run.finished;
        }
        if run.outcome.is_finished() && run.trigger != Trigger::Change {
            self.last_full_run = Some(run.started);
            self.timed_out = None;
            self.maintenance_failure = None;
        }
        if run.timed_out {
            self.timed_out = run.finished;
        }
        if run.steps.iter().any(|step| step.outcome == Outcome::Failed && !step.is_archive()) {
            self.maintenance_failure.clone_from(&run.message);
        }
        if let Some(report) = run.archive_report() {
            self.repository_id = Some(report.repository_id.clone());
            self.files_short_of_copies = report.files_short_of_copies.or(self.files_short_of_copies);
        }
        for step in &run.steps {
            if let Some(name) = &step.repository {
                self.copies.entry(name.clone()).or_insert_with(|| CopyState::first_tried_in(run)).add(run, step);
            }
        }
        self.source_and_repository.clone_from(&run.source_and_repository);
        if run.outcome.is_finished() {
            self.delay = None;
        } else if run.outcome.is_deferred() {
            let delay = self.delay.get_or_insert(Delay::starting(run.started));
            delay.add(run);
        }
        self
    }
}

impl Delay {
    fn starting(since: Timestamp) -> Self {
        Self { since, latest: since, skips: 0, fruitless_runs: 0, alarm: None, latest_raised_alarm: false }
    }

    /// Whether the runs are achieving nothing, and have had a fair chance to.
    pub(crate) fn is_stuck(&self, now: Timestamp, grace: SignedDuration) -> bool {
        let attempts = self.skips.saturating_add(self.fruitless_runs);
        attempts >= FRUITLESS_RUNS_TO_ALARM || (attempts > 0 && now.duration_since(self.since) > grace)
    }

    /// How many whole weeks the delay has lasted at `time`.
    pub(crate) fn weeks_until(&self, time: Timestamp) -> i64 {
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

#[cfg(test)]
mod tests {
    use super::*;

    fn run_on_day(day: i64, outcome: Outcome) -> Run {
        let mut run = Run::starting("usb", Trigger::Schedule, Timestamp::from_second(day * 86_400).unwrap());
        run.outcome = outcome;
        run.finished = Some(run.started);
        run
    }

    /// The days, out of the first twenty, on which a daily run with this outcome raises an alarm.
    fn alarm_days(outcome: Outcome) -> Vec<i64> {
        let mut state = JobState::default();
        let mut days = Vec::new();
        for day in 0..20 {
            let run = run_on_day(day, outcome);
            if state.clone().alarm_after(&run).is_some() {
                days.push(day);
            }
            state = state.after(&run);
        }
        days
    }

    #[test]
    fn an_absent_disk_raises_an_alarm_once_a_week_and_a_lock_from_the_third_run_on() {
        assert_eq!(alarm_days(Outcome::Skipped), [7, 14]);
        assert_eq!(alarm_days(Outcome::Postponed), Vec::from_iter(2..20));
    }

    #[test]
    fn the_stored_names_are_those_of_journal_version_1() {
        let state: JobState = serde_json::from_str(r#"{"served": "1970-01-02T00:00:00Z", "route": "a to b"}"#).unwrap();
        assert_eq!(state.source_and_repository.as_deref(), Some("a to b"));
        assert_eq!(state.last_full_run, Timestamp::from_second(86_400).ok());
    }
}
