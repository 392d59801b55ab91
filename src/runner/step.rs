//! Calls one step of a job, with the options that the job's keys stand for.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::{JobRun, WorkError};
use crate::journal::{Run, StepReport, Trigger};
use crate::manifest::Step;
use crate::monitor::Monitor;
use crate::repository::Repository;
use crate::steps::{archive, check, cleanup, repair};

/// What a watcher knows of the changes in a job's source.
pub(super) trait ChangeTracker {
    /// Returns the changed paths. It is called as the archive step starts, so that they include a hook's writes.
    fn begin_archive(&mut self) -> BTreeSet<PathBuf>;
}

pub(super) fn take(
    step: Step,
    job_run: &JobRun<'_>,
    so_far: &Run,
    repository: &Repository,
    changes: Option<&mut (dyn ChangeTracker + '_)>,
    monitor: &Monitor,
) -> Result<StepReport, WorkError> {
    if job_run.dry_run && !can_dry_run(step, so_far) {
        return Ok(StepReport::WouldRun);
    }
    match step {
        Step::Archive => {
            let options = archive_options(job_run, changes);
            Ok(StepReport::Archive(archive::run(repository, &options, monitor)?))
        }
        Step::Cleanup => {
            let keep = job_run.job.keep.iter().map(|keep| (job_run.job.name.clone(), *keep)).collect();
            let options = cleanup::Options { keep, dry_run: job_run.dry_run };
            Ok(StepReport::Cleanup(cleanup::run(repository, &options, monitor)?))
        }
        Step::Repair => {
            let options = repair::Options { drop_lost: false };
            Ok(StepReport::Repair(repair::run(repository, &options, monitor)?))
        }
        Step::Check => {
            let options = check::Options { read_data: None };
            Ok(StepReport::Check(check::run(repository, &options, monitor)?))
        }
    }
}

fn can_dry_run(step: Step, so_far: &Run) -> bool {
    match step {
        Step::Archive => true,
        // A repository that the dry run has only pretended to create is not there to be cleaned.
        Step::Cleanup => {
            let mut archived = so_far.steps.iter().filter_map(|step| step.report.live_archive());
            !archived.any(|report| report.created_repository)
        }
        Step::Repair | Step::Check => false,
    }
}

pub(super) fn archive_options(
    job_run: &JobRun<'_>,
    changes: Option<&mut (dyn ChangeTracker + '_)>,
) -> archive::Options {
    let changed_paths = changes.map(ChangeTracker::begin_archive);
    let JobRun { manifest, job, trigger, allow, dry_run } = *job_run;
    archive::Options {
        job: job.name.clone(),
        host: manifest.host.clone(),
        sources: job.sources.clone(),
        excludes: job.excludes.clone(),
        own_folders: manifest.own_folders(job),
        own_files: manifest.own_files(),
        secret_variables: manifest.secret_variables(),
        fast_hash: job.fast_hash,
        rehash_after: job.rehash_after,
        on_disk: job.on_disk,
        max_shrink: job.max_shrink,
        // A scheduled run of a watched job is a full one, like any other scheduled run.
        watched_changes: if trigger == Trigger::Change { changed_paths } else { None },
        allow_shrink: allow.shrink,
        allow_moved_source: allow.moved_source,
        allow_new_repository: allow.new_repository,
        dry_run,
    }
}
