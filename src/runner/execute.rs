//! One job from start to end: takes its steps, and works out how the run ended.

use std::time::{Duration, Instant};

use super::removable::{Disk, Disks};
use super::side_effects::SideEffects;
use super::step::{self, ChangeTracker};
use super::{JobRun, OpenRepositories, Runner, WorkError, source_and_repository};
use crate::clock::{Stop, Stopped};
use crate::journal::{Outcome, RecordedReport, Run, StepRecord, StepReport};
use crate::manifest::Step;
use crate::monitor::{Counter, Monitor, printable};
use crate::repository::Repository;

/// Runs one job. Whatever goes wrong is in the result. Only a watched job has `changes`.
pub(super) fn run<'a>(
    runner: &'a Runner,
    job_run: &'a JobRun<'a>,
    repositories: &mut OpenRepositories,
    changes: Option<&'a mut dyn ChangeTracker>,
) -> Run {
    let _span = tracing::info_span!("job", name = job_run.job.name).entered();
    tracing::info!(trigger = %job_run.trigger, dry_run = job_run.dry_run, "the run begins");
    let mut execution = Execution::new(runner, job_run, changes);
    let run = if job_run.dry_run {
        execution.take_steps(repositories, None);
        execution.finished_run()
    } else {
        let mut effects = SideEffects::begin(runner, job_run, &execution.run);
        execution.take_steps_between_hooks(repositories, &mut effects);
        let mut run = execution.finished_run();
        effects.end(&mut run);
        run
    };
    tracing::info!(outcome = %run.outcome, "the run has ended");
    runner.front_end.run_ended(&run);
    run
}

struct Execution<'a> {
    runner: &'a Runner,
    job_run: &'a JobRun<'a>,
    changes: Option<&'a mut dyn ChangeTracker>,
    /// The runner's stop signal, which here also fires at the job's `timeout`.
    stop: Stop,
    /// The run so far. Its outcome stays `Running`, since it is saved after each step.
    run: Run,
    worst_outcome: Outcome,
    /// The reason for the worst outcome.
    message: Option<String>,
}

impl<'a> Execution<'a> {
    fn new(runner: &'a Runner, job_run: &'a JobRun<'a>, changes: Option<&'a mut dyn ChangeTracker>) -> Self {
        let mut run = Run::starting(&job_run.job.name, job_run.trigger, runner.clock.now());
        run.source_and_repository = Some(source_and_repository(job_run.job));
        Self {
            runner,
            job_run,
            changes,
            stop: runner.stop.with_timeout(job_run.job.timeout),
            run,
            worst_outcome: Outcome::Running,
            message: None,
        }
    }

    fn take_steps_between_hooks(&mut self, repositories: &mut OpenRepositories, effects: &mut SideEffects<'_>) {
        if let Err(error) = effects.run_before_hook(&self.stop) {
            self.note_error(&error);
            return;
        }
        self.take_steps(repositories, Some(effects));
        if let Err(error) = effects.run_after_hook(&self.finished_run()) {
            self.note_error(&error);
        }
    }

    fn take_steps(&mut self, repositories: &mut OpenRepositories, effects: Option<&mut SideEffects<'_>>) {
        if let Err(error) = self.try_steps(repositories, effects) {
            self.note_error(&error);
        }
    }

    /// Fails if a step could not be started. A step's own failure is in its record, and ends the run too.
    fn try_steps(
        &mut self,
        repositories: &mut OpenRepositories,
        mut effects: Option<&mut SideEffects<'_>>,
    ) -> Result<(), WorkError> {
        // This comes after the `before` hook, which may mount the disk.
        let new_parent =
            match Disks::of(self.job_run).find(&self.job_run.job.repositories[0]).map_err(WorkError::failed)? {
                Disk::Ready => None,
                Disk::NeedsFolder(parent) => Some(parent),
                Disk::Absent { reason, .. } => {
                    self.note_outcome(Outcome::Skipped, Some(reason));
                    return Ok(());
                }
            };
        if let Some(effects) = &effects {
            effects.steps_begin(new_parent.as_deref(), &self.stop).map_err(WorkError::failed)?;
        }
        let repository = repositories.open(self.job_run, &self.stop)?;
        for &step in self.job_run.steps() {
            self.stop.check()?;
            let record = self.take_step(step, repository, effects.as_deref());
            let outcome = record.outcome;
            self.add_step(record);
            if let Some(effects) = &mut effects {
                effects.step_ended(&self.run, outcome);
            }
            if !outcome.is_finished() {
                break;
            }
        }
        Ok(())
    }

    fn take_step(&mut self, step: Step, repository: &Repository, effects: Option<&SideEffects<'_>>) -> StepRecord {
        let _span = tracing::info_span!("step", name = %step).entered();
        tracing::info!("the step begins");
        let front_end = &self.runner.front_end;
        let monitor = Monitor::new(front_end.clone(), self.runner.clock, self.stop.clone());
        let _display = front_end.clone().show_progress(&self.run.job, &monitor);
        let _publisher = effects.and_then(|effects| effects.publish_progress(&monitor));
        let started = Instant::now();
        let result = step::take(step, self.job_run, &self.run, repository, self.changes.as_deref_mut(), &monitor);
        self.run.chunks_committed += monitor.get(Counter::ChunksCommitted);
        let record = self.record_of(step, result, started.elapsed(), &monitor);
        tracing::info!(outcome = %record.outcome, seconds = record.seconds, "the step has ended");
        tracing::debug!(counts = ?record.counts);
        record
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
            counts: monitor.counts(),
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
