//! `run` and `watch`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use serde_json::json;

use super::context::Context;
use super::exit::{Exit, Usage};
use super::wording::{export_key_advice, when};
use super::{signals, validate};
use crate::journal::Run;
use crate::manifest::Manifest;
use crate::repository;
use crate::runner::{Allowances, Plan, Request, watch};

#[derive(clap::Args)]
pub struct Jobs {
    /// The manifest
    #[arg(value_hint = clap::ValueHint::FilePath)]
    pub plan: PathBuf,
    /// Only this job; may be repeated
    #[arg(long = "job", value_name = "NAME")]
    pub names: Vec<String>,
}

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    jobs: Jobs,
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

pub fn run(context: &Context, arguments: Arguments) -> Result<Exit> {
    let Arguments { jobs: Jobs { plan: path, names }, due, dry_run, .. } = arguments;
    let manifest = Manifest::load(&path)?;
    if manifest.jobs.is_empty() {
        bail!(Usage(format!("{} has no [job.NAME] table, so there is nothing to run", path.display())));
    }
    let allow = Allowances {
        shrink: arguments.allow_shrink,
        moved_source: arguments.allow_moved_source,
        new_repository: arguments.allow_new_repository,
    };
    let now = context.clock.now();
    let plan = Plan::new(&manifest, &Request { jobs: names, only_due: due, dry_run, allow }, now)?;
    for waiting in &plan.waiting {
        let reason =
            waiting.next_run.map_or("has no schedule".into(), |next| format!("not due until {}", when(next, now)));
        context.console.say(format!("{}: {reason}", waiting.job));
    }
    if dry_run {
        context.console.say("Dry run: nothing will be changed, and no hook will run.");
        plan.tasks.iter().try_for_each(|task| context.output.text(validate::outline(task.job) + "\n\n"))?;
    }

    let runs = context.runner().execute(&plan);
    let unstarted = if runs.len() < plan.tasks.len() { Exit::TryLater } else { Exit::Done };
    let exit = runs.iter().map(|run| run.outcome.into()).fold(unstarted, Exit::max);
    if !dry_run {
        remind_of_keys(context, &manifest, &path, &runs);
    }
    let document = json!({ "exit_code": exit, "dry_run": dry_run, "jobs": runs, "not_due": plan.waiting });
    context.output.document(&document, "")?;
    Ok(exit)
}

pub fn watch(context: &Context, jobs: &Jobs) -> Result<Exit> {
    let reload = signals::hangup_flag()?;
    let ended = |manifest: &Manifest, run: &Run| {
        remind_of_keys(context, manifest, &jobs.plan, std::slice::from_ref(run));
        // A watcher outlives its log.
        let _ = context.output.json_line(run).and_then(|()| context.output.flush());
    };
    watch::watch(&context.runner(), &jobs.plan, &jobs.names, &reload, &ended)?;
    Ok(Exit::Done)
}

fn remind_of_keys(context: &Context, manifest: &Manifest, path: &Path, runs: &[Run]) {
    let made_a_key = |run: &&Run| {
        run.created_repository()
            && run.repository_id().is_some_and(|id| repository::state::key_awaits_export(&manifest.state_dir, id))
    };
    let jobs = runs.iter().filter(made_a_key).filter_map(|run| manifest.job(&run.job).ok());
    for name in jobs.map(|job| &job.repository.name).collect::<BTreeSet<_>>() {
        export_key_advice(path, name).lines().for_each(|line| context.console.say(line));
    }
}
