//! One job from start to end: hooks, pings, steps and the journal.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::ping::Pinger;
use super::removable::{self, Disk};
use super::step::{self, ChangeTracker};
use super::{OpenRepositories, Runner, Task, Ticker, WorkError, hooks, journal_of, metrics, route_of};
use crate::clock::{Stop, Stopped};
use crate::journal::{Journal, LivenessFile, Outcome, Progress, RecordedReport, Run, Saved, StepRecord, StepReport};
use crate::manifest::Step;
use crate::monitor::{Monitor, printable};
use crate::repository::Repository;

/// How often `status` is told how far a step has come.
const PUBLISH_INTERVAL: Duration = Duration::from_secs(1);

/// Runs one task. Whatever goes wrong is in the result. Only a watched job has `changes`.
pub(super) fn run<'a>(
    runner: &'a Runner,
    task: &'a Task<'a>,
    repositories: &mut OpenRepositories,
    changes: Option<&'a mut dyn ChangeTracker>,
) -> Run {
    let _span = tracing::info_span!("job", name = task.job.name).entered();
    tracing::info!(trigger = %task.trigger, dry_run = task.dry_run, "the run begins");
    let mut execution = Execution::new(runner, task, changes);
    if task.dry_run {
        execution.take_steps(repositories);
        execution.finish();
    } else {
        execution.perform(repositories);
    }
    tracing::info!(outcome = %execution.run.outcome, "the run has ended");
    runner.front_end.run_ended(&execution.run);
    execution.run
}

struct Execution<'a> {
    runner: &'a Runner,
    task: &'a Task<'a>,
    changes: Option<&'a mut dyn ChangeTracker>,
    /// The runner's stop signal, which here also fires at the job's `timeout`.
    stop: Stop,
    /// `None` on a dry run, and once writing it has failed.
    journal: Option<Journal>,
    liveness: Option<Arc<LivenessFile>>,
    pinger: Option<Pinger>,
    /// Its outcome stays `Running` until `finish`, since it is saved after each step.
    run: Run,
    worst_outcome: Outcome,
    /// The reason for the worst outcome.
    message: Option<String>,
}

impl<'a> Execution<'a> {
    fn new(runner: &'a Runner, task: &'a Task<'a>, changes: Option<&'a mut dyn ChangeTracker>) -> Self {
        let mut run = Run::starting(&task.job.name, task.trigger, runner.clock.now());
        run.route = Some(route_of(task.job));
        Self {
            runner,
            task,
            changes,
            stop: runner.stop.with_timeout(task.job.timeout),
            journal: None,
            liveness: None,
            pinger: None,
            run,
            worst_outcome: Outcome::Running,
            message: None,
        }
    }

    /// A real run: the steps, and around them all that a dry run leaves out.
    fn perform(&mut self, repositories: &mut OpenRepositories) {
        let journal = journal_of(self.task.manifest);
        self.liveness = journal.announce_run(&self.run).ok().map(Arc::new);
        self.journal = Some(journal);
        self.save();
        match Pinger::for_job(self.task.job, &self.runner.stop) {
            Ok(pinger) => self.pinger = pinger,
            Err(error) => self.warn(error),
        }

        self.take_steps_between_hooks(repositories);
        self.finish();

        let delay_alarm = self.delay_alarm();
        self.save();
        let is_alarming = delay_alarm.is_some() || matches!(self.run.outcome, Outcome::Failed | Outcome::Incomplete);
        if delay_alarm.is_some() {
            self.run.message = delay_alarm;
        }
        if is_alarming {
            self.report_failure();
        } else if self.run.outcome == Outcome::Done {
            self.ping(Pinger::succeeded, &self.runner.stop);
        }
        // Any other skipped or postponed run sends no ping, so the service raises its own alarm if that goes on.

        if let Err(error) = metrics::write(self.task.manifest, self.runner.clock.now()) {
            self.warn(error);
        }
    }

    fn take_steps_between_hooks(&mut self, repositories: &mut OpenRepositories) {
        if let Err(error) = hooks::before(self.task, &self.stop) {
            self.note_error(&error);
            return;
        }
        self.take_steps(repositories);
        if let Err(error) = hooks::after(self.task, &self.finished_run(), &self.runner.stop) {
            self.note_error(&WorkError::failed(error));
        }
    }

    fn take_steps(&mut self, repositories: &mut OpenRepositories) {
        if let Err(error) = self.try_steps(repositories) {
            self.note_error(&error);
        }
    }

    /// Fails if a step could not be started. A step's own failure is in its record, and ends the run too.
    fn try_steps(&mut self, repositories: &mut OpenRepositories) -> Result<(), WorkError> {
        let task = self.task;
        // This comes after the `before` hook, which may mount the disk.
        if let Disk::Absent { reason } = removable::find_disk(task).map_err(WorkError::failed)? {
            self.note_outcome(Outcome::Skipped, Some(reason));
            return Ok(());
        }
        self.ping(Pinger::started, &self.stop);
        let repository = repositories.open(task, &self.stop)?;
        for &step in task.steps() {
            self.stop.check()?;
            let record = self.take_step(step, repository);
            let outcome = record.outcome;
            self.add_step(record);
            if !outcome.is_finished() {
                break;
            }
            if !task.dry_run {
                removable::remember_disk(task);
            }
        }
        Ok(())
    }

