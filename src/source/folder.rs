//! The top folder of a source, checked and ready to be scanned.

use std::io;
use std::path::{Path, PathBuf};

use super::Excludes;
use super::own_folders::is_repository_or_state;
use crate::platform::Dir;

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

/// A folder to archive, and what to leave out of it.
#[derive(Clone)]
pub(crate) struct Source {
    pub(super) path: PathBuf,
    pub excludes: Excludes,
    /// The manifest's repositories and its state folder.
    pub(super) own_folders: Vec<PathBuf>,
}

impl Source {
    pub(crate) fn new(path: &Path, excludes: &Excludes, own_folders: &[PathBuf]) -> Result<Self, SourceError> {
        let source = Self { path: path.to_owned(), excludes: excludes.clone(), own_folders: own_folders.to_vec() };
        source.open()?;
        let real_path = path.canonicalize().map_err(SourceError::CannotResolve)?;
        for folder in own_folders {
            if let Ok(folder) = folder.canonicalize()
                && real_path.starts_with(&folder)
            {
                return Err(SourceError::InsideOwnFolder(folder));
            }
        }
        Ok(source)
    }

    pub(crate) fn open(&self) -> Result<Dir, SourceError> {
        Dir::open(&self.path).map_err(|source| SourceError::CannotOpen { path: self.path.clone(), source })
    }

    /// Whether some folder above the source is a repository or a state folder, of any manifest.
    pub(super) fn lies_in_repository(&self) -> bool {
        let real_path = self.path.canonicalize().unwrap_or_default();
        for folder in real_path.ancestors().skip(1) {
            if is_repository_or_state(|name| folder.join(name).exists()) {
                return true;
            }
        }
        false
    }
}
