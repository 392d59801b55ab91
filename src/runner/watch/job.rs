//! One of a watcher's jobs. It runs when its schedule, a change in its source, a disk or a person calls for it.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use super::RemoteControl;
use super::change_detector::ChangeDetector;
use super::events::MAX_PATHS;
use super::pacing::{Activity, Pacing};
use super::plugs::Plugs;
use super::schedule::Scheduler;
use crate::journal::{LivenessFile, Run, Trigger};
use crate::manifest::{Job, Manifest, Watch};
use crate::platform;
use crate::runner::step::ChangeTracker;
use crate::runner::{Allowances, JobRun, OpenRepositories, Runner, execute, journal_of};

pub(super) struct UnattendedJob<'a> {
    runner: &'a Runner,
    remote_control: &'a RemoteControl,
    manifest: &'a Manifest,
    job: &'a Job,
    scheduler: Scheduler<'a>,
    plugs: Plugs<'a>,
    /// `None` for a job without `watch`.
    source: Option<WatchedSource<'a>>,
}

impl<'a> UnattendedJob<'a> {
    pub(super) fn start(
        runner: &'a Runner,
        remote_control: &'a RemoteControl,
        manifest: &'a Manifest,
        job: &'a Job,
    ) -> Self {
        let source = job.watch.map(|watch| WatchedSource::start(runner, manifest, job, watch));
        if let Some(schedule) = &job.schedule {
            runner.notice(&job.name, format!("scheduled for `{schedule}`"));
        }
        Self {
            runner,
            remote_control,
            manifest,
            job,
            scheduler: Scheduler::new(manifest, job),
            plugs: Plugs::start(manifest, job),
            source,
        }
    }

    pub(super) fn run_if_ready(&mut self, repositories: &mut OpenRepositories) -> Option<Run> {
        let unattended = self.unattended_trigger();
        if unattended.is_none() && !self.remote_control.is_requested(&self.job.name) {
            return None;
        }
        let runner = Runner { stop: self.runner.stop.child(), ..self.runner.clone() };
        let request = self.remote_control.begin_run(&self.job.name, &runner.stop);
        let trigger = if request.is_some() { Some(Trigger::Command) } else { unattended };
        let run = trigger.map(|trigger| self.run(&runner, trigger, request.unwrap_or_default(), repositories));
        self.remote_control.end_run();
        let run = run?;

        let now = self.runner.clock.now();
        if runner.stop.check().is_err() {
            // Whoever stopped the run does not want it tried again in a moment.
            self.scheduler.hold_until_next(now);
            if let Some(source) = &mut self.source {
                source.pacing.leave_to_schedule();
            }
        } else if run.trigger != Trigger::Change {
            self.scheduler.hold_after(&run, now);
        }
        Some(run)
    }

    fn unattended_trigger(&mut self) -> Option<Trigger> {
        if self.scheduler.is_due(self.runner.clock.now()) {
            return Some(Trigger::Schedule);
        }
        if self.time_until_settled() == Some(Duration::ZERO) || self.plugs.has_arrival() {
            return Some(Trigger::Change);
        }
        None
    }

    /// How long it is until the source calls for a run, if it calls for one at all.
    pub(super) fn time_until_settled(&mut self) -> Option<Duration> {
        let source = self.source.as_mut()?;
        let activity = source.detectors.iter_mut().filter_map(ChangeDetector::activity).reduce(Activity::merged_with);
        let ready = source.pacing.ready_at(activity)?;
        Some(ready.saturating_duration_since(Instant::now()))
    }

    fn run(
        &mut self,
        runner: &Runner,
        trigger: Trigger,
        allow: Allowances,
        repositories: &mut OpenRepositories,
    ) -> Run {
        let job_run = JobRun { manifest: self.manifest, job: self.job, trigger, dry_run: false, allow };
        platform::service::notify_status(&format!("running {}", self.job.name));
        self.plugs.begin_run();
        let run = match &mut self.source {
            Some(source) => source.run(runner, &job_run, repositories),
            None => execute::run(runner, &job_run, repositories, None),
        };
        platform::release_memory();
        platform::service::notify_status(&format!("waiting; {}: {}", self.job.name, run.outcome));
        run
    }
}

struct WatchedSource<'a> {
    /// One for each of the job's folders.
    detectors: Vec<ChangeDetector<'a>>,
    pacing: Pacing,
    /// Changed paths that were handed to a run, and that no run has archived yet.
    unarchived: BTreeSet<PathBuf>,
    /// It tells `status` that the job is watched.
    _liveness: Option<LivenessFile>,
}

impl<'a> WatchedSource<'a> {
    fn start(runner: &'a Runner, manifest: &'a Manifest, job: &'a Job, watch: Watch) -> Self {
        let liveness = journal_of(manifest).announce_watcher(&job.name);
        if let Err(error) = &liveness {
            tracing::warn!(job = job.name, "`status` will not see this watcher: {error:#}");
        }
        let start_detector = |folder| ChangeDetector::start(runner, manifest, job, folder, watch);
        Self {
            _liveness: liveness.ok(),
            detectors: job.sources.folders().iter().map(start_detector).collect(),
            pacing: Pacing::starting(watch, Instant::now()),
            unarchived: BTreeSet::new(),
        }
    }

    fn run(&mut self, runner: &Runner, job_run: &JobRun<'_>, repositories: &mut OpenRepositories) -> Run {
        let started = Instant::now();
        self.unarchived.extend(self.detectors.iter_mut().flat_map(ChangeDetector::take_changes));
        let run = execute::run(runner, job_run, repositories, Some(self));
        match run.archive_report() {
            Some(report) => {
                self.end_archive(report.pointers_written);
                self.unarchived.clear();
                // Only the archive step counts here. A later step's failure is for the schedule to retry.
                let outcome = run.archive_outcome().unwrap_or(run.outcome);
                self.pacing.record(started, Instant::now(), outcome, report.next_removal);
            }
            None => {
                self.end_archive(0);
                if self.unarchived.len() > MAX_PATHS {
                    self.unarchived.clear();
                }
                self.pacing.record(started, Instant::now(), run.outcome, None);
                if run.timed_out && job_run.job.schedule.is_some() {
                    self.pacing.leave_to_schedule();
                }
            }
        }
        run
    }

    fn end_archive(&mut self, pointers_written: u64) {
        let pointers_seen: usize = self.detectors.iter_mut().map(ChangeDetector::end_archive).sum();
        // If more pointers appeared than the step wrote, someone else has been at work.
        if pointers_seen as u64 > pointers_written {
            self.detectors.iter().for_each(ChangeDetector::note_activity);
        }
    }
}

impl ChangeTracker for WatchedSource<'_> {
    fn begin_archive(&mut self) -> BTreeSet<PathBuf> {
        self.unarchived.extend(self.detectors.iter_mut().flat_map(ChangeDetector::begin_archive));
        tracing::debug!(changed_paths = self.unarchived.len(), "handing over the watcher's changes");
        self.unarchived.clone()
    }
}
