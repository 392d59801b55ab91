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
