//! Linux calls on one open file.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

use rustix::fs::SeekFrom;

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

/// Starts writing a range to disk, so that the sync at the end has little left to wait for.
pub fn start_writeback(file: &File, offset: u64, length: usize) {
    // SAFETY: the descriptor is open. This is a hint, so its result does not matter.
    unsafe { libc::sync_file_range(file.as_raw_fd(), offset as _, length as _, libc::SYNC_FILE_RANGE_WRITE) };
}

/// Proof that no program has a file open for writing. It lasts until the file is closed.
pub struct ReadLease<'a>(Option<&'a File>);

impl<'a> ReadLease<'a> {
    /// `None` if a writer has the file open. Where leases are not to be had, the result proves nothing.
    pub fn take(file: &'a File) -> Option<Self> {
        const F_SETSIG: i32 = 10;
        // SAFETY: the descriptor is open. A broken lease sends a signal, and SIGURG is ignored by default.
        let taken = unsafe {
            libc::fcntl(file.as_raw_fd(), F_SETSIG, libc::SIGURG);
            libc::fcntl(file.as_raw_fd(), libc::F_SETLEASE, libc::F_RDLCK)
        };
        if taken == 0 {
            return Some(Self(Some(file)));
        }
        // Network file systems answer "busy" whenever the server has not delegated the file.
        let busy = io::Error::last_os_error().kind() == io::ErrorKind::WouldBlock;
        let local = super::FileSystem::of(file).is_ok_and(|kind| kind != super::FileSystem::Network);
        (!(busy && local)).then_some(Self(None))
    }

    /// A program has since tried to open the file for writing, and is waiting for us to close it.
    pub fn is_broken(&self) -> bool {
        // SAFETY: the descriptor is open.
        self.0.is_some_and(|file| unsafe { libc::fcntl(file.as_raw_fd(), libc::F_GETLEASE) } != libc::F_RDLCK)
    }
}
