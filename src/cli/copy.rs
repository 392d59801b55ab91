//! `copy`: gives one repository the snapshots of another.

use std::path::PathBuf;

use super::context::Context;
use super::error::{CommandError, Result};
use super::exit::Exit;
use super::restore::RetrievalArguments;
use super::snapshot_choice::optional_choice;
use super::wording::export_key_advice;
use crate::manifest::Manifest;
use crate::repository::state::key_awaits_export;
use crate::runner::copy_route::CopyRoute;
use crate::steps::copy::Options;

#[derive(clap::Args)]
#[command(
    mut_arg("dry_run", |flag| flag.help("Show what would be copied and what reading it would cost, and change nothing")),
    mut_arg("wait", |flag| flag.help("Stay until everything has been rehydrated and copied"))
)]
pub(super) struct Arguments {
    /// The manifest
    #[arg(value_hint = clap::ValueHint::FilePath)]
    plan: PathBuf,
    /// The repository to read
    #[arg(long, value_name = "NAME")]
    from: String,
    /// The repository to fill. If it does not exist, it is created with the key of the other
    #[arg(long, value_name = "NAME")]
    to: String,
    /// Only this job's snapshots. It need not be in the manifest
    #[arg(long, value_name = "NAME")]
    job: Option<String>,
    /// Only this snapshot: the start of its name, or `latest`
    #[arg(long, value_name = "ID")]
    snapshot: Option<String>,
    /// Only the last snapshot up to this local time
    #[arg(long, value_name = "TIME", conflicts_with = "snapshot")]
    at: Option<String>,
    /// Create or accept a repository where another was expected
    #[arg(long)]
    allow_new_repository: bool,
    #[command(flatten)]
    retrieval: RetrievalArguments,
}

pub(super) fn run(context: &Context, arguments: Arguments) -> Result<Exit> {
    let manifest = Manifest::load(&arguments.plan)?;
    let from = manifest.repository(&arguments.from)?;
    let to = manifest.repository(&arguments.to)?;
    if from.is_same_as(to) {
        return Err(CommandError::usage("--from and --to are the same repository"));
    }
    let retrieval = &arguments.retrieval;
    let options = Options {
        job: arguments.job,
        snapshot: optional_choice(arguments.snapshot, arguments.at.as_deref(), context.clock)?,
        priority: retrieval.priority,
        wait: retrieval.wait,
        allow_new_repository: arguments.allow_new_repository,
        dry_run: retrieval.dry_run,
    };
    let route = CopyRoute::open(&manifest, from, to, &options, context.stop())?;
    let monitor = context.monitor();
    let report = retrieval.with_consent(context, "copy", &monitor, |consent| route.copy(consent, &monitor))?;
    context.output.report(&report)?;
    if report.created_repository && report.rekeyed && key_awaits_export(&manifest.state_dir, &report.repository_id) {
        context.console.say_lines(&export_key_advice(&arguments.plan, &to.name));
    }

    let exit = Exit::of_problems(&monitor);
    Ok(if report.pending_chunks > 0 { exit.max(Exit::TryLater) } else { exit })
}
