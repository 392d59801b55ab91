//! The commands that check, mend and prune a repository.

use anyhow::{Result, ensure};

use super::context::Context;
use super::exit::Exit;
use super::target::TargetArguments;
use super::text::Text;
use crate::manifest::{FromText, Share};
use crate::steps::{check, cleanup, repair};

#[derive(clap::Args)]
pub struct CheckArguments {
    #[command(flatten)]
    target: TargetArguments,
    /// Also decode and hash the online chunks: all, or a share such as 5% that moves on with each run
    #[arg(long, value_name = "SHARE", num_args = 0..=1, require_equals = true, default_missing_value = "all", value_parser = share)]
    read_data: Option<f64>,
}

#[derive(clap::Args)]
pub struct RepairArguments {
    #[command(flatten)]
    target: TargetArguments,
    /// Forget content that is missing or that check found damaged, so that the next archive stores it again
    #[arg(long)]
    drop_lost: bool,
}

#[derive(clap::Args)]
pub struct CleanupArguments {
    #[command(flatten)]
    target: TargetArguments,
    /// Print the plan, and change nothing
    #[arg(long)]
    dry_run: bool,
}

#[derive(clap::Args)]
pub struct ForgetArguments {
    #[command(flatten)]
    target: TargetArguments,
    /// Enough of a snapshot's name to match no other, or `latest`
    id: String,
    /// Do not ask, even if the snapshot has a file's only copy
    #[arg(long)]
    yes: bool,
    /// Take the snapshot out of the trash
    #[arg(long)]
    undo: bool,
}

fn share(text: &str) -> Result<f64, &'static str> {
    let share = Share::from_text(if text.eq_ignore_ascii_case("all") { "100%" } else { text });
    share.ok().map(|share| share.0).filter(|share| *share > 0.0).ok_or("give `all`, or a share such as 5%")
}

pub fn check(context: &Context, arguments: &CheckArguments) -> Result<Exit> {
    let repository = arguments.target.resolve()?.options(context)?;
    context
        .report("check", |monitor| check::run(&repository, &check::Options { read_data: arguments.read_data }, monitor))
}

pub fn repair(context: &Context, arguments: &RepairArguments) -> Result<Exit> {
    let repository = arguments.target.resolve()?.options(context)?;
    context.report("repair", |monitor| {
        repair::run(&repository, &repair::Options { drop_lost: arguments.drop_lost }, monitor)
    })
}

pub fn cleanup(context: &Context, arguments: &CleanupArguments) -> Result<Exit> {
    let target = arguments.target.resolve()?;
    let jobs = target.jobs().filter(|job| arguments.target.job.as_ref().is_none_or(|name| *name == job.name));
    let keep = jobs.filter_map(|job| Some((job.name.clone(), job.keep?))).collect();
    let (repository, options) = (target.options(context)?, cleanup::Options { keep, dry_run: arguments.dry_run });
    context.report("cleanup", |monitor| cleanup::run(&repository, &options, monitor))
}

pub fn forget(context: &Context, arguments: &ForgetArguments) -> Result<Exit> {
    let target = arguments.target.resolve()?;
    let repository = target.options(context)?;
    let job = target.job_name.as_deref();
    if arguments.undo {
        return context.report("forget", |monitor| cleanup::undo(&repository, job, &arguments.id, monitor));
    }
    let refusal = std::cell::Cell::new(None);
    let consent = |stakes: &cleanup::Stakes| match consent_to_loss(context, stakes, arguments.yes) {
        Ok(()) => true,
        Err(reason) => {
            refusal.set(Some(reason));
            false
        }
    };
    let outcome =
        context.report("forget", |monitor| cleanup::forget(&repository, job, &arguments.id, &consent, monitor));
    outcome.map_err(|error| refusal.take().unwrap_or(error))
}

fn consent_to_loss(context: &Context, stakes: &cleanup::Stakes, yes: bool) -> Result<()> {
    let console = &context.console;
    for line in stakes.text().lines() {
        console.say(line);
    }
    if !yes {
        ensure!(
            console.is_interactive(),
            "nothing was forgotten; accept the loss with --yes, or run this on a terminal"
        );
        ensure!(console.confirm("Forget it, and lose that when the trash is emptied?")?, "nothing was forgotten");
    }
    Ok(())
}
