//! The `restore` command, and the consent to its cost.

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};

use super::context::Context;
use super::exit::Exit;
use super::target::TargetArguments;
use super::text::Text;
use crate::cost::{Priority, euros};
use crate::steps::restore::{self, Quote};

#[derive(clap::Args)]
pub struct Arguments {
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
    let number = text.to_uppercase().replace("EUR", "").replace('€', "").trim().parse().ok();
    number
        .filter(|euros: &f64| euros.is_finite() && *euros >= 0.0)
        .ok_or("give an amount in euros with a decimal point, such as 2.50")
}

pub fn run(context: &Context, arguments: &Arguments) -> Result<Exit> {
    let target = arguments.target.resolve()?;
    let options = restore::Options {
        job: target.job_name.clone(),
        snapshot: arguments.snapshot.clone(),
        paths: arguments.paths.clone(),
        target: arguments.to.clone(),
        overwrite: arguments.overwrite,
        write_pointers: !arguments.no_pointers && target.job().is_some_and(|job| job.writes_pointers()),
        dry_run: arguments.dry_run,
        priority: arguments.priority,
        wait: arguments.wait,
    };
    let repository = target.options(context)?;
    let refusal = parking_lot::Mutex::new(None);
    let consent = |quote: &Quote| {
        let mut refusal = refusal.lock();
        *refusal = consent(context, arguments, quote).err();
        if refusal.is_some() { restore::Decision::Declined } else { restore::Decision::Accepted }
    };
    let outcome = context.with_progress("restore", |monitor| restore::run(&repository, &options, &consent, monitor));
    let (report, exit) = outcome.map_err(|error| refusal.lock().take().unwrap_or(error))?;
    context.output.report(&report)?;
    Ok(if report.is_pending() { exit.max(Exit::TryLater) } else { exit })
}

fn consent(context: &Context, arguments: &Arguments, quote: &Quote) -> Result<()> {
    if context.output.json {
        quote.text().lines().for_each(|line| context.console.say(line));
    } else {
        context.console.suspend(|| context.output.text(quote.text()))?;
    }
    let total = euros(quote.total());
    let refused = if quote.spent > 0.0 { "nothing more was rehydrated" } else { "nothing was rehydrated or restored" };
    match arguments.max_cost {
        Some(most) => {
            ensure!(quote.total() <= most, "the estimate of {total} is above --max-cost {most}, so {refused}")
        }
        None if arguments.dry_run || quote.archived.count == 0 => {}
        None if context.console.is_interactive() => {
            ensure!(context.console.confirm(&format!("Rehydrate and restore for about {total}?"))?, refused);
        }
        None => bail!(
            "rehydrating and restoring costs about {total}; accept that with --max-cost, or run this on a terminal"
        ),
    }
    Ok(())
}
