//! systemd units for a manifest: a service and a timer for each scheduled job, and one service for the watched ones.

mod confinement;
mod syntax;

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde::Serialize;

use super::plan::unattended;
use crate::manifest::{Job, Manifest, Place, SecretSource, SignIn, resolved};
use crate::platform;
use crate::schedule::Schedule;
use crate::store::Login;
use syntax::{command_line, name_part, plain, quoted};

const LONGEST_NAME: usize = 255;

#[derive(Clone, Debug)]
pub struct Options {
    /// Absolute, as is `env_file`.
    pub executable: PathBuf,
    pub env_file: Option<PathBuf>,
    /// For `systemctl --user`.
    pub user: bool,
}

#[derive(Clone, Debug, Serialize)]
pub struct Unit {
    pub name: String,
    /// Whether this is one to enable, rather than one that a timer starts.
    pub enable: bool,
    /// Its first line names the manifest.
    #[serde(skip)]
    pub text: String,
}

/// A unit would not get a variable that it needs.
#[derive(Debug, thiserror::Error)]
#[error(
    "job {job} needs {variables} from the environment, which a unit lacks; pass --env-file, or use a file or a credential"
)]
pub struct NeedsEnvFile {
    job: String,
    variables: String,
}

pub fn units(manifest: &Manifest, options: &Options) -> Result<Vec<Unit>> {
    let (watched, scheduled): (Vec<_>, Vec<_>) =
        unattended(manifest, &[])?.into_iter().partition(|job| job.watch.is_some());
    let writer = Writer { manifest, options };
    let stem = format!("arius-run-{}", name_part(&manifest.path.file_stem().unwrap_or_default().to_string_lossy()));
    let mut units = Vec::new();
    for (job, schedule) in scheduled.into_iter().filter_map(|job| Some((job, job.schedule.as_ref()?))) {
        let name = format!("{stem}-{}", name_part(&job.name));
        units.push(writer.unit(format!("{name}.service"), false, writer.scheduled_service(job)?)?);
        units.push(writer.unit(format!("{name}.timer"), true, timer(job, schedule))?);
    }
    if !watched.is_empty() {
        units.push(writer.unit(format!("{stem}.watch.service"), true, writer.watch_service(&watched)?)?);
    }
    Ok(units)
}

struct Writer<'a> {
    manifest: &'a Manifest,
    options: &'a Options,
}

