//! One job from start to end: takes its steps, and works out how the run ended.

use super::reach::{self, Obstacle, Reached};
use super::removable::{Disk, Disks};
use super::siblings::SiblingArchive;
use super::side_effects::SideEffects;
use super::step::{self, ChangeTracker};
use super::step_run::StepRun;
use super::{JobRun, OpenRepositories, Runner, WorkError, source_and_repository};
use crate::clock::{Stop, Stopped};
use crate::journal::{Outcome, Run, StepRecord};
use crate::manifest::Step;
use crate::monitor::{Counter, printable};
use crate::repository::Repository;
use crate::steps::archive::siblings::{Sibling, Siblings};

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
        let taken = if self.job_run.job.has_siblings() {
            self.try_steps_in_siblings(repositories, effects)
        } else {
            self.try_steps(repositories, effects)
        };
        if let Err(error) = taken {
            self.note_error(&error);
        }
    }

    /// Fails if a step could not be started. A step's own failure is in its record, and ends the run too.
    fn try_steps(
        &mut self,
        repositories: &mut OpenRepositories,
        mut effects: Option<&mut SideEffects<'_>>,
    ) -> Result<(), WorkError> {
        let spec = &self.job_run.job.repositories[0];
        // This comes after the `before` hook, which may mount the disk.
        let new_parent = match Disks::of(self.job_run).find(spec).map_err(WorkError::failed)? {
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
        let repository = repositories.open(self.job_run.manifest, spec, &self.stop)?;
        for (position, &step) in self.job_run.steps().iter().enumerate() {
            self.stop.check()?;
            let record = self.take_step(step, None, &repository, effects.as_deref());
            let is_finished = record.outcome.is_finished();
            self.add_step(record);
            if let Some(effects) = &mut effects {
                effects.step_ended(&self.run, position, Vec::from_iter(is_finished.then_some(spec)));
            }
            if !is_finished {
                break;
            }
        }
        Ok(())
    }

    /// Each step is taken in every repository that has finished the one before.
    fn try_steps_in_siblings(
        &mut self,
        repositories: &mut OpenRepositories,
        mut effects: Option<&mut SideEffects<'_>>,
    ) -> Result<(), WorkError> {
        let job = self.job_run.job;
        let (siblings, mut members) = self.reach_siblings(repositories);
        if members.is_empty() {
            return Ok(());
        }
        if let Some(effects) = &effects {
            effects.steps_begin(None, &self.stop).map_err(WorkError::failed)?;
        }
        for (position, &step) in self.job_run.steps().iter().enumerate() {
            self.stop.check()?;
            let records = match step {
                Step::Archive => self.archive_to_siblings(&siblings, &members, effects.as_deref()),
                _ => self.take_step_in_each(step, &members, effects.as_deref()),
            };
            let has_finished = |name: &String| {
                records.iter().any(|record| record.repository.as_ref() == Some(name) && record.outcome.is_finished())
            };
            members.retain(|member| has_finished(&member.name));
            let finished = job.repositories.iter().filter(|spec| has_finished(&spec.name)).collect();
            for record in records {
                self.add_step(record);
            }
            if let Some(effects) = &mut effects {
                effects.step_ended(&self.run, position, finished);
            }
            if members.is_empty() {
                break;
            }
        }
        Ok(())
    }

    /// Returns all the job's repositories, and those in which steps can be taken. Each other gets a record here.
    fn reach_siblings(&mut self, repositories: &mut OpenRepositories) -> (Siblings, Vec<Sibling>) {
        let mut all = Vec::new();
        let mut members = Vec::new();
        for Reached { spec, sibling, obstacle } in reach::all(self.job_run, repositories, &self.stop) {
            let step_run = StepRun::new(self.runner, self.job_run.steps()[0], Some(&spec.name), &self.stop);
            match obstacle {
                None => members.extend(sibling.clone()),
                Some(Obstacle::Absent { reason }) => self.add_step(step_run.skip(&reason)),
                Some(Obstacle::Error(error)) => self.add_step(step_run.end(Err(error))),
            }
            all.extend(sibling);
        }
        (Siblings::new(all, self.job_run.job.min_copies), members)
    }

    fn archive_to_siblings(
        &mut self,
        siblings: &Siblings,
        members: &[Sibling],
        effects: Option<&SideEffects<'_>>,
    ) -> Vec<StepRecord> {
        let options = step::archive_options(self.job_run, self.changes.as_deref_mut());
        // A new folder has nothing to carry forward, so it follows one that has. The sort keeps the order otherwise.
        let mut members = members.to_vec();
        members.sort_by_key(|member| {
            let is_remote = member.repository.options().store.location.folder().is_none();
            (is_remote, !matches!(member.repository.remembered(), Ok(Some(_))))
        });
        SiblingArchive { runner: self.runner, stop: &self.stop, effects, siblings, options: &options }.run(&members)
    }

    fn take_step_in_each(
        &mut self,
        step: Step,
        members: &[Sibling],
        effects: Option<&SideEffects<'_>>,
    ) -> Vec<StepRecord> {
        let mut records = Vec::new();
        for member in members {
            let record = self.take_step(step, Some(&member.name), &member.repository, effects);
            // A disk that was last seen failing must not count as a copy once it has been unplugged.
            if record.outcome == Outcome::Failed
                && member.is_removable
                && !self.job_run.dry_run
                && let Err(error) = member.repository.forget_holdings()
            {
                self.note_error(&error.into());
            }
            records.push(record);
        }
        records
    }

    /// Only a repository that has siblings is given by `name`.
    fn take_step(
        &mut self,
        step: Step,
        name: Option<&str>,
        repository: &Repository,
        effects: Option<&SideEffects<'_>>,
    ) -> StepRecord {
        let mut step_run = StepRun::new(self.runner, step, name, &self.stop);
        let _showing = step_run.show(&self.run.job, effects);
        let changes = self.changes.as_deref_mut();
        let result = step_run.timed(|monitor| step::take(step, self.job_run, &self.run, repository, changes, monitor));
        step_run.end(result)
    }

    fn add_step(&mut self, record: StepRecord) {
        self.runner.front_end.step_ended(&self.run.job, &record);
        // What a sibling has finished storing says nothing of whether one that is held up is getting anywhere.
        if record.repository.is_none() || !record.outcome.is_finished() {
            self.run.chunks_committed += record.counts.get(&Counter::ChunksCommitted.to_string()).unwrap_or(&0);
        }
        let reason = record.reason().map(|reason| format!("{}: {reason}", record.title()));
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
