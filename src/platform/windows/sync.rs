//! Making files and names durable. `FlushFileBuffers` needs a handle that may write, so these open one.

use std::fs::File;
use std::io;
use std::os::windows::fs::OpenOptionsExt;
use std::path::Path;

use windows_sys::Win32::Storage::FileSystem as win;

use super::Dir;
use super::errors::{is_denied, is_in_use, is_unsupported};
use super::handle::reopen;

/// Makes a file's content durable.
pub(crate) fn sync_file(file: &File) -> io::Result<()> {
    file.sync_all()
}

impl Dir {
    /// Makes the names in this folder durable, where the file system has a way to.
    pub(crate) fn sync(&self) -> io::Result<()> {
        // Either right will do. In the root of the system's drive, a user has only the second.
        let opened =
            reopen(self.file(), win::FILE_ADD_FILE).or_else(|_| reopen(self.file(), win::FILE_ADD_SUBDIRECTORY));
        match flush(opened) {
            Err(error) if is_unsupported(&error) => Ok(()),
            other => other,
        }
    }

    /// Makes the content of a child durable, whoever wrote it.
    pub(crate) fn sync_file(&self, name: &[u8]) -> io::Result<()> {
        flush(self.open_entry(name, win::FILE_APPEND_DATA))
    }

    /// The rename that gave the name was written through.
    pub(crate) fn sync_name(&self, _name: &[u8]) -> io::Result<()> {
        Ok(())
    }

    /// Only an administrator may flush a whole volume, so each file and folder gets its own sync.
    pub(crate) fn has_reliable_syncfs(&self) -> bool {
        false
    }

    pub(crate) fn sync_file_system(&self) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub(crate) fn sync_disks_beneath(&self) {}
}

/// What we cannot open to write cannot be flushed. It holds no write of ours, since we flush before we close.
fn flush(opened: io::Result<File>) -> io::Result<()> {
    match opened {
        Ok(file) => file.sync_all(),
        Err(error) if is_denied(&error) || is_in_use(&error) => Ok(()),
        Err(error) if error.kind() == io::ErrorKind::ReadOnlyFilesystem => Ok(()),
        Err(error) => Err(error),
    }
}

/// Makes the next read of a file come from the disk.
pub(crate) fn evict(path: &Path) -> io::Result<()> {
    // The file system writes out and drops what it has cached of a file whose only handle bypasses the cache.
    File::options().read(true).custom_flags(win::FILE_FLAG_NO_BUFFERING).open(path)?;
    Ok(())
}
