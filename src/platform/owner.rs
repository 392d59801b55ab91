//! New files that belong to their folder's owner, so that one run under `sudo` locks nobody out.

use std::fs::File;
use std::io;
use std::path::Path;

use tempfile::NamedTempFile;

use super::sys::owner::open_file;
pub(crate) use super::sys::owner::{create_file, create_folder, is_foreign, remove_beneath, rename_beneath};

/// Opens a file to read and write, or creates it as [`create_file`] does. It refuses a symlink.
pub(crate) fn open_or_create_file(path: &Path) -> io::Result<File> {
    match open_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {}
        opened => return opened,
    }
    match create_file(path) {
        // Another process has just created it.
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => open_file(path),
        created => created,
    }
}

/// A file with a hidden, random name, which is removed unless it is persisted.
pub(crate) fn temporary_file(folder: &Path) -> io::Result<NamedTempFile> {
    tempfile::Builder::new().make_in(folder, create_file)
}

/// Creates a folder and those above it, unless they exist.
pub(crate) fn create_folders(path: &Path) -> io::Result<()> {
    if path.as_os_str().is_empty() || path.is_dir() {
        return Ok(());
    }
    if let Some(parent) = path.parent() {
        create_folders(parent)?;
    }
    match create_folder(path) {
        // Another process has just created it.
        Err(_) if path.is_dir() => Ok(()),
        created => created,
    }
}