    fn take_step(&mut self, step: Step, repository: &Repository) -> StepRecord {
        let _span = tracing::info_span!("step", name = %step).entered();
        tracing::info!("the step begins");
        let front_end = &self.runner.front_end;
        let monitor = Monitor::new(front_end.clone(), self.runner.clock, self.stop.clone());
        let _display = front_end.clone().show_progress(&self.run.job, &monitor);
        let _publisher = self.publish_progress(&monitor);
        let started = Instant::now();
        let result = step::take(step, self.task, &self.run, repository, self.changes.as_deref_mut(), &monitor);
        let record = self.record_of(step, result, started.elapsed(), &monitor);
        tracing::info!(outcome = %record.outcome, seconds = record.seconds, "the step has ended");
        tracing::debug!(counts = ?record.counts);
        record
    }

    /// Lets `status` see the monitor's progress, until the result is dropped.
    fn publish_progress(&self, monitor: &Monitor) -> Option<Ticker> {
        let liveness = self.liveness.clone()?;
        let monitor = monitor.clone();
        Some(Ticker::every(PUBLISH_INTERVAL, move || liveness.publish(&Progress::of(&monitor))))
    }

    fn record_of(
        &self,
        step: Step,
        result: Result<StepReport, WorkError>,
        took: Duration,
        monitor: &Monitor,
    ) -> StepRecord {
        let problems = monitor.problems();
        let mut record = StepRecord {
            step,
            outcome: Outcome::of_problems(&problems),
            seconds: took.as_secs_f64(),
            error: None,
            summary: None,
            report: RecordedReport::Absent,
            counts: monitor.counts().into_iter().map(|(name, count)| (name.into(), count)).collect(),
            problems,
        };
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
        record
    }

    fn add_step(&mut self, record: StepRecord) {
        self.runner.front_end.step_ended(&self.run.job, &record);
        let reason = reason_for_outcome(&record).map(|reason| format!("{}: {reason}", record.step));
        self.note_outcome(record.outcome, reason);
        self.run.steps.push(record);
        // The last step is saved with the end of the run.
        if self.run.steps.len() < self.task.steps().len() {
            self.save();
        }
    }

    fn note_outcome(&mut self, outcome: Outcome, reason: Option<String>) {
        if outcome == Outcome::Postponed && self.stop.check() == Err(Stopped::TimedOut) {
            self.run.timed_out = true;
        }
        if outcome > self.worst_outcome {
            self.worst_outcome = outcome;
            self.message = reason.map(printable);
        } else if outcome == Outcome::Failed
            && let Some(reason) = reason
        {
            // The run keeps only its first failure, so a later one is shown now or never.
            self.runner.notice(&self.run.job, reason);
        }
    }

    fn note_error(&mut self, error: &WorkError) {
        self.note_outcome(error.outcome(), Some(error.message().to_owned()));
    }

    /// The run as it would be if it ended now.
    fn finished_run(&self) -> Run {
        let mut run = self.run.clone();
        run.outcome = self.worst_outcome;
        run.message.clone_from(&self.message);
        run.finished = Some(self.runner.clock.now());
        run
    }

    fn finish(&mut self) {
        self.run = self.finished_run();
    }

    /// Why this run, though only skipped or postponed, is to be reported as a failure.
    /// Call it before the finished run is saved, or the run would count twice.
    fn delay_alarm(&self) -> Option<String> {
        if !self.run.outcome.is_deferred() {
            return None;
        }
        let before = self.journal.as_ref().and_then(|journal| journal.job_state(&self.run.job).ok());
        let delay = before.unwrap_or_default().after(&self.run).delay?;
        if delay.latest_raised_alarm { delay.alarm } else { None }
    }

    fn report_failure(&self) {
        if let Err(error) = hooks::on_failure(self.task, &self.run, &self.runner.stop) {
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

    fn save(&mut self) {
        let Some(journal) = &self.journal else { return };
        match journal.save(&self.run) {
            Ok(Saved::InPlace) => {}
            Ok(Saved::InNewJournal { damaged }) => {
                let message = format!("the journal was damaged; it is now {}, and a new one begins", damaged.display());
                self.runner.notice(&self.run.job, message);
            }
            Err(error) => {
                self.warn(error.context("this run goes unrecorded"));
                self.journal = None;
            }
        }
    }

    /// Reports trouble that does not change the job's outcome.
    fn warn(&self, error: anyhow::Error) {
        self.runner.notice(&self.run.job, error);
    }
}

/// The step's error, or else the first of its worst problems.
fn reason_for_outcome(record: &StepRecord) -> Option<String> {
    if record.error.is_some() {
        return record.error.clone();
    }
    let problems = &record.problems;
    let first = problems.listed.iter().find(|problem| Some(problem.severity) == problems.worst)?;
    let mut reason = format!("{}: {}", first.path, first.message);
    if problems.count > 1 {
        reason += &format!(" (and {} more)", problems.count - 1);
    }
    Some(reason)
}
