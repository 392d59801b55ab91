//! `history`: past runs, from the journal.

use std::path::PathBuf;

use anyhow::Result;
use serde_json::json;

use super::context::Context;
use super::exit::Exit;
use super::text::Text;
use super::wording::{local_time, size, span};
use crate::journal::Run;
use crate::manifest::Manifest;
use crate::runner::journal_of;

#[derive(clap::Args)]
pub struct Arguments {
    /// The manifest
    #[arg(value_hint = clap::ValueHint::FilePath)]
    plan: PathBuf,
    /// Only this job
    #[arg(long, value_name = "NAME")]
    job: Option<String>,
    /// How many runs to show, newest first
    #[arg(long, value_name = "COUNT", default_value_t = 20)]
    limit: u32,
}

pub fn run(context: &Context, arguments: &Arguments) -> Result<Exit> {
    let manifest = Manifest::load(&arguments.plan)?;
    let runs = journal_of(&manifest).runs(arguments.job.as_deref(), arguments.limit)?;
    // A job that has left the manifest still has its history.
    if let (Some(name), true) = (&arguments.job, runs.is_empty()) {
        manifest.job(name)?;
    }
    let text = if runs.is_empty() { "No runs yet.".into() } else { table(&runs, context.verbose) };
    context.output.document(&json!({ "runs": runs }), text)?;
    Ok(Exit::Done)
}

fn table(runs: &[Run], with_steps: bool) -> String {
    let width = runs.iter().map(|run| run.job.chars().count()).fold(3, usize::max);
    let row = |[started, job, outcome, took, files, stored]: [&str; 6]| {
        format!("{started:16}  {job:width$}  {outcome:11}  {took:>7}  {files:>8}  {stored:>10}").trim_end().to_owned()
    };
    let mut lines = vec![row(["STARTED", "JOB", "RESULT", "TOOK", "FILES", "ADDED"])];
    for run in runs {
        lines.push(row([
            &local_time(run.started),
            &run.job,
            &run.outcome.to_string(),
            &run.seconds().map(span).unwrap_or_default(),
            &run.archived_count("files").map(|files| files.to_string()).unwrap_or_default(),
            &run.archived_count("stored_bytes").map(size).unwrap_or_default(),
        ]));
        lines.extend(run.message.iter().map(|message| format!("  {message}")));
        lines.extend(run.progress.iter().map(|progress| format!("  {}", progress.text())));
        for step in run.steps.iter().filter(|_| with_steps) {
            lines.push(format!("  {}: {} in {}", step.step, step.outcome, span(step.seconds)));
            lines.extend(step.summary.iter().flat_map(|summary| summary.lines()).map(|line| format!("    {line}")));
            lines.extend(step.problems.listed.iter().map(|each| format!("    {}: {}", each.path, each.message)));
            let unlisted = step.problems.count.saturating_sub(step.problems.listed.len() as u64);
            lines.extend((unlisted > 0).then(|| format!("    and {unlisted} more")));
        }
    }
    lines.join("\n")
}
