//! The lines of a service unit.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Context, Result};

use super::syntax::{self, command_line, plain, quoted};
use super::{MAX_NAME_LENGTH, Options, confinement};
use crate::manifest::{Job, Manifest, Place, SecretSource, resolved};
use crate::platform;

pub(super) struct Services<'a> {
    pub(super) manifest: &'a Manifest,
    pub(super) options: &'a Options,
}

impl Services<'_> {
    pub(super) fn scheduled(&self, job: &Job) -> Result<Vec<String>> {
        let settings = [
            "Type=exec",
            "# 75 means: try later. After a `timeout` the job is not due again before its next scheduled time.",
            "SuccessExitStatus=75",
            "RestartForceExitStatus=75",
            "RestartSec=15min",
        ];
        self.service(&format!("arius-run job {}", job.name), &[job], &["run", "--due"], &settings)
    }

    pub(super) fn watcher(&self, jobs: &[&Job]) -> Result<Vec<String>> {
        let names: Vec<_> = jobs.iter().map(|job| job.name.as_str()).collect();
        self.lasting_service(&format!("arius-run watcher of {}", names.join(", ")), jobs, "watch")
    }

    pub(super) fn server(&self) -> Result<Vec<String>> {
        self.lasting_service("arius-run web interface", &Vec::from_iter(&self.manifest.jobs), "serve")
    }

    fn is_server(&self) -> bool {
        self.manifest.web.is_some()
    }

    fn lasting_service(&self, description: &str, jobs: &[&Job], command: &str) -> Result<Vec<String>> {
        let settings = [
            "Type=notify",
            "ExecReload=kill -HUP $MAINPID",
            "TimeoutStartSec=30min",
            "Restart=on-failure",
            "RestartPreventExitStatus=2",
            "RestartSec=1min",
        ];
        let mut lines = self.service(description, jobs, &[command], &settings)?;
        let target = if self.options.user { "default" } else { "multi-user" };
        lines.push(format!("\n[Install]\nWantedBy={target}.target"));
        Ok(lines)
    }

    fn service(&self, description: &str, jobs: &[&Job], command: &[&str], settings: &[&str]) -> Result<Vec<String>> {
        let mut lines = vec!["[Unit]".into(), format!("Description={}", plain(description))];
        if !self.options.user && confinement::needs_network(self.manifest, jobs) {
            lines.extend(["Wants=network-online.target".into(), "After=network-online.target".into()]);
        }
        for path in self.required_paths(jobs) {
            lines.push(format!("RequiresMountsFor={}", quoted(path)?));
        }
        for unit in mount_units(self.wanted_paths(jobs)) {
            lines.push(format!("Wants={unit}"));
            lines.push(format!("After={unit}"));
        }
        let mut arguments: Vec<OsString> = command.iter().map(OsString::from).collect();
        if !self.is_server() {
            arguments.extend(jobs.iter().map(|job| format!("--job={}", job.name).into()));
        }
        arguments.push(self.manifest.path.clone().into());
        lines.push(format!("\n[Service]\nExecStart={}", command_line(&self.options.executable, &arguments)?));
        lines.extend(settings.iter().map(ToString::to_string));
        // With `mixed`, a stop reaches us alone, and the `after` hook can still run.
        let common = ["KillMode=mixed", "Nice=10", "CPUSchedulingPolicy=batch", "IOSchedulingPriority=7"];
        lines.extend(common.map(String::from));
        lines.extend(self.identity()?);
        lines.extend(self.secrets(jobs)?);
        lines.extend(confinement::lines(self.manifest, jobs, self.options)?);
        Ok(lines)
    }

    /// The paths whose disks the service cannot do without. They are resolved, since systemd follows no symlink here.
    fn required_paths(&self, jobs: &[&Job]) -> BTreeSet<PathBuf> {
        let mut paths = BTreeSet::from([resolved(&self.manifest.state_dir), resolved(&self.manifest.path)]);
        // The pages are needed most when a disk is missing.
        if self.is_server() {
            return paths;
        }
        for job in jobs {
            if job.watch.is_none() {
                paths.extend(job.sources.paths().map(resolved));
            }
            // One of several repositories that cannot be mounted must not keep the others from their run.
            if let [only] = job.repositories.as_slice()
                && let Place::Folder { path, removable: false } = &only.place
            {
                paths.insert(resolved(path));
            }
        }
        paths
    }

    /// The paths whose disks the service waits for but does not require: systemd would stop it when such a disk is
    /// pulled out, and not start it again.
    fn wanted_paths(&self, jobs: &[&Job]) -> BTreeSet<PathBuf> {
        let mut paths = BTreeSet::new();
        for job in jobs.iter().filter(|job| job.watch.is_some() || self.is_server()) {
            paths.extend(job.sources.paths().map(resolved));
        }
        if self.is_server() {
            for repository in &self.manifest.repositories {
                if let Place::Folder { path, removable: false } = &repository.place {
                    paths.insert(resolved(path));
                }
            }
        }
        paths
    }

    /// The unit must find the same `~` and the same state folder as the shell that asked for it.
    fn identity(&self) -> Result<Vec<String>> {
        let mut lines = Vec::new();
        if !self.options.user && !platform::is_root() {
            lines.push(format!("User={}", platform::user_id()));
        }
        for name in ["HOME", "XDG_STATE_HOME"] {
            if let Ok(value) = std::env::var(name)
                && value.starts_with('/')
            {
                lines.push(format!("Environment={}", quoted(format!("{name}={value}"))?));
            }
        }
        Ok(lines)
    }

    /// A user's manager cannot read the system's store, and searches none of its own before systemd 258.
    fn credential_store(&self) -> Result<PathBuf> {
        if !self.options.user {
            return Ok(SecretSource::CREDENTIAL_STORE.into());
        }
        platform::process::user_credential_store().context("there is no home folder to hold the credentials")
    }

    fn secrets(&self, jobs: &[&Job]) -> Result<BTreeSet<String>> {
        let mut lines = BTreeSet::new();
        for secret in jobs.iter().flat_map(|job| job.secrets()).chain(self.manifest.web_password()) {
            let SecretSource::Credential(name) = secret else { continue };
            let file = self.credential_store()?.join(name);
            lines.insert(format!("LoadCredential={name}:{}", plain(syntax::text_of(file.as_os_str())?)));
        }
        if let Some(path) = &self.options.env_file {
            lines.insert(format!("EnvironmentFile={}", syntax::file_pattern(path)?));
        }
        Ok(lines)
    }
}

/// The mounts that may hold these paths.
fn mount_units(paths: BTreeSet<PathBuf>) -> BTreeSet<String> {
    let mut units = BTreeSet::new();
    for path in paths {
        let folders = path.ancestors().filter(|folder| folder.parent().is_some());
        units.extend(folders.map(syntax::mount_unit));
    }
    units.retain(|unit| unit.len() <= MAX_NAME_LENGTH);
    units
}
