//! `status`: an alarm for archives that have stopped.

use std::collections::BTreeSet;

use anyhow::Result;
use jiff::Timestamp;
use serde_json::json;

use super::context::Context;
use super::exit::Exit;
use super::run::Jobs;
use super::text::Text;
use super::wording::{export_key_advice, when};
use crate::manifest::Manifest;
use crate::runner::status::{Health, JobStatus};

pub fn run(context: &Context, arguments: &Jobs) -> Result<Exit> {
    let manifest = Manifest::load(&arguments.plan)?;
    let now = context.clock.now();
    let jobs = manifest.select_jobs(&arguments.names)?.into_iter().map(|job| JobStatus::of(&manifest, job, now));
    let jobs = jobs.collect::<Result<Vec<_>>>()?;
    let exit = jobs.iter().map(|job| exit_for(job.health)).fold(Exit::Done, Exit::max);

    let mut paragraphs: Vec<_> = jobs.iter().map(|job| describe(job, now)).collect();
    let unexported: BTreeSet<_> = jobs.iter().filter(|job| job.key_awaits_export).map(|job| &job.repository).collect();
    paragraphs.extend(unexported.into_iter().map(|repository| export_key_advice(&arguments.plan, repository)));
    if jobs.is_empty() {
        paragraphs.push("The manifest has no job.".into());
    }
    context.output.document(&json!({ "exit_code": exit, "jobs": jobs }), paragraphs.join("\n\n"))?;
    Ok(exit)
}

fn exit_for(health: Health) -> Exit {
    match health {
        Health::Ok | Health::New => Exit::Done,
        Health::Incomplete => Exit::Incomplete,
        Health::Overdue | Health::Failing => Exit::Failed,
    }
}

fn describe(status: &JobStatus, now: Timestamp) -> String {
    let running = status.running.as_ref().map(|run| format!("since {}", when(run.started, now)));
    let progress = status.running.as_ref().and_then(|run| run.progress.as_ref()).map(Text::text);
    let last_run = status.last_run.as_ref().map(|run| format!("{}: {}", when(run.started, now), run.outcome));
    let next_run =
        status.next_run.map(|next| format!("{}{}", if next <= now { "due since " } else { "" }, when(next, now)));
    let rows = [
        ("because", status.reason.clone()),
        ("running", running),
        ("progress", progress),
        ("last run", last_run.or(Some("never".into()))),
        ("last success", Some(status.last_success.map_or("never".into(), |time| when(time, now)))),
        ("next run", next_run),
        ("watcher", status.watched.map(|alive| if alive { "running" } else { "not running" }.into())),
    ];
    let rows = rows.into_iter().filter_map(|(label, value)| Some(format!("\n  {label:14}{}", value?)));
    format!("{}: {}{}", status.job, status.health, rows.collect::<String>())
}
