//! Turns a job's keys into a step's options, and the step's report into a record.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Instant;

use serde::Serialize;
use serde_json::Value;

use super::{Audience, Task};
use crate::journal::{Outcome, Run, StepRecord};
use crate::manifest::Step;
use crate::monitor::{Monitor, printable};
use crate::repository;
use crate::steps::{archive, check, cleanup, repair};

/// What a step of a job reports.
#[derive(Clone, Debug, Serialize)]
#[serde(untagged)]
pub enum StepReport {
    Archive(archive::Report),
    Cleanup(cleanup::Report),
    Repair(repair::Report),
    Check(check::Report),
    /// A dry run did not take the step.
    WouldRun,
}

/// Hands over a watcher's changes. It is asked as the archive step starts, so that they include a hook's writes.
pub(super) type ChangedPaths<'a> = &'a dyn Fn() -> Option<BTreeSet<PathBuf>>;

pub(super) fn take(
    step: Step,
    task: &Task<'_>,
    so_far: &Run,
    repository: &repository::Repository,
    changed: ChangedPaths<'_>,
    monitor: &Monitor,
    audience: &dyn Audience,
) -> StepRecord {
    let started = Instant::now();
    let result = match step {
        Step::Archive => archive::run(repository, &archive_options(task, changed()), monitor).map(StepReport::Archive),
        Step::Cleanup if !(task.dry_run && so_far.created_repository()) => {
            let keep = task.job.keep.iter().map(|keep| (task.job.name.clone(), *keep)).collect();
            cleanup::run(repository, &cleanup::Options { keep, dry_run: task.dry_run }, monitor)
                .map(StepReport::Cleanup)
        }
        Step::Repair if !task.dry_run => {
            repair::run(repository, &repair::Options { drop_lost: false }, monitor).map(StepReport::Repair)
        }
        Step::Check if !task.dry_run => {
            check::run(repository, &check::Options { read_data: None }, monitor).map(StepReport::Check)
        }
        Step::Cleanup | Step::Repair | Step::Check => Ok(StepReport::WouldRun),
    };
    let result = result
        .map_err(anyhow::Error::from)
        .and_then(|report| Ok((audience.describe(&report), serde_json::to_value(report)?)));
    let problems = monitor.problems();
    let error = result.as_ref().err();
    StepRecord {
        step: step.to_string(),
        outcome: error.map_or(Outcome::Done, Outcome::of_error).max(Outcome::of_problems(&problems)),
        seconds: started.elapsed().as_secs_f64(),
        error: error.map(|error| printable(format!("{error:#}"))),
        summary: result.as_ref().ok().map(|(summary, _)| summary.clone()),
        report: result.map_or(Value::Null, |(_, report)| report),
        counts: monitor.counts().into_iter().map(|(name, count)| (name.into(), count)).collect(),
        problems,
    }
}

fn archive_options(task: &Task<'_>, watched_changes: Option<BTreeSet<PathBuf>>) -> archive::Options {
    let Task { manifest, job, allow, dry_run, .. } = *task;
    archive::Options {
        job: job.name.clone(),
        host: manifest.host.clone(),
        source: job.source.clone(),
        excludes: job.excludes.clone(),
        leave_out: manifest.leave_out(job),
        own_files: manifest.own_files(),
        fast_hash: job.fast_hash,
        rehash_after: job.rehash_after,
        on_disk: job.on_disk,
        max_shrink: job.max_shrink,
        watched_changes,
        allow_shrink: allow.shrink,
        allow_moved_source: allow.moved_source,
        allow_new_repository: allow.new_repository,
        dry_run,
    }
}
