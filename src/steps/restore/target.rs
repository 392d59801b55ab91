//! The folder that a restore writes into: opening it, locking it, and if need be creating it.

use std::collections::BTreeMap;
use std::fmt;
use std::fs::TryLockError;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::folders::UNFINISHED_MODE;
use crate::platform::{self, Dir, Root};
use crate::repository::{Context, Result, refuse};
use crate::source::Sources;

#[derive(Clone, Debug)]
pub(crate) enum Target {
    Folder(PathBuf),
    /// The job's own sources. Their folders keep the attributes that they have now, and a lone pointer decides which
    /// content its file gets.
    InPlace {
        sources: Sources,
        /// How long `remove-local` is to leave the files alone.
        keep: Option<Duration>,
    },
}

impl Target {
    /// `None` if the target does not exist yet. Of a table of sources, it has those that exist.
    pub(super) fn find(&self) -> Result<Option<Root>> {
        match self {
            Self::Folder(path) => Ok(open(path)?.map(Root::from)),
            Self::InPlace { sources, .. } => Ok(Some(sources.open_present())),
        }
    }

    /// The lock lasts until the result is dropped.
    pub(super) fn create_and_lock(&self) -> Result<Root> {
        let mut dirs = BTreeMap::new();
        match self {
            Self::Folder(path) => {
                if !path.exists() {
                    create(path).with_context(|| cannot_open(path))?;
                }
                let dir = Dir::open(path).with_context(|| cannot_open(path))?;
                dirs.insert(Vec::new(), lock(Arc::new(dir), path)?);
            }
            Self::InPlace { sources, .. } => {
                // A source that is needed and cannot be opened is refused in the plan.
                for folder in sources.folders() {
                    if let Ok(Some(dir)) = open(&folder.path) {
                        dirs.insert(folder.top.to_vec(), lock(dir, &folder.path)?);
                    }
                }
            }
        }
        Ok(Root::of(dirs))
    }

    /// `None` unless the restore is in place.
    pub(super) fn sources(&self) -> Option<&Sources> {
        match self {
            Self::Folder(_) => None,
            Self::InPlace { sources, .. } => Some(sources),
        }
    }

    /// The same wherever the restore is run from.
    pub(super) fn absolute_path(&self) -> PathBuf {
        match self {
            Self::Folder(path) => std::path::absolute(path).unwrap_or_default(),
            Self::InPlace { sources, .. } => sources.to_string().into(),
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Folder(path) => path.display().fmt(formatter),
            Self::InPlace { sources, .. } => sources.fmt(formatter),
        }
    }
}

fn open(path: &Path) -> Result<Option<Arc<Dir>>> {
    match Dir::open(path) {
        Ok(dir) => Ok(Some(Arc::new(dir))),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error).with_context(|| cannot_open(path)),
    }
}

/// Two restores would use the same temporary names.
fn lock(dir: Arc<Dir>, path: &Path) -> Result<Arc<Dir>> {
    if let Err(TryLockError::WouldBlock) = dir.try_lock() {
        refuse!("another restore is writing to {}", path.display());
    }
    Ok(dir)
}

/// Makes the target and the folders above it, durably.
fn create(target: &Path) -> io::Result<()> {
    let target = std::path::absolute(target)?;
    let new_folders = target.ancestors().take_while(|folder| !folder.exists()).count();
    if let Some(parent) = target.parent() {
        std::fs::create_dir_all(parent)?;
    }
    platform::create_folder_with_mode(&target, UNFINISHED_MODE)?;
    for parent in target.ancestors().skip(1).take(new_folders) {
        // A folder that we may write to and not read cannot be opened.
        if let Ok(dir) = Dir::open(parent)
            && !dir.has_reliable_syncfs()
        {
            dir.sync()?;
        }
    }
    Ok(())
}

fn cannot_open(target: &Path) -> String {
    format!("cannot open the target {}", target.display())
}
