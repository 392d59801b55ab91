//! systemd units for a manifest: a service and a timer for each scheduled job, and one service for the watched ones.
//!
//! A manifest with a `[web]` table gets one service for all its jobs, which runs `serve`.

mod confinement;
mod service;
mod syntax;

use std::path::PathBuf;

use anyhow::ensure;
use serde::Serialize;

use super::PlanError;
use super::plan::unattended_jobs;
use crate::manifest::{Job, Manifest, SecretSource};
use crate::schedule::Schedule;
use crate::store::Login;
use service::Services;
use syntax::{name_part, plain, quoted};

const MAX_NAME_LENGTH: usize = 255;

#[derive(Clone, Debug)]
pub(crate) struct Options {
    /// Absolute, as is `env_file`.
    pub(crate) executable: PathBuf,
    pub(crate) env_file: Option<PathBuf>,
    /// For `systemctl --user`.
    pub(crate) user: bool,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Unit {
    pub(crate) name: String,
    /// Whether this is one to enable, rather than one that a timer starts.
    pub(crate) enable: bool,
    /// Its first line names the manifest.
    #[serde(skip)]
    pub(crate) text: String,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error(transparent)]
    Plan(#[from] PlanError),
    #[error(
        "{user} needs {variables} from the environment, which a unit lacks; pass --env-file, or use a file or a credential"
    )]
    NeedsEnvFile { user: String, variables: String },
    /// A unit file cannot hold some name or path.
    #[error(transparent)]
    Unwritable(#[from] anyhow::Error),
}

pub(crate) fn units(manifest: &Manifest, options: &Options) -> Result<Vec<Unit>, Error> {
    let services = Services { manifest, options };
    let manifest_name = manifest.path.file_stem().unwrap_or_default().to_string_lossy();
    let stem = format!("arius-run-{}", name_part(&manifest_name));
    if manifest.web.is_some() {
        return Ok(vec![server_unit(&services, &stem)?]);
    }
    let mut units = Vec::new();
    let mut watched = Vec::new();
    for job in unattended_jobs(manifest, &[])? {
        if job.watch.is_some() {
            // The watcher also keeps this job's schedule, so the job needs no timer.
            watched.push(job);
        } else if let Some(schedule) = &job.schedule {
            check_environment(job, options)?;
            let name = format!("{stem}-{}", name_part(&job.name));
            units.push(Unit::new(manifest, format!("{name}.service"), &services.scheduled(job)?)?);
            units.push(Unit::new(manifest, format!("{name}.timer"), &timer(job, schedule))?.enabled());
        }
    }
    if !watched.is_empty() {
        for job in &watched {
            check_environment(job, options)?;
        }
        units.push(Unit::new(manifest, format!("{stem}.watch.service"), &services.watcher(&watched)?)?.enabled());
    }
    Ok(units)
}

fn server_unit(services: &Services<'_>, stem: &str) -> Result<Unit, Error> {
    let Services { manifest, options } = services;
    for job in &manifest.jobs {
        check_environment(job, options)?;
    }
    if let Some(SecretSource::Env(name)) = manifest.web_password()
        && options.env_file.is_none()
    {
        return Err(Error::NeedsEnvFile { user: "the [web] table".into(), variables: name.clone() });
    }
    let mut lines = services.server()?;
    // A watcher's unit may be left from before the manifest had the table.
    lines.insert(1, format!("Conflicts={stem}.watch.service"));
    Ok(Unit::new(manifest, format!("{stem}.serve.service"), &lines)?.enabled())
}

impl Unit {
    fn new(manifest: &Manifest, name: String, lines: &[String]) -> anyhow::Result<Self> {
        ensure!(name.len() <= MAX_NAME_LENGTH, "the unit name {name} is too long; shorten the job's or the manifest's");
        let text = format!("# Written by `arius-run systemd` from {}\n{}\n", quoted(&manifest.path)?, lines.join("\n"));
        Ok(Self { name, enable: false, text })
    }

    fn enabled(self) -> Self {
        Self { enable: true, ..self }
    }
}

/// Fails if the job reads a variable that its unit would not have.
fn check_environment(job: &Job, options: &Options) -> Result<(), Error> {
    match needed_variables(job) {
        Some(variables) if options.env_file.is_none() => {
            Err(Error::NeedsEnvFile { user: format!("job {}", job.name), variables })
        }
        _ => Ok(()),
    }
}

fn needed_variables(job: &Job) -> Option<String> {
    for secret in job.secrets() {
        if let SecretSource::Env(name) = secret {
            return Some(name.clone());
        }
    }
    for repository in &job.repositories {
        if let Some(Login::ServicePrincipal | Login::WorkloadIdentity) = repository.login() {
            return Some("the AZURE_* variables".into());
        }
    }
    None
}

fn timer(job: &Job, schedule: &Schedule) -> Vec<String> {
    let description = plain(&format!("Schedule of arius-run job {}", job.name));
    let mut lines = vec![format!("[Unit]\nDescription={description}\n\n[Timer]")];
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
