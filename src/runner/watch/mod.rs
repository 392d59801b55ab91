//! Stays running: archives watched jobs when they change, and runs scheduled jobs when they are due.
//!
//! Jobs run one at a time, and no repository is locked between runs.

mod change_detector;
mod events;
mod filter;
mod job;
mod pacing;
mod plugs;
mod remote_control;
mod schedule;

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use super::plan::unattended_jobs;
use super::{OpenRepositories, PlanError, Runner, journal_of};
use crate::journal::Run;
use crate::manifest::{Job, Manifest};
use crate::platform::service;
use job::UnattendedJob;
pub(crate) use remote_control::{JobActivity, RemoteControl};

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
    /// It is told of each manifest as that takes effect.
    pub(crate) manifest_loaded: &'a dyn Fn(&Manifest),
    /// With this, the watcher also takes the jobs that run only when they are asked to.
    pub(crate) remote_control: Option<&'a RemoteControl>,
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
        (self.manifest_loaded)(manifest);
        let unconnected = RemoteControl::default();
        let remote_control = self.remote_control.unwrap_or(&unconnected);
        let mut jobs = Vec::new();
        for job in self.jobs(manifest)? {
            jobs.push(UnattendedJob::start(self.runner, remote_control, manifest, job));
        }
        let mut repositories = OpenRepositories::default();
        service::notify_ready();
        while self.runner.stop.check().is_ok() {
            if let Some(reloaded) = self.reload_if_asked() {
                return Ok(Some(reloaded));
            }
            let sleep = self.run_ready_jobs(manifest, &mut jobs, &mut repositories);
            std::thread::sleep(sleep);
        }
        service::notify_stopping();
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
            // No job starts with settings that are known to be out of date.
            if self.runner.stop.check().is_err() || self.reload.load(Relaxed) {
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
        self.jobs(&manifest)?;
        journal_of(&manifest).check_version()?;
        Ok(manifest)
    }

    fn jobs<'m>(&self, manifest: &'m Manifest) -> Result<Vec<&'m Job>, PlanError> {
        match self.remote_control {
            Some(_) => Ok(manifest.select_jobs(self.job_names)?),
            None => unattended_jobs(manifest, self.job_names),
        }
    }
}
