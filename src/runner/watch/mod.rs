//! Stays running: archives watched jobs when they change, and runs scheduled jobs when they are due.
//!
//! Jobs run one at a time, and no repository is locked between runs.

mod change_detector;
mod events;
mod filter;
mod job;
mod pacing;
mod schedule;

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use sd_notify::NotifyState;

use super::plan::unattended_jobs;
use super::{OpenRepositories, PlanError, Runner, journal_of};
use crate::journal::Run;
use crate::manifest::Manifest;
use job::UnattendedJob;

/// How long the loop sleeps at most, and so how soon it notices a signal or a change.
const MAX_SLEEP: Duration = Duration::from_millis(250);

pub(crate) struct Watcher<'a> {
    pub(crate) runner: &'a Runner,
    pub(crate) manifest_path: &'a Path,
    /// Empty means all.
    pub(crate) job_names: &'a [String],
    /// Setting this makes the watcher read the manifest again, once no job is running.
    pub(crate) reload: &'a AtomicBool,
    pub(crate) run_ended: &'a dyn Fn(&Manifest, &Run),
}

impl Watcher<'_> {
    /// Runs until asked to stop.
    pub(crate) fn run(&self) -> Result<(), PlanError> {
        let mut manifest = self.load_manifest()?;
        while let Some(reloaded) = self.serve(&manifest)? {
            manifest = reloaded;
            self.runner.notice("watch", "reloaded the manifest");
        }
        Ok(())
    }

    /// Runs the manifest's jobs until it is reloaded, and returns the new manifest. Returns `None` when asked to stop.
    fn serve(&self, manifest: &Manifest) -> Result<Option<Manifest>, PlanError> {
        let mut jobs = Vec::new();
        for job in unattended_jobs(manifest, self.job_names)? {
            jobs.push(UnattendedJob::start(self.runner, manifest, job));
        }
        let mut repositories = OpenRepositories::default();
        notify_systemd(NotifyState::Ready);
        while self.runner.stop.check().is_ok() {
            if let Some(reloaded) = self.reload_if_asked() {
                return Ok(Some(reloaded));
            }
            let sleep = self.run_ready_jobs(manifest, &mut jobs, &mut repositories);
            std::thread::sleep(sleep);
        }
        notify_systemd(NotifyState::Stopping);
        Ok(None)
    }

    /// Returns how long to sleep before looking again.
    fn run_ready_jobs(
        &self,
        manifest: &Manifest,
        jobs: &mut [UnattendedJob<'_>],
        repositories: &mut OpenRepositories,
    ) -> Duration {
        let mut sleep = MAX_SLEEP;
        for job in jobs {
            if self.runner.stop.check().is_err() {
                break;
            }
            if let Some(run) = job.run_if_ready(repositories) {
                (self.run_ended)(manifest, &run);
            }
            if let Some(wait) = job.time_until_settled() {
                sleep = sleep.min(wait);
            }
        }
        sleep
    }

    fn reload_if_asked(&self) -> Option<Manifest> {
        let is_asked = self.reload.swap(false, Relaxed);
        if !is_asked {
            return None;
        }
        match self.load_manifest() {
            Ok(manifest) => Some(manifest),
            Err(error) => {
                self.runner.notice("watch", format!("keeping the old manifest: {error}"));
                None
            }
        }
    }

    fn load_manifest(&self) -> Result<Manifest, PlanError> {
        let manifest = Manifest::load(self.manifest_path)?;
        unattended_jobs(&manifest, self.job_names)?;
        journal_of(&manifest).check_version()?;
        Ok(manifest)
    }
}

/// Outside systemd, nobody is listening.
fn notify_systemd(state: NotifyState<'_>) {
    let _ = sd_notify::notify(&[state]);
}
