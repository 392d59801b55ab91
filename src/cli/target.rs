//! The arguments that choose one repository, and perhaps one job in it.

use std::path::PathBuf;

use anyhow::anyhow;

use super::context::Context;
use super::error::Result;
use crate::manifest::{Manifest, OmittedPassphrase, RepositorySpec};
use crate::monitor::printable;
use crate::repository::snapshots::SnapshotChoice;
use crate::runner::target::Target;
use crate::runner::{WorkError, cheapest};

#[derive(clap::Args)]
#[group(id = "target")]
pub(super) struct TargetArguments {
    /// The manifest
    #[arg(value_hint = clap::ValueHint::FilePath)]
    plan: PathBuf,
    /// The job, where there is more than one. It need not be in the manifest
    #[arg(long, value_name = "NAME")]
    pub(super) job: Option<String>,
    /// The repository, where there is more than one. To read, the default is the cheapest that has the snapshot
    #[arg(long, value_name = "NAME")]
    repository: Option<String>,
}

impl TargetArguments {
    pub(super) fn resolve(&self) -> Result<Target> {
        Ok(Target::choose(Manifest::load(&self.plan)?, self.job.as_deref(), self.repository.as_deref())?)
    }

    /// On a terminal, this asks for a passphrase that the manifest leaves out.
    pub(super) fn resolve_for_reading(&self, context: &Context) -> Result<Target> {
        self.choose_for_reading(context, self.load_for_reading(context)?, self.job.as_deref())
    }

    /// The same for reading a snapshot. Of a job's several repositories, it takes the cheapest that has it.
    pub(super) fn resolve_cheapest(&self, context: &Context, wanted: &SnapshotChoice) -> Result<Target> {
        self.choose_cheapest(context, self.load_for_reading(context)?, self.job.as_deref(), wanted)
    }

    pub(super) fn choose_cheapest(
        &self,
        context: &Context,
        manifest: Manifest,
        named_job: Option<&str>,
        wanted: &SnapshotChoice,
    ) -> Result<Target> {
        let Some(job) = Target::job_with_siblings(&manifest, named_job).filter(|_| self.repository.is_none()) else {
            return self.choose_for_reading(context, manifest, named_job);
        };
        let open = |spec: &RepositorySpec| {
            let mut target = Target::of(&manifest, spec, named_job);
            ask_for_passphrase(context, &mut target).map_err(|error| WorkError::failed(error.message()))?;
            target.repository(context.stop())
        };
        let cheapest = cheapest::choose(&manifest, job, wanted, open, &context.monitor())?;
        Ok(Target::of(&manifest, cheapest.spec, named_job).opened_as(cheapest.repository))
    }

    pub(super) fn load_for_reading(&self, context: &Context) -> Result<Manifest> {
        let can_ask = context.console.is_interactive();
        let omitted = if can_ask { OmittedPassphrase::Allow } else { OmittedPassphrase::Refuse };
        Ok(Manifest::load_with(&self.plan, omitted)?)
    }

    fn choose_for_reading(&self, context: &Context, manifest: Manifest, job: Option<&str>) -> Result<Target> {
        let mut target = Target::choose(manifest, job, self.repository.as_deref())?;
        ask_for_passphrase(context, &mut target)?;
        Ok(target)
    }
}

fn ask_for_passphrase(context: &Context, target: &mut Target) -> Result<()> {
    let Some(repository) = target.lacks_passphrase() else { return Ok(()) };
    let question = format!("Passphrase or recovery key of repository {}:", printable(repository));
    let passphrase = context.console.ask_secret(&question)?.ok_or(anyhow!("no passphrase was given"))?;
    target.set_passphrase(passphrase);
    Ok(())
}
