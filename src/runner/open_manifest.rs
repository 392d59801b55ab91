//! A manifest whose repositories stay open, for a front end that serves many requests at once.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::WorkError;
use crate::clock::Stop;
use crate::manifest::{Manifest, RepositorySpec};
use crate::repository::Repository;

/// After this long a repository is opened anew, in case one of its secrets has changed.
const MAX_AGE: Duration = Duration::from_mins(10);

pub(crate) struct OpenManifest {
    pub(crate) manifest: Manifest,
    /// By name.
    repositories: Mutex<HashMap<String, OpenRepository>>,
}

struct OpenRepository {
    repository: Arc<Repository>,
    opened: Instant,
}

impl OpenManifest {
    pub(crate) fn new(manifest: Manifest) -> Self {
        Self { manifest, repositories: Mutex::default() }
    }

    pub(crate) fn repository(&self, spec: &RepositorySpec, stop: &Stop) -> Result<Arc<Repository>, WorkError> {
        let mut repositories = self.repositories.lock();
        if let Some(open) = repositories.get(&spec.name)
            && open.opened.elapsed() < MAX_AGE
        {
            return Ok(open.repository.clone());
        }
        let repository = Arc::new(Repository::new(spec.options(&self.manifest.state_dir, stop)?)?);
        repositories
            .insert(spec.name.clone(), OpenRepository { repository: repository.clone(), opened: Instant::now() });
        Ok(repository)
    }
}
