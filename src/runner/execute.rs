//! One job from start to end: hooks, pings, steps and the journal.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use super::removable::{self, Disk};
use super::step::{self, ChangedPaths};
use super::{Plan, Runner, Task, Ticker, hooks, journal_of, metrics, ping, route_of};
use crate::clock::{Stop, Stopped};
use crate::journal::{Journal, Outcome, Presence, Progress, Run};
use crate::manifest::Step;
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
        execution.run.route = Some(route_of(task.job));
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
        let mut is_alarming = matches!(self.run.outcome, Outcome::Failed | Outcome::Incomplete);
        let alarm = self.alarm_for_delay();
        self.save();
        if alarm.is_some() {
            self.run.message = alarm;
            is_alarming = true;
        }

        if is_alarming {
            hooks::on_failure(self.task, &self.run, stop).unwrap_or_else(|error| self.warn(error));
        }
        // Any other skipped or postponed run sends nothing, so the service raises its own alarm if that goes on.
        let pinged = match check {
            Some(check) if is_alarming => check.failed(stop),
            Some(check) if self.run.outcome == Outcome::Done => check.succeeded(stop),
            _ => Ok(()),
        };
        pinged.unwrap_or_else(|error| self.warn(error));
        metrics::write(self.task.manifest, self.runner.clock.now()).unwrap_or_else(|error| self.warn(error));
    }

    fn work(&mut self, check: Option<&ping::Check>, changed: ChangedPaths<'_>) {
        let (manifest, job) = (self.task.manifest, self.task.job);
        // This comes after the `before` hook, which may mount the disk.
        match removable::find_disk(self.task) {
            Ok(Disk::Ready) => {}
            Ok(Disk::Absent(reason)) => return self.note(Outcome::Skipped, Some(reason)),
            Err(error) => return self.fail(&error),
        }
        if let Some(check) = check {
            check.started(&self.stop).unwrap_or_else(|error| self.warn(error));
        }
        let options = match job
            .repository
            .options(&manifest.state_dir, &self.stop)
            .and_then(|options| Ok(repository::Repository::new(options)?))
        {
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
            if !self.task.dry_run {
                removable::remember_disk(self.task);
            }
        }
    }

    /// Why this run, though only skipped or postponed, is to be reported as a failure is. Ask before it is saved.
    fn alarm_for_delay(&self) -> Option<String> {
        if !matches!(self.run.outcome, Outcome::Skipped | Outcome::Postponed) {
            return None;
        }
        let before = self.journal.as_ref().and_then(|journal| journal.standing(&self.run.job).ok());
        let delay = before.unwrap_or_default().after(&self.run).delay?;
        if delay.latest_raised_alarm { delay.alarm } else { None }
    }

    fn take_step(&mut self, step: Step, options: &repository::Repository, changed: ChangedPaths<'_>) -> Outcome {
        let audience = &self.runner.audience;
        let monitor = Monitor::new(audience.clone(), self.runner.clock, self.stop.clone());
        let record = {
            let _display = audience.clone().follow(&self.run.job, &monitor);
            let _status = self.presence.clone().map(|presence| {
                let monitor = monitor.clone();
                Ticker::every(Duration::from_secs(1), move || presence.publish(&Progress::of(&monitor)))
            });
            step::take(step, self.task, &self.run, options, changed, &monitor, &**audience)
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
        if outcome == Outcome::Postponed && self.stop.check() == Err(Stopped::TimedOut) {
            self.run.timed_out = true;
        }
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
