//! A manifest whose repositories stay open, for a front end that serves many requests at once.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::WorkError;
use super::removable::{Disk, Disks};
use super::repositories::open_anew;
use crate::clock::Stop;
use crate::manifest::{Job, Manifest, RepositorySpec};
use crate::repository::{Fallback, Repository};

/// After this long a repository is opened anew, in case one of its secrets has changed.
const MAX_AGE: Duration = Duration::from_mins(10);

pub(crate) struct OpenManifest {
    pub(crate) manifest: Manifest,
    /// By name.
    repositories: Mutex<HashMap<String, OpenRepository>>,
}

struct OpenRepository {
    repository: Repository,
    opened: Instant,
}

impl OpenManifest {
    pub(crate) fn new(manifest: Manifest) -> Self {
        Self { manifest, repositories: Mutex::default() }
    }

    pub(crate) fn repository(&self, spec: &RepositorySpec, stop: &Stop) -> Result<Repository, WorkError> {
        let mut repositories = self.repositories.lock();
        if let Some(open) = repositories.get(&spec.name)
            && open.opened.elapsed() < MAX_AGE
        {
            return Ok(open.repository.clone());
        }
        let repository = open_anew(&self.manifest, spec, stop)?;
        repositories
            .insert(spec.name.clone(), OpenRepository { repository: repository.clone(), opened: Instant::now() });
        Ok(repository)
    }

    /// The same, for reading contents. Where it is damaged, readers carry on from the job's other repositories.
    pub(crate) fn repository_with_fallbacks(
        &self,
        job: &Job,
        spec: &RepositorySpec,
        stop: &Stop,
    ) -> Result<Repository, WorkError> {
        let disks = Disks { manifest: &self.manifest, job: Some(job), allow_new_repository: false };
        let mut fallbacks = Vec::new();
        for sibling in job.cheapest_first().into_iter().filter(|sibling| sibling.name != spec.name) {
            if !matches!(disks.find(sibling), Ok(Disk::Absent { .. }))
                && let Ok(repository) = self.repository(sibling, stop)
            {
                fallbacks.push(Fallback { name: sibling.name.clone(), repository, is_announced: true });
            }
        }
        Ok(self.repository(spec, stop)?.falling_back_on(fallbacks))
    }
}
