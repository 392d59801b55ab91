//! Syncing files.

use std::fs::File;
use std::io;
use std::path::Path;

use super::{Dir, os, uncache};

/// Makes a file's content durable. Use it in place of `sync_all`, which fails on many network volumes under macOS.
pub(crate) fn sync_file(file: &File) -> io::Result<()> {
    Ok(os::file::sync(file)?)
}

impl Dir {
    /// Makes the content of a child durable, whoever wrote it.
    pub(crate) fn sync_file(&self, name: &[u8]) -> io::Result<()> {
        sync_file(&self.open_file(name)?)
    }

    /// Call it for each file that has a new name, before [`Dir::sync`].
    ///
    /// A FUSE view may ignore the sync of a folder. The disk beneath it commits a name with its file.
    pub(crate) fn sync_name(&self, name: &[u8]) -> io::Result<()> {
        match self.open_file(name) {
            Ok(file) => sync_file(&file),
            Err(_) => Ok(()),
        }
    }
}

/// Makes the next read of a file come from the disk.
pub(crate) fn evict(path: &Path) -> io::Result<()> {
    let file = File::open(path)?;
    // The kernel keeps pages that are not written yet, as after the file was copied here.
    sync_file(&file)?;
    uncache(&file);
    Ok(())
}

/// Makes sure that closing a file leaves its time as it is. Here it always does.
pub(crate) fn settle_mtime(_file: &File) -> io::Result<()> {
    Ok(())
}
