//! `status`: an alarm for archives that have stopped.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde_json::json;

use super::context::Context;
use super::error::Result;
use super::exit::Exit;
use super::run::JobArguments;
use super::text::Text;
use super::wording::{counted, export_key_advice, relative_time};
use crate::manifest::Manifest;
use crate::runner::copy_status::CopyStatus;
use crate::runner::status::{Health, JobStatus};

pub(super) fn run(context: &Context, arguments: &JobArguments) -> Result<Exit> {
    let manifest = Manifest::load(&arguments.plan)?;
    let now = context.clock.now();
    let mut jobs = Vec::new();
    for job in manifest.select_jobs(&arguments.names)? {
        jobs.push(JobStatus::of(&manifest, job, now)?);
    }
    let exit = jobs.iter().map(|job| exit_for(job.health)).fold(Exit::Done, Exit::max);

    let mut paragraphs: Vec<_> = jobs.iter().map(|job| describe(job, now)).collect();
    let unexported: BTreeSet<_> = jobs.iter().filter(|job| job.key_awaits_export).map(repository_with_key).collect();
    paragraphs.extend(unexported.into_iter().map(|repository| export_key_advice(&arguments.plan, repository)));
    if jobs.is_empty() {
        paragraphs.push("The manifest has no job.".into());
    }
    context.output.document(&json!({ "exit_code": exit, "jobs": jobs }), &paragraphs.join("\n\n"))?;
    Ok(exit)
}

fn repository_with_key(status: &JobStatus) -> &str {
    let newest = status.copies.iter().rev().max_by_key(|copy| copy.last_archived);
    newest.map_or(&status.repository, |copy| &copy.repository)
}

fn exit_for(health: Health) -> Exit {
    match health {
        Health::Ok | Health::New => Exit::Done,
        Health::Incomplete => Exit::Incomplete,
        Health::Overdue | Health::Failing => Exit::Failed,
    }
}

fn describe(status: &JobStatus, now: Timestamp) -> String {
    let mut lines = vec![format!("{}: {}", status.job, status.health)];
    if let Some(reason) = &status.reason {
        lines.push(row("because", reason));
    }
    if let Some(run) = &status.running {
        lines.push(row("running", &format!("since {}", relative_time(run.started, now))));
        if let Some(progress) = &run.progress {
            lines.push(row("progress", &progress.text()));
        }
    }
    let last_run = match &status.last_run {
        Some(run) => format!("{}: {}", relative_time(run.started, now), run.outcome),
        None => "never".to_owned(),
    };
    lines.push(row("last run", &last_run));
    let last_success = match status.last_success {
        Some(time) => relative_time(time, now),
        None => "never".to_owned(),
    };
    lines.push(row("last success", &last_success));
    if let Some(next) = status.next_run {
        let due = if next <= now { "due since " } else { "" };
        lines.push(row("next run", &format!("{due}{}", relative_time(next, now))));
    }
    if let Some(is_watched) = status.watched {
        lines.push(row("watcher", if is_watched { "running" } else { "not running" }));
    }
    for copy in &status.copies {
        lines.push(row("copy", &describe_copy(copy, now)));
    }
    if let Some(short) = status.files_short_of_copies {
        let files = if short == 0 { "no file".to_owned() } else { counted(short, "file") };
        lines.push(row("min-copies", &format!("{}; {files} with fewer", status.min_copies)));
    }
    lines.join("\n")
}

fn describe_copy(copy: &CopyStatus, now: Timestamp) -> String {
    let mut text = match copy.last_archived {
        Some(time) => format!("{}: {}", copy.repository, relative_time(time, now)),
        None => format!("{}: never archived to", copy.repository),
    };
    for (applies, remark) in [(copy.away, ", away"), (copy.stale, ", stale"), (copy.failure.is_some(), ", failing")] {
        if applies {
            text += remark;
        }
    }
    text
}

fn row(label: &str, value: &str) -> String {
    format!("  {label:14}{value}")
}
