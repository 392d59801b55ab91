//! The commands that look into a repository.

use std::ops::ControlFlow;
use std::path::PathBuf;

use anyhow::Result;
use serde::Serialize;

use super::context::Context;
use super::exit::{Exit, Usage};
use super::target::TargetArguments;
use super::text::Text;
use crate::monitor::Monitor;
use crate::steps::browse::{self, Emit};

pub const LIST_LEGEND: &str = "\
The first column says where an entry is:
  P  the source has a pointer for it
  L  the source has it
  R  the repository has it (? where damage hides that)
The second says whether a file can be read now, or needs rehydration.
A path that could not be read is marked as carried over, or as left out.";

#[derive(clap::Args)]
pub struct ListArguments {
    #[command(flatten)]
    target: TargetArguments,
    /// Only this file or folder, relative to the source
    path: Option<PathBuf>,
    /// The start of a snapshot's name, or `latest`
    #[arg(long, value_name = "ID", default_value = "latest")]
    snapshot: String,
    /// Go down only this many levels
    #[arg(long, value_name = "LEVELS")]
    depth: Option<std::num::NonZeroUsize>,
}

#[derive(clap::Args)]
pub struct DiffArguments {
    #[command(flatten)]
    target: TargetArguments,
    /// The older snapshot [default: the one before the latest]
    from: Option<String>,
    /// The newer snapshot
    #[arg(default_value = "latest")]
    to: String,
}

#[derive(clap::Args)]
pub struct FindArguments {
    #[command(flatten)]
    target: TargetArguments,
    /// Matched against file names, or with a slash against whole paths: '*.jpg', '2019/**/IMG_*'
    glob: String,
    /// Match upper and lower case alike
    #[arg(short, long)]
    ignore_case: bool,
}

pub fn snapshots(context: &Context, arguments: &TargetArguments) -> Result<Exit> {
    let repository = arguments.resolve()?.options(context)?;
    context.report("snapshots", |monitor| browse::snapshots::run(&repository, arguments.job.as_deref(), monitor))
}

pub fn stats(context: &Context, arguments: &TargetArguments) -> Result<Exit> {
    let repository = arguments.resolve()?.options(context)?;
    context.report("stats", |monitor| browse::stats::run(&repository, arguments.job.as_deref(), monitor))
}

pub fn list(context: &Context, arguments: ListArguments) -> Result<Exit> {
    let target = arguments.target.resolve()?;
    let options = browse::list::Options {
        job: target.job_name.clone(),
        snapshot: arguments.snapshot,
        path: arguments.path,
        depth: arguments.depth.map(Into::into),
        source: target.job().map(|job| job.source.clone()),
    };
    let repository = target.options(context)?;
    stream(context, |monitor, emit| browse::list::run(&repository, &options, monitor, emit))
}

pub fn diff(context: &Context, arguments: DiffArguments) -> Result<Exit> {
    let target = arguments.target.resolve()?;
    let options = browse::diff::Options { job: target.job_name.clone(), from: arguments.from, to: arguments.to };
    let repository = target.options(context)?;
    stream(context, |monitor, emit| browse::diff::run(&repository, &options, monitor, emit))
}

pub fn find(context: &Context, arguments: &FindArguments) -> Result<Exit> {
    let pattern =
        browse::find::Pattern::new(&arguments.glob, arguments.ignore_case).map_err(|error| Usage(error.to_string()))?;
    let (repository, job) = (arguments.target.resolve()?.options(context)?, arguments.target.job.as_deref());
    let mut found = false;
    let exit = stream(context, |monitor, emit| {
        browse::find::run(&repository, job, &pattern, monitor, &mut |row| {
            found = true;
            emit(row)
        })
    })?;
    // After damage, nobody can say that there is no such file.
    if !found && exit == Exit::Done {
        context
            .console
            .say(format!("no file matches `{}`; a glob must match the whole name, as '*.jpg' does", arguments.glob));
    }
    Ok(exit)
}

fn stream<T: Serialize + Text>(
    context: &Context,
    work: impl FnOnce(&Monitor, Emit<'_, T>) -> crate::repository::Result<()>,
) -> Result<Exit> {
    let monitor = context.monitor();
    let mut written = Ok(());
    work(&monitor, &mut |row| {
        written = context.output.item(&row);
        if written.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    })?;
    written?;
    Ok(Exit::of(&monitor))
}
