//! One job from start to end: hooks, pings, steps and the journal.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use super::step::{self, ChangedPaths};
use super::{Plan, Runner, Task, Ticker, hooks, journal_of, metrics, ping};
use crate::clock::Stop;
use crate::journal::{Journal, Outcome, Presence, Progress, Run};
use crate::manifest::{Place, Step};
use crate::monitor::{Monitor, printable};
use crate::repository;

impl Runner {
    /// Runs each task in turn, whatever became of the one before, until asked to stop.
    pub fn execute(&self, plan: &Plan<'_>) -> Vec<Run> {
        let tasks = plan.tasks.iter().take_while(|_| self.stop.check().is_ok());
        tasks.map(|task| self.run(task, &|| None)).collect()
    }

    pub(super) fn run(&self, task: &Task<'_>, changed: ChangedPaths<'_>) -> Run {
        let mut execution = Execution {
            runner: self,
            task,
            stop: self.stop.with_timeout(task.job.timeout),
            journal: (!task.dry_run).then(|| journal_of(task.manifest)),
            presence: None,
            run: Run::starting(&task.job.name, task.trigger, self.clock.now()),
            verdict: (Outcome::Running, None),
        };
        if task.dry_run {
            execution.work(None, changed);
            execution.conclude();
        } else {
            execution.perform(changed);
        }
        self.audience.run_ended(&execution.run);
        execution.run
    }
}

struct Execution<'a> {
    runner: &'a Runner,
    task: &'a Task<'a>,
    /// It also fires at the job's `timeout`.
    stop: Stop,
    /// `None` on a dry run, and once writing it has failed.
    journal: Option<Journal>,
    presence: Option<Arc<Presence>>,
    run: Run,
    /// The worst outcome so far, and the reason for it.
    verdict: (Outcome, Option<String>),
}

impl Execution<'_> {
    fn perform(&mut self, changed: ChangedPaths<'_>) {
        let (job, stop) = (self.task.job, &self.runner.stop);
        self.presence = self.journal.as_ref().and_then(|journal| journal.attend(&self.run).ok()).map(Arc::new);
        self.save();
        let check = ping::Check::of(job, stop).unwrap_or_else(|error| self.warn(error));

        match hooks::before(self.task, &self.stop) {
            Ok(()) => {
                self.work(check.as_ref(), changed);
                if let Err(error) = hooks::after(self.task, &self.concluded(), stop) {
                    self.fail(&error);
                }
            }
            Err(error) => self.fail(&error),
        }
        self.conclude();
        self.save();

        if matches!(self.run.outcome, Outcome::Failed | Outcome::Incomplete) {
            hooks::on_failure(self.task, &self.run, stop).unwrap_or_else(|error| self.warn(error));
        }
        if let Some(check) = check {
            check.ended(self.run.outcome, stop).unwrap_or_else(|error| self.warn(error));
        }
        metrics::write(self.task.manifest, self.runner.clock.now()).unwrap_or_else(|error| self.warn(error));
    }

    fn work(&mut self, check: Option<&ping::Check>, changed: ChangedPaths<'_>) {
        let (manifest, job) = (self.task.manifest, self.task.job);
        // This comes after the `before` hook, which may mount the disk.
        if let Place::Folder { path, removable: true } = &job.repository.place
            && is_absent(path, &manifest.state_dir)
        {
            return self.note(Outcome::Skipped, Some(format!("the removable repository {} is absent", path.display())));
        }
        if let Some(check) = check {
            check.started(&self.stop).unwrap_or_else(|error| self.warn(error));
        }
        let options = match job.repository.options(&manifest.state_dir, &self.stop) {
            Ok(options) => options,
            Err(error) => return self.fail(&error),
        };
        for &step in self.task.steps() {
            if let Err(stopped) = self.stop.check() {
                return self.fail(&stopped.into());
            }
            if !self.take_step(step, &options, changed).is_finished() {
                return;
            }
        }
    }

    fn take_step(&mut self, step: Step, options: &repository::Options, changed: ChangedPaths<'_>) -> Outcome {
        let audience = &self.runner.audience;
        let monitor = Monitor::new(audience.clone(), self.runner.clock, self.stop.clone());
        let record = {
            let _display = audience.clone().follow(&self.run.job, &monitor);
            let _status = self.presence.clone().map(|presence| {
                let monitor = monitor.clone();
                Ticker::every(Duration::from_secs(1), move || presence.publish(&Progress::of(&monitor)))
            });
            step::take(step, self.task, &self.run, options, changed, &monitor)
        };
        audience.step_ended(&self.run.job, &record);
        let reason = record.error.clone().or_else(|| {
            let first = record.problems.listed.iter().find(|each| Some(each.severity) == record.problems.worst)?;
            let more = if record.problems.count > 1 {
                format!(" (and {} more)", record.problems.count - 1)
            } else {
                String::new()
            };
            Some(format!("{}: {}{more}", first.path, first.message))
        });
        let outcome = record.outcome;
        self.note(outcome, reason.map(|reason| format!("{step}: {reason}")));
        self.run.steps.push(record);
        if self.run.steps.len() < self.task.steps().len() {
            self.save();
        }
        outcome
    }

    fn note(&mut self, outcome: Outcome, reason: Option<String>) {
        if outcome > self.verdict.0 {
            self.verdict = (outcome, reason.map(printable));
        } else if let (Outcome::Failed, Some(reason)) = (outcome, reason) {
            self.runner.notice(&self.run.job, reason);
        }
    }

    fn fail(&mut self, error: &anyhow::Error) {
        self.note(Outcome::of_error(error), Some(format!("{error:#}")));
    }

    /// Reports trouble that does not change the job's outcome.
    fn warn<T: Default>(&self, error: anyhow::Error) -> T {
        self.runner.notice(&self.run.job, error);
        T::default()
    }

    fn concluded(&self) -> Run {
        let mut run = self.run.clone();
        (run.outcome, run.message) = self.verdict.clone();
        run.finished = Some(self.runner.clock.now());
        run
    }

    fn conclude(&mut self) {
        self.run = self.concluded();
    }

    fn save(&mut self) {
        let saved: Result<_> = self.journal.as_ref().map_or(Ok(None), |journal| journal.save(&self.run));
        match saved {
            Ok(None) => {}
            Ok(Some(aside)) => {
                let message = format!("the journal was damaged; it is now {}, and a new one begins", aside.display());
                self.runner.notice(&self.run.job, message);
            }
            Err(error) => self.journal = self.warn(error.context("this run goes unrecorded")),
        }
    }
}

/// An unplugged disk takes the folder's parent with it, or leaves its mount point empty.
fn is_absent(folder: &Path, state_dir: &Path) -> bool {
    let is_missing = |path: &Path| path.try_exists().is_ok_and(|exists| !exists);
    let is_empty = || folder.read_dir().is_ok_and(|mut entries| entries.next().is_none());
    folder.parent().is_some_and(is_missing)
        || ((is_missing(folder) || is_empty()) && repository::is_known(state_dir, folder))
}