impl Writer<'_> {
    fn unit(&self, name: String, enable: bool, lines: Vec<String>) -> Result<Unit> {
        ensure!(name.len() <= LONGEST_NAME, "the unit name {name} is too long; shorten the job's or the manifest's");
        let text =
            format!("# Written by `arius-run systemd` from {}\n{}\n", quoted(&self.manifest.path)?, lines.join("\n"));
        Ok(Unit { name, enable, text })
    }

    fn scheduled_service(&self, job: &Job) -> Result<Vec<String>> {
        let particular = [
            "Type=exec",
            "# 75 means: try later. After a `timeout` the job is not due again before its next scheduled time.",
            "SuccessExitStatus=75",
            "RestartForceExitStatus=75",
            "RestartSec=15min",
        ];
        self.service(&format!("arius-run job {}", job.name), &[job], &["run", "--due"], &particular)
    }

    fn watch_service(&self, jobs: &[&Job]) -> Result<Vec<String>> {
        let particular = [
            "Type=notify",
            "ExecReload=kill -HUP $MAINPID",
            "TimeoutStartSec=30min",
            "Restart=on-failure",
            "RestartPreventExitStatus=2",
            "RestartSec=1min",
        ];
        let names: Vec<_> = jobs.iter().map(|job| job.name.as_str()).collect();
        let mut lines =
            self.service(&format!("arius-run watcher of {}", names.join(", ")), jobs, &["watch"], &particular)?;
        let target = if self.options.user { "default" } else { "multi-user" };
        lines.push(format!("\n[Install]\nWantedBy={target}.target"));
        Ok(lines)
    }

    fn service(&self, description: &str, jobs: &[&Job], command: &[&str], particular: &[&str]) -> Result<Vec<String>> {
        let mut lines = vec!["[Unit]".into(), format!("Description={}", plain(description))];
        if !self.options.user && jobs.iter().any(|job| confinement::needs_network(job)) {
            lines.extend(["Wants=network-online.target".into(), "After=network-online.target".into()]);
        }
        for path in self.mounts(jobs) {
            lines.push(format!("RequiresMountsFor={}", quoted(path)?));
        }
        for unit in watched_mounts(jobs) {
            lines.push(format!("Wants={unit}"));
            lines.push(format!("After={unit}"));
        }
        let mut arguments: Vec<PathBuf> = command.iter().map(PathBuf::from).collect();
        arguments.extend(jobs.iter().map(|job| format!("--job={}", job.name).into()));
        arguments.push(self.manifest.path.clone());
        lines.push(format!("\n[Service]\nExecStart={}", command_line(&self.options.executable, &arguments)?));
        lines.extend(particular.iter().map(ToString::to_string));
        // With `mixed`, a stop reaches us alone, and the `after` hook can still run.
        let common = ["KillMode=mixed", "Nice=10", "CPUSchedulingPolicy=batch", "IOSchedulingPriority=7"];
        lines.extend(common.map(String::from));
        lines.extend(self.identity()?);
        lines.extend(self.secrets(jobs)?);
        lines.extend(confinement::lines(self.manifest, jobs, self.options)?);
        Ok(lines)
    }

    /// systemd follows no symlink when it looks for a path's mounts.
    fn mounts(&self, jobs: &[&Job]) -> BTreeSet<PathBuf> {
        let repositories = jobs.iter().filter_map(|job| match &job.repository.place {
            Place::Folder { path, removable: false } => Some(path),
            _ => None,
        });
        let sources = jobs.iter().filter(|job| job.watch.is_none()).map(|job| &job.source);
        sources
            .chain(repositories)
            .chain([&self.manifest.state_dir, &self.manifest.path])
            .map(|path| resolved(path))
            .collect()
    }

    /// The unit must find the same `~` and the same state folder as the shell that asked for it.
    fn identity(&self) -> Result<Vec<String>> {
        let mut lines = Vec::new();
        if !self.options.user && !platform::is_root() {
            lines.push(format!("User={}", platform::user_id()));
        }
        for name in ["HOME", "XDG_STATE_HOME"] {
            if let Some(value) = std::env::var(name).ok().filter(|value| value.starts_with('/')) {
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
        for job in jobs {
            if let (Some(variables), None) = (needed_variables(job), &self.options.env_file) {
                return Err(NeedsEnvFile { job: job.name.clone(), variables }.into());
            }
            for secret in job.secrets() {
                let SecretSource::Credential(name) = secret else { continue };
                let file = self.credential_store()?.join(name);
                lines.insert(format!("LoadCredential={name}:{}", plain(syntax::text_of(file.as_os_str())?)));
            }
        }
        if let Some(path) = &self.options.env_file {
            lines.insert(format!("EnvironmentFile={}", syntax::file_pattern(path)?));
        }
        Ok(lines)
    }
}

/// The mounts that may hold a watched source. The watcher waits for them but does not require them: systemd would
/// stop it when such a disk is pulled out, and not start it again.
fn watched_mounts(jobs: &[&Job]) -> BTreeSet<String> {
    let mut units = BTreeSet::new();
    for job in jobs.iter().filter(|job| job.watch.is_some()) {
        let source = resolved(&job.source);
        let folders = source.ancestors().filter(|folder| folder.parent().is_some());
        units.extend(folders.map(syntax::mount_unit));
    }
    units.retain(|unit| unit.len() <= LONGEST_NAME);
    units
}

fn needed_variables(job: &Job) -> Option<String> {
    let named = job.secrets().find_map(|secret| match secret {
        SecretSource::Env(name) => Some(name.clone()),
        _ => None,
    });
    let Place::Azure(azure) = &job.repository.place else { return named };
    let signs_in_by_variables =
        matches!(azure.sign_in, SignIn::Login(Login::ServicePrincipal | Login::WorkloadIdentity));
    named.or(signs_in_by_variables.then(|| "the AZURE_* variables".into()))
}

fn timer(job: &Job, schedule: &Schedule) -> Vec<String> {
    let mut lines =
        vec![format!("[Unit]\nDescription={}\n\n[Timer]", plain(&format!("Schedule of arius-run job {}", job.name)))];
    lines.extend(schedule.on_calendar().iter().map(|times| format!("OnCalendar={times}")));
    let rest = [
        "Persistent=true",
        "# The service does nothing unless the job is due. These make up a run that was cut short by a reboot,",
        "# that failed, or whose time was skipped by daylight saving.",
        "OnStartupSec=5min",
        "OnUnitInactiveSec=1h",
        "\n[Install]",
        "WantedBy=timers.target",
    ];
    lines.extend(rest.map(String::from));
    lines
}
