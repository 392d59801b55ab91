//! A job's folders, checked and ready to be scanned.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use super::own_folders::is_repository_or_state;
use super::{Excludes, SourceFolder, Sources};
use crate::platform::{self, Dir, Root};

/// A failure of the source as a whole. A scan reports the failure of one entry as that entry.
#[derive(Debug, thiserror::Error)]
pub(crate) enum SourceError {
    #[error("cannot open the source {}", path.display())]
    CannotOpen { path: PathBuf, source: io::Error },
    #[error("cannot list the source {}", path.display())]
    CannotList { path: PathBuf, source: io::Error },
    #[error(transparent)]
    CannotResolve(io::Error),
    #[error("the source lies inside {}, which is arius-run's own", .0.display())]
    InsideOwnFolder(PathBuf),
    #[error("the source is a folder of arius-run's own")]
    IsOwnFolder,
}

/// The folders to archive, and what to leave out of them.
#[derive(Clone)]
pub(crate) struct Source {
    pub(super) folders: Vec<SourceFolder>,
    pub excludes: Excludes,
    /// The manifest's repositories and its state folder.
    pub(super) own_folders: Vec<PathBuf>,
}

impl Source {
    pub(crate) fn new(sources: &Sources, excludes: &Excludes, own_folders: &[PathBuf]) -> Result<Self, SourceError> {
        for folder in sources.folders() {
            folder.open()?;
            let real_path = platform::real_path(&folder.path).map_err(SourceError::CannotResolve)?;
            for own in own_folders {
                if let Ok(own) = platform::real_path(own)
                    && real_path.starts_with(&own)
                {
                    return Err(SourceError::InsideOwnFolder(own));
                }
            }
        }
        Ok(Self { folders: sources.folders().to_vec(), excludes: excludes.clone(), own_folders: own_folders.to_vec() })
    }

    /// Opens every folder, so that a snapshot's paths lead into them.
    pub(crate) fn open(&self) -> Result<Root, SourceError> {
        let mut dirs = BTreeMap::new();
        for folder in &self.folders {
            dirs.insert(folder.top.to_vec(), Arc::new(folder.open()?));
        }
        Ok(Root::of(dirs))
    }
}

impl SourceFolder {
    pub(super) fn open(&self) -> Result<Dir, SourceError> {
        Dir::open(&self.path).map_err(|source| SourceError::CannotOpen { path: self.path.clone(), source })
    }

    /// Whether some folder above the source is a repository or a state folder, of any manifest.
    pub(super) fn lies_in_repository(&self) -> bool {
        let real_path = platform::real_path(&self.path).unwrap_or_default();
        for folder in real_path.ancestors().skip(1) {
            if is_repository_or_state(|name| folder.join(name).exists()) {
                return true;
            }
        }
        false
    }
}
