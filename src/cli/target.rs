//! The arguments that choose one repository, and perhaps one job in it.

use std::path::PathBuf;

use super::error::Result;
use crate::manifest::Manifest;
use crate::runner::target::Target;

#[derive(clap::Args)]
#[group(id = "target")]
pub(super) struct TargetArguments {
    /// The manifest
    #[arg(value_hint = clap::ValueHint::FilePath)]
    plan: PathBuf,
    /// The job, where there is more than one. It need not be in the manifest
    #[arg(long, value_name = "NAME")]
    pub(super) job: Option<String>,
    /// The repository, where there is more than one
    #[arg(long, value_name = "NAME")]
    repository: Option<String>,
}

impl TargetArguments {
    pub(super) fn resolve(&self) -> Result<Target> {
        let manifest = Manifest::load(&self.plan)?;
        Ok(Target::choose(manifest, self.job.as_deref(), self.repository.as_deref())?)
    }
}
