//! Writing and removing the small files of the state folder so that a power cut cannot undo it.

use std::fs;
use std::io::{self, Write};
use std::path::Path;

use crate::platform::{self, Dir, owner};
use crate::repository::{Context, Result};

pub(super) fn create_folders(folder: &Path) -> Result<()> {
    owner::create_folders(folder).with_context(|| format!("cannot create the state folder {}", folder.display()))
}

/// `None` if the file does not exist.
pub(super) fn read_text(path: &Path) -> Result<Option<String>> {
    let bytes = match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        outcome => outcome.with_context(|| format!("cannot read {}", path.display()))?,
    };
    Ok(Some(String::from_utf8_lossy(&bytes).into_owned()))
}

pub(crate) fn write_durably(path: &Path, bytes: &[u8]) -> Result<()> {
    create_folders(folder_of(path))?;
    replace(path, bytes).with_context(|| format!("cannot write {}", path.display()))
}

pub(super) fn remove_durably(path: &Path) -> Result<()> {
    remove(path).with_context(|| format!("cannot remove {}", path.display()))
}

fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let folder = folder_of(path);
    let mut temporary = owner::temporary_file(folder)?;
    temporary.write_all(bytes)?;
    platform::sync_file(temporary.as_file())?;
    let file = platform::persist(temporary, path)?;
    // bindfs and sshfs ignore the sync of a folder. A sync of the file takes its new name along.
    platform::sync_file(&file)?;
    Dir::open(folder)?.sync()
}

fn remove(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        outcome => outcome?,
    }
    let folder = folder_of(path);
    Dir::open(folder)?.sync()?;
    // bindfs and sshfs ignore that sync. The sync of a new file makes the disk behind them commit its log.
    if let Ok(temporary) = owner::temporary_file(folder) {
        platform::sync_file(temporary.as_file())?;
    }
    Ok(())
}

fn folder_of(path: &Path) -> &Path {
    path.parent().expect("a state file lies in a folder")
}
