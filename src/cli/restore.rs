//! The `restore` command, and its question about the cost.

use std::path::{Path, PathBuf};

use anyhow::{bail, ensure};

use super::amount::Amount;
use super::context::Context;
use super::decline_reason::DeclineReason;
use super::error::{CommandError, Result};
use super::exit::Exit;
use super::snapshot_choice::SnapshotArguments;
use super::target::TargetArguments;
use super::text::Text;
use crate::cost::Priority;
use crate::monitor::Monitor;
use crate::repository::{self, Repository};
use crate::runner::spending::{CostDecision, SpendingPolicy};
use crate::steps::restore::{self, Consent, ConsentAnswer, Quote, Report};

#[derive(clap::Args)]
pub(super) struct Arguments {
    #[command(flatten)]
    target: TargetArguments,
    /// The folder to restore into. It is created if need be
    #[arg(long, value_name = "DIR", value_hint = clap::ValueHint::DirPath)]
    to: PathBuf,
    #[command(flatten)]
    snapshot: SnapshotArguments,
    /// Only this file or folder, relative to the source, or else what it matches as a glob. May be repeated
    #[arg(long = "path", value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Leave out what this matches, as a job's `exclude` does. May be repeated
    #[arg(long = "exclude", value_name = "PATTERN", value_parser = exclude_pattern)]
    excludes: Vec<String>,
    /// Replace files that differ from the snapshot
    #[arg(long)]
    overwrite: bool,
    /// Write no pointer files, even if the job does
    #[arg(long)]
    no_pointers: bool,
    #[command(flatten)]
    retrieval: RetrievalArguments,
}

/// What `restore`, `get` and `copy` may spend, and how long they stay.
#[derive(clap::Args)]
pub(super) struct RetrievalArguments {
    /// Show what would be restored and what it would cost, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// How fast to rehydrate what is archived: bulk (only on S3), standard or high
    #[arg(long, default_value = "standard", value_parser = priority)]
    pub priority: Priority,
    /// Go ahead without asking if the estimate is at most this, in the repository's currency, and stop if it is more
    #[arg(long, value_name = "AMOUNT")]
    max_cost: Option<Amount>,
    /// Stay until everything has been rehydrated and restored
    #[arg(long)]
    pub wait: bool,
}

fn exclude_pattern(text: &str) -> Result<String, String> {
    restore::compile_excludes(&[text.to_owned()], &[])?;
    Ok(text.to_owned())
}

fn priority(text: &str) -> Result<Priority, &'static str> {
    text.parse().map_err(|_| "the priorities are bulk, standard and high")
}

pub(super) fn run(context: &Context, arguments: &Arguments) -> Result<Exit> {
    if arguments.to == Path::new("-") {
        return Err(CommandError::usage(
            "a restore writes into a folder; `arius-run cat PLAN PATH` writes a file to stdout, \
             and `arius-run cat PLAN PATH --tar` a folder",
        ));
    }
    let snapshot = arguments.snapshot.resolve(context.clock)?;
    let target = arguments.target.resolve_cheapest(context, &snapshot)?;
    let retrieval = &arguments.retrieval;
    let options = restore::Options {
        job: target.job_name(),
        snapshot,
        paths: arguments.paths.clone(),
        excludes: arguments.excludes.clone(),
        target: restore::Target::Folder(arguments.to.clone()),
        overwrite: arguments.overwrite,
        overwrite_agreed_at: None,
        write_pointers: !arguments.no_pointers && target.job().is_some_and(|job| job.writes_pointers()),
        dry_run: retrieval.dry_run,
        priority: retrieval.priority,
        wait: retrieval.wait,
    };
    let repository = target.repository(context.stop())?;
    let monitor = context.monitor();
    let report = retrieval.restore(context, &repository, &options, &monitor)?;
    conclude(context, &report, &monitor)
}

impl RetrievalArguments {
    /// Runs the step under the progress display, and asks for consent where it needs that.
    pub(super) fn restore(
        &self,
        context: &Context,
        repository: &Repository,
        options: &restore::Options,
        monitor: &Monitor,
    ) -> Result<Report> {
        self.with_consent(context, "restore", monitor, |consent| restore::run(repository, options, consent, monitor))
    }

    /// `verb` says what the work does with the chunks that it reads.
    pub(super) fn with_consent<T>(
        &self,
        context: &Context,
        verb: &str,
        monitor: &Monitor,
        work: impl FnOnce(Consent<'_>) -> repository::Result<T>,
    ) -> Result<T> {
        let policy = SpendingPolicy { max_cost: self.max_cost.map(|amount| amount.value), dry_run: self.dry_run };
        let decline_reason = DeclineReason::default();
        let consent = |quote: &Quote| {
            let is_comparable = self.max_cost.map_or(Ok(()), |amount| amount.require_currency(quote.currency));
            let consent = is_comparable.and_then(|()| consent_to_cost(context, policy, quote, verb));
            if decline_reason.accepts(consent) { ConsentAnswer::Accepted } else { ConsentAnswer::Declined }
        };
        let result = context.with_progress(verb, monitor, || work(&consent));
        decline_reason.explain(result)
    }
}

pub(super) fn conclude(context: &Context, report: &Report, monitor: &Monitor) -> Result<Exit> {
    context.output.report(report)?;
    let exit = Exit::of_problems(monitor);
    Ok(if report.is_pending() { exit.max(Exit::TryLater) } else { exit })
}

/// Shows the quote, and fails unless the policy or the user accepts it.
fn consent_to_cost(context: &Context, policy: SpendingPolicy, quote: &Quote, verb: &str) -> anyhow::Result<()> {
    let console = &context.console;
    if context.output.json {
        console.say_lines(&quote.text());
    } else {
        console.suspend(|| context.output.text(&quote.text()))?;
    }
    let total = quote.currency.format(quote.total());
    let refused = if quote.spent > 0.0 { "nothing more was rehydrated" } else { "nothing was rehydrated or read" };
    match policy.decide(quote) {
        CostDecision::Accepted => Ok(()),
        CostDecision::OverLimit { max_cost } => {
            bail!("the estimate of {total} is above --max-cost {max_cost}, so {refused}")
        }
        CostDecision::NeedsConsent => {
            ensure!(
                console.is_interactive(),
                "rehydrating and reading this costs about {total}; accept that with --max-cost, or run this on a terminal"
            );
            let agreed = console.confirm(&format!("Rehydrate and {verb} for about {total}?"))?;
            ensure!(agreed, refused);
            Ok(())
        }
    }
}
