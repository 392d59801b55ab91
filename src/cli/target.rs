//! The arguments that choose one repository, and perhaps one job in it.

use std::path::PathBuf;

use anyhow::{Result, bail};

use super::context::Context;
use super::exit::Usage;
use crate::manifest::{Job, Manifest, RepositorySpec};
use crate::repository;

#[derive(clap::Args)]
#[group(id = "target")]
pub struct TargetArguments {
    /// The manifest
    #[arg(value_hint = clap::ValueHint::FilePath)]
    pub plan: PathBuf,
    /// The job, where there is more than one. It need not be in the manifest
    #[arg(long, value_name = "NAME")]
    pub job: Option<String>,
    /// The repository, where there is more than one
    #[arg(long, value_name = "NAME")]
    pub repository: Option<String>,
}

pub struct Target {
    pub manifest: Manifest,
    pub repository: RepositorySpec,
    /// The job that was named, or else the manifest's only job in this repository.
    pub job_name: Option<String>,
}

impl TargetArguments {
    pub fn resolve(&self) -> Result<Target> {
        let manifest = Manifest::load(&self.plan)?;
        let job = self.job.as_deref().map(|name| manifest.job(name)).transpose();
        let repository = match (&self.repository, job, manifest.repositories.as_slice()) {
            (Some(name), ..) => manifest.repository(name)?,
            (None, Ok(Some(job)), _) => &job.repository,
            (None, _, [only]) => only,
            (None, Err(unknown), _) => {
                bail!(Usage(format!("{unknown} (for a job that is not listed, add --repository)")))
            }
            (None, Ok(None), several) => {
                let names: Vec<_> = several.iter().map(|each| each.name.as_str()).collect();
                bail!(Usage(format!("choose a job with --job, or one of {} with --repository", names.join(", "))));
            }
        };
        let mut target = Target { repository: repository.clone(), manifest, job_name: self.job.clone() };
        if let (None, [only]) = (&self.job, target.jobs().collect::<Vec<_>>().as_slice()) {
            target.job_name = Some(only.name.clone());
        }
        Ok(target)
    }
}

impl Target {
    /// The manifest's jobs in this repository.
    pub fn jobs(&self) -> impl Iterator<Item = &Job> {
        self.manifest.jobs.iter().filter(|job| job.repository.name == self.repository.name)
    }

    /// The chosen job, if the manifest has it.
    pub fn job(&self) -> Option<&Job> {
        self.jobs().find(|job| Some(&job.name) == self.job_name.as_ref())
    }

    /// This fetches the repository's secrets.
    pub fn options(&self, context: &Context) -> Result<repository::Repository> {
        Ok(repository::Repository::new(self.repository.options(&self.manifest.state_dir, context.stop())?)?)
    }
}
