//! Linux calls on one open file.

use std::fs::File;
use std::io;
use std::num::NonZeroU64;
use std::os::fd::AsRawFd;

use rustix::fs::{Advice, SeekFrom, fadvise};

use super::Stat;

/// Moves the file's position.
pub fn has_holes(file: &File, stat: &Stat) -> bool {
    stat.allocated < stat.size && rustix::fs::seek(file, SeekFrom::Hole(0)).is_ok_and(|hole| hole < stat.size)
}

/// Appends up to `most` bytes from `offset` with one call, and without zeroing the buffer first.
pub fn read_onto(file: &File, offset: u64, most: usize, buffer: &mut Vec<u8>) -> io::Result<usize> {
    buffer.reserve(most);
    let length = rustix::io::retry_on_intr(|| {
        rustix::io::pread(file, &mut buffer.spare_capacity_mut()[..most], offset).map(|(filled, _)| filled.len())
    })?;
    // SAFETY: the kernel has just filled that much of the spare capacity.
    unsafe { buffer.set_len(buffer.len() + length) };
    Ok(length)
}

/// A bad sector, or a block that fails the file system's own checksum.
pub fn is_bad_medium(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EIO | libc::EBADMSG | libc::EUCLEAN))
}

/// How far behind the writer the disk is expected to be.
pub const WRITE_LAG: u64 = 32 << 20;

/// Starts writing a range to disk, so that the sync at the end has little left to wait for, and lets go of what was
/// written well before it. Neither waits, so a failed write is still there for that sync to report.
pub fn write_behind(file: &File, offset: u64, length: u64) {
    // SAFETY: the descriptor is open. This is a hint, so its result does not matter.
    unsafe { libc::sync_file_range(file.as_raw_fd(), offset as _, length as _, libc::SYNC_FILE_RANGE_WRITE) };
    if let Some(end) = NonZeroU64::new(offset.saturating_sub(WRITE_LAG)) {
        let _ = fadvise(file, 0, Some(end), Advice::DontNeed);
    }
}

/// Frees the pages of a file that are on disk. Reusing them is faster than filling the cache, and evicts nothing.
pub fn uncache(file: &File) {
    let _ = fadvise(file, 0, None, Advice::DontNeed);
}

/// Proof that no program has a file open for writing. It lasts until the file is closed.
pub struct ReadLease<'a>(Option<&'a File>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NoLease {
    OpenForWriting,
    /// Only the file's owner may ask, or a process with `CAP_LEASE` or `CAP_SETUID`.
    NotOwner,
}

impl<'a> ReadLease<'a> {
    /// On a file system that has no leases this succeeds, and proves nothing.
    pub fn take(file: &'a File, owner: u32) -> Result<Self, NoLease> {
        const F_SETSIG: i32 = 10;
        // SAFETY: the descriptor is open. A broken lease sends a signal, and SIGURG is ignored by default.
        let request = || match unsafe {
            libc::fcntl(file.as_raw_fd(), F_SETSIG, libc::SIGURG);
            libc::fcntl(file.as_raw_fd(), libc::F_SETLEASE, libc::F_RDLCK)
        } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error().kind()),
        };
        let outcome = request().or_else(|refusal| match refusal {
            // Root in a container lacks CAP_LEASE, but may act as the owner.
            io::ErrorKind::PermissionDenied => {
                // SAFETY: this changes the identity of this thread alone, and puts it back at once.
                let own = unsafe { libc::setfsuid(owner) };
                let outcome = request();
                unsafe { libc::setfsuid(own as u32) };
                outcome
            }
            other => Err(other),
        });
        // Network file systems answer "busy" whenever the server has not delegated the file.
        let is_local = || super::FileSystem::of(file).is_ok_and(|kind| kind != super::FileSystem::Network);
        match outcome {
            Ok(()) => Ok(Self(Some(file))),
            Err(io::ErrorKind::WouldBlock) if is_local() => Err(NoLease::OpenForWriting),
            Err(io::ErrorKind::PermissionDenied) if is_local() => Err(NoLease::NotOwner),
            Err(_) => Ok(Self(None)),
        }
    }

    /// A program has since tried to open the file for writing, and is waiting for us to close it.
    pub fn is_broken(&self) -> bool {
        // SAFETY: the descriptor is open.
        self.0.is_some_and(|file| unsafe { libc::fcntl(file.as_raw_fd(), libc::F_GETLEASE) } != libc::F_RDLCK)
    }
}
