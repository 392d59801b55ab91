//! Opens, and if need be creates, the folder that a restore writes into.

use std::fs::TryLockError;
use std::io;
use std::path::Path;
use std::sync::Arc;

use super::folders::UNFINISHED_MODE;
use crate::platform::{self, Dir};
use crate::repository::{Context, Result, refuse};

/// `None` if the target does not exist yet.
pub(super) fn find(target: &Path) -> Result<Option<Arc<Dir>>> {
    match Dir::open(target) {
        Ok(root) => Ok(Some(Arc::new(root))),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error).with_context(|| cannot_open(target)),
    }
}

/// The lock lasts until the folder is closed.
pub(super) fn create_and_lock(target: &Path) -> Result<Arc<Dir>> {
    if !target.exists() {
        create(target).with_context(|| cannot_open(target))?;
    }
    let root = Dir::open(target).with_context(|| cannot_open(target))?;
    // Two restores would use the same temporary names.
    if let Err(TryLockError::WouldBlock) = root.file().try_lock() {
        refuse!("another restore is writing to {}", target.display());
    }
    Ok(Arc::new(root))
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
