//! `history`: past runs, from the journal.

use std::path::PathBuf;

use serde_json::json;

use super::context::Context;
use super::error::Result;
use super::exit::Exit;
use super::text::Text;
use super::wording::{duration, local_time, size};
use crate::journal::{Run, StepRecord};
use crate::manifest::Manifest;
use crate::runner::journal_of;

#[derive(clap::Args)]
pub(super) struct Arguments {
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

pub(super) fn run(context: &Context, arguments: &Arguments) -> Result<Exit> {
    let manifest = Manifest::load(&arguments.plan)?;
    let runs = journal_of(&manifest).runs(arguments.job.as_deref(), arguments.limit)?;
    // A job that has left the manifest still has its history, so only a name with no runs can be a mistake.
    if let Some(name) = &arguments.job
        && runs.is_empty()
    {
        manifest.job(name)?;
    }
    let text = if runs.is_empty() { "No runs yet.".into() } else { table(&runs, context.verbose) };
    context.output.document(&json!({ "runs": runs }), &text)?;
    Ok(Exit::Done)
}

fn table(runs: &[Run], with_steps: bool) -> String {
    let job_width = runs.iter().map(|run| run.job.chars().count()).fold("JOB".len(), usize::max);
    let mut lines = vec![row(["STARTED", "JOB", "RESULT", "TOOK", "FILES", "ADDED"], job_width)];
    for run in runs {
        let started = local_time(run.started);
        let outcome = run.outcome.to_string();
        let took = run.seconds().map(duration).unwrap_or_default();
        let totals = run.archive_totals();
        let files = totals.as_ref().map(|totals| totals.files.to_string()).unwrap_or_default();
        let added = totals.map(|totals| size(totals.stored_bytes)).unwrap_or_default();
        lines.push(row([&started, &run.job, &outcome, &took, &files, &added], job_width));
        if let Some(message) = &run.message {
            lines.push(format!("  {message}"));
        }
        if let Some(progress) = &run.progress {
            lines.push(format!("  {}", progress.text()));
        }
        if with_steps {
            lines.extend(run.steps.iter().flat_map(step_lines));
        }
    }
    lines.join("\n")
}

fn row(cells: [&str; 6], job_width: usize) -> String {
    let [started, job, outcome, took, files, added] = cells;
    let line = format!("{started:16}  {job:job_width$}  {outcome:11}  {took:>7}  {files:>8}  {added:>10}");
    line.trim_end().to_owned()
}

fn step_lines(step: &StepRecord) -> Vec<String> {
    let mut lines = vec![format!("  {}: {} in {}", step.title(), step.outcome, duration(step.seconds))];
    if let Some(error) = &step.error
        && step.repository.is_some()
    {
        lines.push(format!("    {error}"));
    }
    for line in step.summary.as_deref().unwrap_or_default().lines() {
        lines.push(format!("    {line}"));
    }
    for problem in &step.problems.listed {
        lines.push(format!("    {}: {}", problem.path, problem.message));
    }
    let unlisted = step.problems.count.saturating_sub(step.problems.listed.len() as u64);
    if unlisted > 0 {
        lines.push(format!("    and {unlisted} more"));
    }
    lines
}
