//! All that a real run does besides its steps: the journal, hooks, pings, metrics, and writes for a removable disk.
//!
//! A dry run has no [`SideEffects`], and so does none of it.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use super::ping::Pinger;
use super::{JobRun, Runner, Ticker, WorkError, copy_status, hooks, journal_of, metrics, removable};
use crate::clock::Stop;
use crate::journal::{JobState, Journal, LivenessFile, Outcome, Progress, Run, Saved};
use crate::manifest::RepositorySpec;
use crate::monitor::Monitor;

/// How often `status` is told how far a step has come.
const PUBLISH_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct SideEffects<'a> {
    runner: &'a Runner,
    job_run: &'a JobRun<'a>,
    /// `None` once writing it has failed.
    journal: Option<Journal>,
    liveness: Option<Arc<LivenessFile>>,
    pinger: Option<Pinger>,
}

impl<'a> SideEffects<'a> {
    /// Records that the run has begun.
    pub(super) fn begin(runner: &'a Runner, job_run: &'a JobRun<'a>, run: &Run) -> Self {
        let journal = journal_of(job_run.manifest);
        let liveness = match journal.announce_run(run) {
            Ok(liveness) => Some(Arc::new(liveness)),
            Err(error) => {
                tracing::warn!("`status` will take this run for interrupted until it ends: {error:#}");
                None
            }
        };
        let mut effects = Self { runner, job_run, journal: Some(journal), liveness, pinger: None };
        effects.save(run);
        match Pinger::for_job(job_run.job, &runner.stop) {
            Ok(pinger) => effects.pinger = pinger,
            Err(error) => effects.warn(error),
        }
        effects
    }

    pub(super) fn run_before_hook(&self, stop: &Stop) -> Result<(), WorkError> {
        hooks::before(self.job_run, stop)
    }

    pub(super) fn run_after_hook(&self, run: &Run) -> Result<(), WorkError> {
        hooks::after(self.job_run, run, &self.runner.stop).map_err(WorkError::failed)
    }

    /// Makes `new_parent`, the folder that is to hold a new removable repository, and pings the start.
    pub(super) fn steps_begin(&self, new_parent: Option<&Path>, stop: &Stop) -> Result<()> {
        if let Some(parent) = new_parent {
            removable::create_parent(parent)?;
        }
        self.ping(Pinger::started, stop);
        Ok(())
    }

    /// Lets `status` see the monitor's progress, until the result is dropped.
    pub(super) fn publish_progress(&self, monitor: &Monitor) -> Option<Ticker> {
        let liveness = self.liveness.clone()?;
        let monitor = monitor.clone();
        Some(Ticker::every(PUBLISH_INTERVAL, move || liveness.publish(&Progress::of(&monitor))))
    }

    /// `run` already holds the job's step at `position`, which was taken to its end in the `finished` repositories.
    pub(super) fn step_ended(&mut self, run: &Run, position: usize, finished: Vec<&RepositorySpec>) {
        // The last step is saved with the end of the run.
        if position + 1 < self.job_run.steps().len() {
            self.save(run);
        }
        for repository in finished {
            removable::Disks::of(self.job_run).remember(repository);
        }
    }

    /// Records the finished run, and reports it. If a delay raises an alarm, that becomes the run's message.
    pub(super) fn end(mut self, run: &mut Run) {
        // The state is read before the run is saved, or the run would count twice.
        let state = self.job_state(&run.job);
        let stale_alarm = copy_status::stale_alarm(self.job_run.job, &state, run);
        let alarm = state.alarm_after(run).or(stale_alarm.filter(|_| run.outcome <= Outcome::Done));
        self.save(run);
        if alarm.is_some() {
            run.message = alarm;
            self.report_failure(run);
        } else if matches!(run.outcome, Outcome::Failed | Outcome::Incomplete) {
            self.report_failure(run);
        } else if run.outcome == Outcome::Done {
            self.ping(Pinger::succeeded, &self.runner.stop);
        }
        // Any other skipped or postponed run sends no ping, so the service raises its own alarm if that goes on.

        if let Err(error) = metrics::write(self.job_run.manifest, self.runner.clock.now()) {
            self.warn(error);
        }
    }

    /// Without a readable journal, the run is judged as if it were the job's first.
    fn job_state(&self, job: &str) -> JobState {
        let Some(journal) = &self.journal else { return JobState::default() };
        match journal.job_state(job) {
            Ok(state) => state,
            Err(error) => {
                tracing::warn!("cannot read the job's earlier runs: {error:#}");
                JobState::default()
            }
        }
    }

    fn report_failure(&self, run: &Run) {
        if let Err(error) = hooks::on_failure(self.job_run, run, &self.runner.stop) {
            self.warn(error);
        }
        self.ping(Pinger::failed, &self.runner.stop);
    }

    fn ping(&self, send: fn(&Pinger, &Stop) -> Result<()>, stop: &Stop) {
        if let Some(pinger) = &self.pinger
            && let Err(error) = send(pinger, stop)
        {
            self.warn(error);
        }
    }

    fn save(&mut self, run: &Run) {
        let Some(journal) = &self.journal else { return };
        match journal.save(run) {
            Ok(Saved::InPlace) => {}
            Ok(Saved::InNewJournal { damaged }) => {
                let message = format!("the journal was damaged; it is now {}, and a new one begins", damaged.display());
                self.runner.notice(&run.job, message);
            }
            Err(error) => {
                self.warn(error.context("this run goes unrecorded"));
                self.journal = None;
            }
        }
    }

    /// Reports trouble that does not change the job's outcome.
    fn warn(&self, error: anyhow::Error) {
        self.runner.notice(&self.job_run.job.name, error);
    }
}
