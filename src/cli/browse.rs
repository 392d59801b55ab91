//! The commands that look into a repository.

use std::ops::ControlFlow;
use std::path::PathBuf;

use serde::Serialize;

use super::context::Context;
use super::error::{CommandError, Result};
use super::exit::Exit;
use super::snapshot_choice::{SnapshotArguments, optional_choice};
use super::target::TargetArguments;
use super::text::Text;
use crate::monitor::Monitor;
use crate::repository;
use crate::repository::snapshots::SnapshotChoice;
use crate::steps::browse::diff::Newer;
use crate::steps::browse::{self, Emit};

pub(super) const LIST_LEGEND: &str = "\
The first column says where an entry is:
  P  the source has a pointer for it
  L  the source has it
  R  the repository has it (? where damage hides that)
The second says whether a file can be read now, or needs rehydration.
A path that could not be read is marked as carried over, or as left out.";

#[derive(clap::Args)]
pub(super) struct ListArguments {
    #[command(flatten)]
    target: TargetArguments,
    /// Only this file or folder, relative to the source
    path: Option<PathBuf>,
    #[command(flatten)]
    snapshot: SnapshotArguments,
    /// Go down only this many levels
    #[arg(long, value_name = "LEVELS")]
    depth: Option<std::num::NonZeroUsize>,
}

#[derive(clap::Args)]
pub(super) struct DiffArguments {
    #[command(flatten)]
    target: TargetArguments,
    /// The older snapshot [default: the one before the latest, or with --source the latest]
    from: Option<String>,
    /// The newer snapshot
    #[arg(default_value = "latest")]
    to: String,
    /// Take the last snapshot up to this local time as the older one
    #[arg(long, value_name = "TIME", conflicts_with = "from")]
    at: Option<String>,
    /// Compare with the job's source as it is now
    #[arg(long, conflicts_with = "to")]
    source: bool,
}

#[derive(clap::Args)]
pub(super) struct FindArguments {
    #[command(flatten)]
    target: TargetArguments,
    /// Matched against file names, or with a slash against whole paths: '*.jpg', '2019/**/IMG_*'
    glob: String,
    /// Match upper and lower case alike
    #[arg(short, long)]
    ignore_case: bool,
}

pub(super) fn snapshots(context: &Context, arguments: &TargetArguments) -> Result<Exit> {
    let repository =
        arguments.resolve_cheapest(context, &SnapshotChoice::from("latest"))?.repository(context.stop())?;
    context.report("snapshots", |monitor| browse::snapshots::run(&repository, arguments.job.as_deref(), monitor))
}

pub(super) fn stats(context: &Context, arguments: &TargetArguments) -> Result<Exit> {
    let repository =
        arguments.resolve_cheapest(context, &SnapshotChoice::from("latest"))?.repository(context.stop())?;
    context.report("stats", |monitor| browse::stats::run(&repository, arguments.job.as_deref(), monitor))
}

pub(super) fn list(context: &Context, arguments: ListArguments) -> Result<Exit> {
    let snapshot = arguments.snapshot.resolve(context.clock)?;
    let target = arguments.target.resolve_cheapest(context, &snapshot)?;
    let options = browse::list::Options {
        job: target.job_name(),
        snapshot,
        path: arguments.path,
        depth: arguments.depth.map(Into::into),
        source: target.job().map(|job| job.sources.clone()),
    };
    let repository = target.repository(context.stop())?;
    stream(context, |monitor, emit| browse::list::run(&repository, &options, monitor, emit))
}

pub(super) fn diff(context: &Context, arguments: DiffArguments) -> Result<Exit> {
    let from = optional_choice(arguments.from, arguments.at.as_deref(), context.clock)?;
    // The older snapshot is the one that a sibling is likelier to lack.
    let wanted = from.clone().unwrap_or_else(|| SnapshotChoice::Id(arguments.to.clone()));
    let target = arguments.target.resolve_cheapest(context, &wanted)?;
    let to = if arguments.source {
        let no_job = CommandError::usage("--source needs a job of this manifest; pick one with --job");
        Newer::Source(Box::new(target.source_options().ok_or(no_job)?))
    } else {
        Newer::Snapshot(SnapshotChoice::Id(arguments.to))
    };
    let options = browse::diff::Options { job: target.job_name(), from, to };
    let repository = target.repository(context.stop())?;
    stream(context, |monitor, emit| browse::diff::run(&repository, &options, monitor, emit))
}

pub(super) fn find(context: &Context, arguments: &FindArguments) -> Result<Exit> {
    let pattern = browse::find::Pattern::new(&arguments.glob, arguments.ignore_case)
        .map_err(|error| CommandError::Usage(error.to_string()))?;
    let repository =
        arguments.target.resolve_cheapest(context, &SnapshotChoice::from("latest"))?.repository(context.stop())?;
    let job = arguments.target.job.as_deref();
    let mut found = false;
    let exit = stream(context, |monitor, emit| {
        browse::find::run(&repository, job, &pattern, monitor, &mut |row| {
            found = true;
            emit(row)
        })
    })?;
    // After damage, nobody can say that there is no such file.
    if !found && exit == Exit::Done {
        let glob = &arguments.glob;
        context.console.say(format!("no file matches `{glob}`; a glob must match the whole name, as '*.jpg' does"));
    }
    Ok(exit)
}

/// Prints each row as `work` finds it. If the reader leaves, as `head` does, the work ends quietly.
fn stream<T: Serialize + Text>(
    context: &Context,
    work: impl FnOnce(&Monitor, Emit<'_, T>) -> repository::Result<()>,
) -> Result<Exit> {
    let monitor = context.monitor();
    let mut printed = Ok(());
    let result = work(&monitor, &mut |row| {
        printed = context.output.item(&row);
        if printed.is_err() || context.output.is_closed() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    });
    printed?;
    if context.output.is_closed() {
        return Ok(Exit::Done);
    }
    result?;
    Ok(Exit::of_problems(&monitor))
}
