//! Making files and names durable. `FlushFileBuffers` needs a handle that may write, so these open one.

use std::fs::File;
use std::io::{self, Read};
use std::os::windows::fs::OpenOptionsExt;
use std::path::Path;

use windows_sys::Win32::Storage::FileSystem as win;

use super::Dir;
use super::errors::{is_denied, is_in_use, is_unsupported};
use super::handle::reopen;
use crate::platform::FileTime;

/// A read past the cache needs a buffer that starts and ends on a sector, and no disk has larger ones.
const SECTOR: usize = 4096;
const DIRECT_READ: usize = 1 << 20;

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

    /// Makes the content of a child durable, whoever wrote it, if we may write to it.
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

/// What we cannot open to write cannot be flushed. Our own files are flushed before they are closed.
fn flush(opened: io::Result<File>) -> io::Result<()> {
    match opened {
        Ok(file) => file.sync_all(),
        Err(error) if is_denied(&error) || is_in_use(&error) => Ok(()),
        Err(error) if error.kind() == io::ErrorKind::ReadOnlyFilesystem => Ok(()),
        Err(error) => Err(error),
    }
}

/// Makes sure that the next read of a file gives what is on the disk.
///
/// Windows keeps a file cached while any program has it open, so this reads past the cache and compares the two.
pub(crate) fn evict(path: &Path) -> io::Result<()> {
    // Where nobody else has the file open, this drops it from the cache.
    let mut direct = File::options().read(true).custom_flags(win::FILE_FLAG_NO_BUFFERING).open(path)?;
    let mut cached = File::open(path)?;
    let mut buffer = vec![0; DIRECT_READ + SECTOR];
    let start = buffer.as_ptr().align_offset(SECTOR);
    let from_disk = &mut buffer[start..start + DIRECT_READ];
    let mut from_cache = vec![0; DIRECT_READ];
    loop {
        let length = direct.read(from_disk)?;
        cached.read_exact(&mut from_cache[..length])?;
        if from_disk[..length] != from_cache[..length] {
            return Err(io::Error::other("the disk has other bytes than the cache"));
        }
        if length < DIRECT_READ {
            return match cached.read(&mut from_cache)? {
                0 => Ok(()),
                _ => Err(io::ErrorKind::UnexpectedEof.into()),
            };
        }
    }
}

/// A handle that has written stamps its file when it is closed, unless the time was set through it.
pub(crate) fn settle_mtime(file: &File) -> io::Result<()> {
    FileTime::modified(&file.metadata()?).set_as_mtime(file)
}
