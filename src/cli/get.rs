//! The `get` command.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use super::context::Context;
use super::error::{CommandError, Result};
use super::exit::Exit;
use super::restore::{self, RetrievalArguments};
use super::snapshot_choice::SnapshotArguments;
use super::target::TargetArguments;
use crate::manifest::FromText;
use crate::runner::get;

#[derive(clap::Args)]
pub(super) struct Arguments {
    #[command(flatten)]
    target: TargetArguments,
    /// Files, folders or pointers, as they are on disk
    #[arg(value_name = "PATH", required = true, value_hint = clap::ValueHint::AnyPath)]
    paths: Vec<PathBuf>,
    /// How long the files stay before `remove-local` takes them again
    #[arg(long, value_name = "DURATION", default_value = get::DEFAULT_KEEP, value_parser = Duration::from_text)]
    keep: Duration,
    #[command(flatten)]
    snapshot: SnapshotArguments,
    /// Replace files that differ from the snapshot
    #[arg(long)]
    overwrite: bool,
    #[command(flatten)]
    retrieval: RetrievalArguments,
}

pub(super) fn run(context: &Context, arguments: &Arguments) -> Result<Exit> {
    let manifest = arguments.target.load_for_reading(context)?;
    let on_disk = arguments.paths.iter().map(std::path::absolute).collect::<io::Result<Vec<_>>>()?;
    let jobs = manifest.select_jobs(arguments.target.job.as_slice())?;
    let places = get::find_job(&jobs, &on_disk).map_err(CommandError::usage)?;

    let snapshot = arguments.snapshot.resolve(context.clock)?;
    let retrieval = &arguments.retrieval;
    let mut options = get::options(places.job, snapshot, places.paths, arguments.keep);
    options.overwrite = arguments.overwrite;
    options.dry_run = retrieval.dry_run;
    options.priority = retrieval.priority;
    options.wait = retrieval.wait;

    let target = arguments.target.choose_cheapest(context, manifest, options.job.as_deref(), &options.snapshot)?;
    let repository = target.repository(context.stop())?;
    let monitor = context.monitor();
    let report = retrieval.restore(context, &repository, &options, &monitor)?;
    restore::conclude(context, &report, &monitor)
}
