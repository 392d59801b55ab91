//! Steering the caches that hold a file.

use std::fs::File;
use std::num::NonZeroU64;
use std::os::fd::AsRawFd;
use std::path::Path;

use rustix::fs::{Advice, AtFlags, CWD, StatxFlags, fadvise};
use rustix::io::Errno;

use crate::platform::WRITE_LAG;
use crate::platform::unix::file::refresh_by_reading;

/// Whether `SEEK_HOLE` and `SEEK_DATA` can be trusted.
pub(crate) const FINDS_HOLES: bool = true;
/// The errors of a bad sector, and of a block that fails the file system's own checksum.
pub(crate) const BAD_MEDIUM: &[Errno] = &[Errno::IO, Errno::BADMSG, Errno::UCLEAN];

/// Starts writing a range to disk, so that the final sync has little left to wait for. It also drops from the page
/// cache what was written well before that range.
///
/// It waits for nothing, so a failed write is still there for the final sync to report.
pub(crate) fn write_behind(file: &File, offset: u64, length: u64) {
    // SAFETY: the descriptor is open. This is a hint, so its result does not matter.
    unsafe { libc::sync_file_range(file.as_raw_fd(), offset as _, length as _, libc::SYNC_FILE_RANGE_WRITE) };
    if let Some(end) = NonZeroU64::new(offset.saturating_sub(WRITE_LAG)) {
        let _ = fadvise(file, 0, Some(end), Advice::DontNeed);
    }
}

/// Starts to bring a range into the page cache, and does not wait for it.
pub(crate) fn start_reading(file: &File, offset: u64, length: u64) {
    if let Some(length) = NonZeroU64::new(length) {
        let _ = fadvise(file, offset, Some(length), Advice::WillNeed);
    }
}

/// Frees the pages of a file that are on disk. Reusing them is faster than filling the cache, and evicts nothing.
pub(crate) fn uncache(file: &File) {
    let _ = fadvise(file, 0, None, Advice::DontNeed);
}

/// Makes a network or FUSE mount ask its server about a file. Returns false if the file is known to be absent.
pub(crate) fn refresh_file(path: &Path) -> bool {
    match rustix::fs::statx(CWD, path, AtFlags::STATX_FORCE_SYNC, StatxFlags::BASIC_STATS) {
        Err(Errno::NOENT) => false,
        Err(Errno::NOSYS | Errno::PERM) => refresh_by_reading(path),
        _ => true,
    }
}

/// Returns once the drive has the file's bytes and attributes.
pub(crate) fn sync(file: &File) -> Result<(), Errno> {
    rustix::io::retry_on_intr(|| rustix::fs::fsync(file))
}
