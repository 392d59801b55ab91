//! Calls that take a whole path, and the paths that the system prescribes.

use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::is_root;
use crate::platform::{Inode, Stat};

/// An absolute path that holds no symlink.
pub(crate) fn real_path(path: &Path) -> io::Result<PathBuf> {
    path.canonicalize()
}

/// Replaces any file that has the name `to`.
pub(crate) fn rename(from: &Path, to: &Path) -> io::Result<()> {
    fs::rename(from, to)
}

/// `None` on a system where only an open file tells.
pub(crate) fn inode_of(metadata: &Metadata) -> Option<Inode> {
    Some(metadata.ino())
}

impl Stat {
    /// A symlink at the end of the path is not followed.
    pub(crate) fn of_path(path: &Path) -> io::Result<Self> {
        Self::from_metadata(&path.symlink_metadata()?)
    }
}

/// The folder in which programs keep their state.
pub(crate) fn state_home() -> Option<PathBuf> {
    if is_root() {
        return Some("/var/lib".into());
    }
    match std::env::var_os("XDG_STATE_HOME").map(PathBuf::from) {
        Some(folder) if folder.is_absolute() => Some(folder),
        _ => Some(std::env::home_dir().filter(|home| home.is_absolute())?.join(".local/state")),
    }
}
