//! Finds out which of a job's repositories a run can use, and opens them.

use super::removable::{self, Disk, Disks};
use super::{JobRun, OpenRepositories, WorkError, siblings};
use crate::clock::Stop;
use crate::manifest::RepositorySpec;
use crate::repository::Repository;
use crate::steps::archive::siblings::{Presence, Sibling};

/// One repository at the start of a run. No request has been made to its store.
pub(super) struct Reached<'a> {
    pub(super) spec: &'a RepositorySpec,
    /// `None` if its secrets cannot be had.
    pub(super) sibling: Option<Sibling>,
    /// `None` if the run can take its steps there.
    pub(super) obstacle: Option<Obstacle>,
}

pub(super) enum Obstacle {
    Absent { reason: String },
    Error(WorkError),
}

/// In the order in which they are archived to.
pub(super) fn all<'a>(job_run: &JobRun<'a>, repositories: &mut OpenRepositories, stop: &Stop) -> Vec<Reached<'a>> {
    let specs = siblings::in_archive_order(job_run.job);
    specs.into_iter().map(|spec| reach(job_run, spec, repositories, stop)).collect()
}

fn reach<'a>(
    job_run: &JobRun<'_>,
    spec: &'a RepositorySpec,
    repositories: &mut OpenRepositories,
    stop: &Stop,
) -> Reached<'a> {
    // An absent one is opened too: a new sibling may need its key, and no file that holds its secret may be removed.
    let opened = repositories.open(job_run.manifest, spec, stop);
    let (presence, obstacle) = match look_for_disk(job_run, spec, opened.as_ref().ok()) {
        Ok(found) => found,
        Err(error) => (Presence::Unusable, Some(Obstacle::Error(WorkError::failed(error)))),
    };
    match opened {
        Ok(repository) => {
            let is_removable = removable::removable_folder(spec).is_some();
            let sibling = Sibling { name: spec.name.clone(), repository, presence, is_removable };
            Reached { spec, sibling: Some(sibling), obstacle }
        }
        Err(error) => Reached { spec, sibling: None, obstacle: obstacle.or(Some(Obstacle::Error(error))) },
    }
}

fn look_for_disk(
    job_run: &JobRun<'_>,
    spec: &RepositorySpec,
    repository: Option<&Repository>,
) -> anyhow::Result<(Presence, Option<Obstacle>)> {
    match Disks::of(job_run).find(spec)? {
        Disk::Ready => Ok((Presence::Present, None)),
        Disk::NeedsFolder(parent) => {
            if !job_run.dry_run {
                removable::create_parent(&parent)?;
            }
            Ok((Presence::Present, None))
        }
        Disk::Absent { reason, is_blank: false } => Ok((Presence::Away, Some(Obstacle::Absent { reason }))),
        Disk::Absent { reason, is_blank: true } => {
            if let Some(repository) = repository
                && !job_run.dry_run
            {
                repository.forget_holdings()?;
            }
            Ok((Presence::Unusable, Some(Obstacle::Absent { reason })))
        }
    }
}
