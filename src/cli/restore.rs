//! The `restore` command, and its question about the cost.

use std::path::PathBuf;

use anyhow::{bail, ensure};

use super::context::Context;
use super::decline_reason::DeclineReason;
use super::error::Result;
use super::exit::Exit;
use super::target::TargetArguments;
use super::text::Text;
use crate::cost::{Priority, euros};
use crate::runner::spending::{CostDecision, SpendingPolicy};
use crate::steps::restore::{self, ConsentAnswer, Quote};

#[derive(clap::Args)]
pub(super) struct Arguments {
    #[command(flatten)]
    target: TargetArguments,
    /// The folder to restore into. It is created if need be
    #[arg(long, value_name = "DIR", value_hint = clap::ValueHint::DirPath)]
    to: PathBuf,
    /// The start of a snapshot's name, or `latest`
    #[arg(long, value_name = "ID", default_value = "latest")]
    snapshot: String,
    /// Only this file or folder, relative to the source. May be repeated
    #[arg(long = "path", value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Replace files that differ from the snapshot
    #[arg(long)]
    overwrite: bool,
    /// Write no pointer files, even if the job does
    #[arg(long)]
    no_pointers: bool,
    /// Show what would be restored and what it would cost, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// How fast to rehydrate from the Archive tier: standard or high
    #[arg(long, default_value = "standard", value_parser = priority)]
    priority: Priority,
    /// Go ahead without asking if the estimate is at most this many euros, and stop if it is more
    #[arg(long, value_name = "EUR", value_parser = amount)]
    max_cost: Option<f64>,
    /// Stay until everything has been rehydrated and restored
    #[arg(long)]
    wait: bool,
}

fn priority(text: &str) -> Result<Priority, &'static str> {
    text.parse().map_err(|_| "the priorities are standard and high")
}

fn amount(text: &str) -> Result<f64, &'static str> {
    let number = text.to_uppercase().replace("EUR", "").replace('€', "");
    match number.trim().parse::<f64>() {
        Ok(amount) if amount.is_finite() && amount >= 0.0 => Ok(amount),
        _ => Err("give an amount in euros with a decimal point, such as 2.50"),
    }
}

pub(super) fn run(context: &Context, arguments: &Arguments) -> Result<Exit> {
    let target = arguments.target.resolve()?;
    let options = restore::Options {
        job: target.job_name(),
        snapshot: arguments.snapshot.clone(),
        paths: arguments.paths.clone(),
        target: arguments.to.clone(),
        overwrite: arguments.overwrite,
        write_pointers: !arguments.no_pointers && target.job().is_some_and(|job| job.writes_pointers()),
        dry_run: arguments.dry_run,
        priority: arguments.priority,
        wait: arguments.wait,
    };
    let repository = target.repository(context.stop())?;
    let policy = SpendingPolicy { max_cost: arguments.max_cost, dry_run: arguments.dry_run };
    let decline_reason = DeclineReason::default();
    let consent = |quote: &Quote| {
        let consent = consent_to_cost(context, policy, quote);
        if decline_reason.accepts(consent) { ConsentAnswer::Accepted } else { ConsentAnswer::Declined }
    };
    let monitor = context.monitor();
    let result = context.with_progress("restore", &monitor, || restore::run(&repository, &options, &consent, &monitor));
    let report = decline_reason.explain(result)?;
    context.output.report(&report)?;
    let exit = Exit::of_problems(&monitor);
    Ok(if report.is_pending() { exit.max(Exit::TryLater) } else { exit })
}

/// Shows the quote, and fails unless the policy or the user accepts it.
fn consent_to_cost(context: &Context, policy: SpendingPolicy, quote: &Quote) -> anyhow::Result<()> {
    let console = &context.console;
    if context.output.json {
        console.say_lines(&quote.text());
    } else {
        console.suspend(|| context.output.text(&quote.text()))?;
    }
    let total = euros(quote.total());
    let refused = if quote.spent > 0.0 { "nothing more was rehydrated" } else { "nothing was rehydrated or restored" };
    match policy.decide(quote) {
        CostDecision::Accepted => Ok(()),
        CostDecision::OverLimit { max_cost } => {
            bail!("the estimate of {total} is above --max-cost {max_cost}, so {refused}")
        }
        CostDecision::NeedsConsent => {
            ensure!(
                console.is_interactive(),
                "rehydrating and restoring costs about {total}; accept that with --max-cost, or run this on a terminal"
            );
            let agreed = console.confirm(&format!("Rehydrate and restore for about {total}?"))?;
            ensure!(agreed, refused);
            Ok(())
        }
    }
}
