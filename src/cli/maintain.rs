//! The commands that check, mend and prune a repository.

use anyhow::ensure;

use super::context::Context;
use super::decline_reason::DeclineReason;
use super::error::Result;
use super::exit::Exit;
use super::target::TargetArguments;
use super::text::Text;
use crate::manifest::{FromText, Share};
use crate::steps::{check, cleanup, repair, upgrade};

#[derive(clap::Args)]
pub(super) struct CheckArguments {
    #[command(flatten)]
    target: TargetArguments,
    /// Also decode and hash the online chunks: all, or a share such as 5% that moves on with each run
    #[arg(long, value_name = "SHARE", num_args = 0..=1, require_equals = true, default_missing_value = "all", value_parser = share)]
    read_data: Option<f64>,
}

#[derive(clap::Args)]
pub(super) struct RepairArguments {
    #[command(flatten)]
    target: TargetArguments,
    /// Forget content that is missing or that check found damaged, so that the next archive stores it again
    #[arg(long)]
    drop_lost: bool,
}

#[derive(clap::Args)]
pub(super) struct CleanupArguments {
    #[command(flatten)]
    target: TargetArguments,
    /// Print the plan, and change nothing
    #[arg(long)]
    dry_run: bool,
}

#[derive(clap::Args)]
pub(super) struct ForgetArguments {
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
    if text.eq_ignore_ascii_case("all") {
        return Ok(1.0);
    }
    match Share::from_text(text) {
        Ok(Share(share)) if share > 0.0 => Ok(share),
        _ => Err("give `all`, or a share such as 5%"),
    }
}

pub(super) fn check(context: &Context, arguments: &CheckArguments) -> Result<Exit> {
    let repository = arguments.target.resolve_for_reading(context)?.repository(context.stop())?;
    let options = check::Options { read_data: arguments.read_data };
    context.report("check", |monitor| check::run(&repository, &options, monitor))
}

pub(super) fn upgrade(context: &Context, arguments: &TargetArguments) -> Result<Exit> {
    let repository = arguments.resolve()?.repository(context.stop())?;
    context.report("upgrade", |monitor| upgrade::run(&repository, monitor))
}

pub(super) fn repair(context: &Context, arguments: &RepairArguments) -> Result<Exit> {
    let repository = arguments.target.resolve()?.repository(context.stop())?;
    let options = repair::Options { drop_lost: arguments.drop_lost };
    context.report("repair", |monitor| repair::run(&repository, &options, monitor))
}

pub(super) fn cleanup(context: &Context, arguments: &CleanupArguments) -> Result<Exit> {
    let target = arguments.target.resolve()?;
    let repository = target.repository(context.stop())?;
    let options = cleanup::Options { keep: target.retention(), dry_run: arguments.dry_run };
    context.report("cleanup", |monitor| cleanup::run(&repository, &options, monitor))
}

pub(super) fn forget(context: &Context, arguments: &ForgetArguments) -> Result<Exit> {
    let target = arguments.target.resolve()?;
    let repository = target.repository(context.stop())?;
    let job = target.job_name();
    let job = job.as_deref();
    if arguments.undo {
        return context.report("forget", |monitor| cleanup::undo(&repository, job, &arguments.id, monitor));
    }
    let decline_reason = DeclineReason::default();
    let consent = |loss: &cleanup::FilesAtRisk| decline_reason.accepts(consent_to_loss(context, loss, arguments.yes));
    let monitor = context.monitor();
    let result = context
        .with_progress("forget", &monitor, || cleanup::forget(&repository, job, &arguments.id, &consent, &monitor));
    context.output.report(&decline_reason.explain(result)?)?;
    Ok(Exit::of_problems(&monitor))
}

fn consent_to_loss(context: &Context, loss: &cleanup::FilesAtRisk, yes: bool) -> anyhow::Result<()> {
    let console = &context.console;
    console.say_lines(&loss.text());
    if yes {
        return Ok(());
    }
    ensure!(console.is_interactive(), "nothing was forgotten; accept the loss with --yes, or run this on a terminal");
    let agreed = console.confirm("Forget it, and lose that when the trash is emptied?")?;
    ensure!(agreed, "nothing was forgotten");
    Ok(())
}
