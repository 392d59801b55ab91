//! The arguments that choose one repository, and perhaps one job in it.

use std::path::{Path, PathBuf};

use anyhow::anyhow;

use super::context::Context;
use super::error::Result;
use crate::manifest::{Manifest, OmittedPassphrase};
use crate::monitor::printable;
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
        self.choose_in(Manifest::load(&self.plan)?)
    }

    /// On a terminal, this asks for a passphrase that the manifest leaves out.
    pub(super) fn resolve_for_reading(&self, context: &Context) -> Result<Target> {
        let mut target = self.choose_in(load_for_reading(context, &self.plan)?)?;
        ask_for_passphrase(context, &mut target)?;
        Ok(target)
    }

    fn choose_in(&self, manifest: Manifest) -> Result<Target> {
        Ok(Target::choose(manifest, self.job.as_deref(), self.repository.as_deref())?)
    }
}

fn load_for_reading(context: &Context, plan: &Path) -> Result<Manifest> {
    let omitted = if context.console.is_interactive() { OmittedPassphrase::Allow } else { OmittedPassphrase::Refuse };
    Ok(Manifest::load_with(plan, omitted)?)
}

fn ask_for_passphrase(context: &Context, target: &mut Target) -> Result<()> {
    let Some(repository) = target.lacks_passphrase() else { return Ok(()) };
    let question = format!("Passphrase or recovery key of repository {}:", printable(repository));
    let passphrase = context.console.ask_secret(&question)?.ok_or(anyhow!("no passphrase was given"))?;
    target.set_passphrase(passphrase);
    Ok(())
}
