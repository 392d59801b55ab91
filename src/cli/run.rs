//! The commands `run` and `watch`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde_json::json;

use super::context::Context;
use super::error::{CommandError, Result};
use super::exit::Exit;
use super::validate;
use super::wording::{export_key_advice, relative_time};
use crate::journal::Run;
use crate::manifest::Manifest;
use crate::platform::signals;
use crate::repository::state::key_awaits_export;
use crate::runner::watch::Watcher;
use crate::runner::{Allowances, Plan, Request};

#[derive(clap::Args)]
pub(super) struct JobArguments {
    /// The manifest
    #[arg(value_hint = clap::ValueHint::FilePath)]
    pub(super) plan: PathBuf,
    /// Only this job; may be repeated
    #[arg(long = "job", value_name = "NAME")]
    pub(super) names: Vec<String>,
}

#[derive(clap::Args)]
pub(super) struct Arguments {
    #[command(flatten)]
    jobs: JobArguments,
    /// Only the jobs whose schedule is due
    #[arg(long)]
    due: bool,
    /// Print the plan with files, bytes and cost, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Accept a source that is empty, has lost a mount, or has lost many files
    #[arg(long)]
    allow_shrink: bool,
    /// Accept a source on another host or at another path than last time
    #[arg(long)]
    allow_moved_source: bool,
    /// Create or accept a repository where another was expected
    #[arg(long)]
    allow_new_repository: bool,
}

pub(super) fn run(context: &Context, arguments: Arguments) -> Result<Exit> {
    let path = &arguments.jobs.plan;
    let manifest = Manifest::load(path)?;
    if manifest.jobs.is_empty() {
        let message = format!("{} has no [job.NAME] table, so there is nothing to run", path.display());
        return Err(CommandError::Usage(message));
    }
    let allow = Allowances {
        shrink: arguments.allow_shrink,
        moved_source: arguments.allow_moved_source,
        new_repository: arguments.allow_new_repository,
    };
    let dry_run = arguments.dry_run;
    let request = Request { jobs: arguments.jobs.names, only_due: arguments.due, dry_run, allow };
    let now = context.clock.now();
    let plan = Plan::new(&manifest, &request, now)?;
    for job in &plan.not_due {
        match job.next_run {
            Some(next) => context.console.say(format!("{}: not due until {}", job.job, relative_time(next, now))),
            None => context.console.say(format!("{}: has no schedule", job.job)),
        }
    }

    let runs = if dry_run {
        print_outline(context, &plan)?;
        context.runner().execute(&plan)
    } else {
        let runs = context.runner().execute(&plan);
        remind_of_keys(context, &manifest, path, &runs);
        runs
    };
    let mut exit = runs.iter().map(|run| Exit::from(run.outcome)).max().unwrap_or(Exit::Done);
    if runs.len() < plan.job_runs.len() {
        // A stop kept some jobs from starting.
        exit = exit.max(Exit::TryLater);
    }
    let document = json!({ "exit_code": exit, "dry_run": dry_run, "jobs": runs, "not_due": plan.not_due });
    context.output.document(&document, "")?;
    Ok(exit)
}

/// Says what a dry run is about to try.
fn print_outline(context: &Context, plan: &Plan<'_>) -> Result<()> {
    context.console.say("Dry run: nothing will be changed, and no hook will run.");
    for job_run in &plan.job_runs {
        context.output.text(&format!("{}\n\n", validate::outline(job_run.job)))?;
    }
    Ok(())
}

pub(super) fn watch(context: &Context, arguments: &JobArguments) -> Result<Exit> {
    let reload = signals::hangup_flag()?;
    let watcher = Watcher {
        runner: &context.runner(),
        manifest_path: &arguments.plan,
        job_names: &arguments.names,
        reload: &reload,
        run_ended: &|manifest, run| report_unattended_run(context, manifest, &arguments.plan, run),
        manifest_loaded: &|_| {},
        remote_control: None,
    };
    watcher.run()?;
    Ok(Exit::Done)
}

pub(super) fn report_unattended_run(context: &Context, manifest: &Manifest, path: &Path, run: &Run) {
    remind_of_keys(context, manifest, path, std::slice::from_ref(run));
    // A watcher goes on archiving even if its output cannot be written.
    let _ = context.output.json_line(run);
}

/// Advises the user to export the recovery key of each repository that these runs created.
fn remind_of_keys(context: &Context, manifest: &Manifest, path: &Path, runs: &[Run]) {
    let mut repositories = BTreeSet::new();
    for run in runs {
        let Ok(job) = manifest.job(&run.job) else { continue };
        for step in &run.steps {
            // A sibling has the key of the repository beside which it was created.
            if let Some(report) = step.report.live_archive()
                && report.created_repository
                && !report.took_key_of_sibling
                && key_awaits_export(&manifest.state_dir, &report.repository_id)
            {
                repositories.insert(step.repository.as_ref().unwrap_or(&job.repositories[0].name));
            }
        }
    }
    for name in repositories {
        context.console.say_lines(&export_key_advice(path, name));
    }
}
