//! One step in one repository, from its monitor to its record.

use std::time::{Duration, Instant};

use super::side_effects::SideEffects;
use super::{Runner, Ticker, WorkError};
use crate::clock::Stop;
use crate::journal::{Outcome, RecordedReport, StepRecord, StepReport};
use crate::manifest::Step;
use crate::monitor::{Monitor, printable};

pub(super) struct StepRun<'a> {
    runner: &'a Runner,
    step: Step,
    /// `None` for a job with one repository.
    repository: Option<&'a str>,
    pub(super) monitor: Monitor,
    took: Duration,
}

/// Shows a step's progress until it is dropped.
pub(super) struct Showing {
    _display: Ticker,
    _publisher: Option<Ticker>,
}

impl<'a> StepRun<'a> {
    pub(super) fn new(runner: &'a Runner, step: Step, repository: Option<&'a str>, stop: &Stop) -> Self {
        let monitor = Monitor::new(runner.front_end.clone(), runner.clock, stop.clone());
        Self { runner, step, repository, monitor, took: Duration::ZERO }
    }

    pub(super) fn show(&self, job: &str, effects: Option<&SideEffects<'_>>) -> Showing {
        let label = match self.repository {
            Some(repository) => format!("{job} ({repository})"),
            None => job.to_owned(),
        };
        Showing {
            _display: self.runner.front_end.clone().show_progress(&label, &self.monitor),
            _publisher: effects.and_then(|effects| effects.publish_progress(&self.monitor)),
        }
    }

    /// The work's time counts as the step's.
    pub(super) fn timed<T>(&mut self, work: impl FnOnce(&Monitor) -> T) -> T {
        let _span = tracing::info_span!("step", name = %self.step, repository = self.repository).entered();
        tracing::info!("the step begins");
        let started = Instant::now();
        let result = work(&self.monitor);
        self.took += started.elapsed();
        result
    }

    /// A second handle on the same step, for another thread.
    pub(super) fn share(&self) -> Self {
        Self { monitor: self.monitor.clone(), ..*self }
    }

    pub(super) fn end(self, result: Result<StepReport, WorkError>) -> StepRecord {
        let mut record = self.record();
        match result {
            Ok(report) => {
                record.summary = Some(self.runner.front_end.describe(&report));
                record.report = RecordedReport::Live(Box::new(report));
            }
            Err(error) => {
                record.outcome = record.outcome.max(error.outcome());
                record.error = Some(printable(error.message()));
            }
        }
        let _span = tracing::info_span!("step", name = %self.step, repository = self.repository).entered();
        tracing::info!(outcome = %record.outcome, seconds = record.seconds, "the step has ended");
        tracing::debug!(counts = ?record.counts);
        record
    }

    pub(super) fn skip(self, reason: &str) -> StepRecord {
        StepRecord { outcome: Outcome::Skipped, error: Some(printable(reason)), ..self.record() }
    }

    fn record(&self) -> StepRecord {
        let problems = self.monitor.problems();
        StepRecord {
            step: self.step,
            repository: self.repository.map(str::to_owned),
            outcome: Outcome::of_problems(&problems),
            seconds: self.took.as_secs_f64(),
            error: None,
            summary: None,
            report: RecordedReport::Absent,
            counts: self.monitor.counts(),
            problems,
        }
    }
}
