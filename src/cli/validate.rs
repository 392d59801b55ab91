//! `validate`: what a manifest would do, and when. It fetches no secret and touches no repository.

use std::path::PathBuf;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde_json::json;

use super::context::Context;
use super::error::Result;
use super::exit::Exit;
use super::wording::local_time;
use crate::manifest::{Job, Manifest};
use crate::steps::archive::OnDisk;

const RUNS_SHOWN: usize = 3;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// The manifest
    #[arg(value_hint = clap::ValueHint::FilePath)]
    plan: PathBuf,
}

pub(super) fn run(context: &Context, arguments: &Arguments) -> Result<Exit> {
    let manifest = Manifest::load(&arguments.plan)?;
    let now = context.clock.now();
    let mut text = format!("{} is valid.\nstate folder: {}\n", arguments.plan.display(), manifest.state_dir.display());
    let mut repositories = Vec::new();
    for repository in &manifest.repositories {
        let name = &repository.name;
        let place = repository.place.to_string();
        let encrypted = repository.passphrase.is_some();
        text += &format!("repository {name}: {place}, {}\n", if encrypted { "encrypted" } else { "NOT encrypted" });
        repositories.push(json!({ "name": name, "location": place, "encrypted": encrypted }));
    }
    let mut jobs = Vec::new();
    for job in &manifest.jobs {
        let next_runs = next_runs(job, now);
        text += &format!("\n{}\n{}", outline(job), timing(job, &next_runs));
        jobs.push(json!({
            "name": job.name,
            "source": job.sources.to_string(),
            "repository": job.repository_names(),
            "repositories": Vec::from_iter(job.repositories.iter().map(|repository| &repository.name)),
            "min_copies": job.min_copies,
            "steps": job.steps,
            "schedule": job.schedule.as_ref().map(ToString::to_string),
            "next_runs": next_runs,
            "watch": job.watch.is_some(),
        }));
    }
    let notices = manifest.notices();
    let state_dir = manifest.state_dir.to_string_lossy();
    let document = json!({ "state_dir": state_dir, "repositories": repositories, "jobs": jobs, "notices": notices });
    context.output.document(&document, &text)?;
    for notice in &notices {
        context.console.say(format!("note: {notice}"));
    }
    Ok(Exit::Done)
}

/// What a job does, in a few lines.
pub(super) fn outline(job: &Job) -> String {
    let steps: Vec<_> = job.steps.iter().map(ToString::to_string).collect();
    let on_disk = match job.on_disk {
        OnDisk::Files => "files".into(),
        OnDisk::FilesAndPointers => "files and pointers".into(),
        OnDisk::Pointers { remove_after } => {
            format!("pointers only; files are removed once left alone for {}", humantime::format_duration(remove_after))
        }
    };
    let mut copies = String::new();
    for repository in &job.repositories {
        copies += &format!("  repository  {}: {}\n", repository.name, repository.place);
    }
    if job.has_siblings() {
        copies += &format!("  min-copies  {}\n", job.min_copies);
    }
    format!(
        "job {}\n  source      {}\n{copies}  steps       {}\n  on disk     {on_disk}",
        job.name,
        job.sources,
        steps.join(", "),
    )
}

fn timing(job: &Job, next_runs: &[Timestamp]) -> String {
    let mut text = String::new();
    if let Some(schedule) = &job.schedule {
        let times: Vec<_> = next_runs.iter().copied().map(local_time).collect();
        text += &format!("  schedule    {schedule}\n  next runs   {}\n", times.join(", "));
    }
    if let Some(watch) = job.watch {
        let settle = humantime::format_duration(watch.settle);
        let interval = humantime::format_duration(watch.min_interval);
        text += &format!("  watch       after {settle} of quiet, at most every {interval}\n");
    }
    text
}

fn next_runs(job: &Job, now: Timestamp) -> Vec<Timestamp> {
    let mut times = Vec::new();
    let Some(schedule) = &job.schedule else { return times };
    let mut after = now;
    while times.len() < RUNS_SHOWN {
        let Some(next) = schedule.next_after(after, &TimeZone::system()) else { break };
        times.push(next);
        after = next;
    }
    times
}
