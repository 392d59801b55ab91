//! New files in a repository or a state folder. They inherit its ACL, so a run as administrator locks nobody out.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use super::paths::open_parent;
pub(crate) use super::permissions::create_private_file as create_file;

/// No run here takes on another user's identity.
pub(crate) fn is_foreign(_folder: &Path) -> bool {
    false
}

/// Opens a file to read and write. It refuses a link.
pub(crate) fn open_file(path: &Path) -> io::Result<File> {
    let (folder, name) = open_parent(path)?;
    folder.open_file_to_update(name)
}

pub(crate) fn create_folder(path: &Path) -> io::Result<()> {
    match fs::create_dir(path) {
        // The root of a drive answers "access denied".
        Err(_) if path.is_dir() => Err(io::ErrorKind::AlreadyExists.into()),
        other => other,
    }
}

pub(crate) fn rename_beneath(_root: &Path, from: &Path, to: &Path) -> io::Result<()> {
    super::rename(from, to)
}

pub(crate) fn remove_beneath(_root: &Path, path: &Path) -> io::Result<()> {
    fs::remove_file(path)
}
