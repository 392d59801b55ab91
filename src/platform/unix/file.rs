//! Reading and writing one file, and steering the caches that hold it.

use std::fs::File;
use std::io;
use std::num::NonZeroU64;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt as UnixFileExt;
use std::path::Path;

use rustix::fs::{Advice, AtFlags, CWD, SeekFrom, StatxFlags, Timespec, Timestamps, UTIME_NOW, fadvise};
use rustix::io::Errno;

use crate::platform::{Extent, FileExt, Stat, WRITE_LAG};

impl FileExt for File {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        UnixFileExt::read_at(self, buffer, offset)
    }

    fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        UnixFileExt::read_exact_at(self, buffer, offset)
    }

    fn write_all_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        UnixFileExt::write_all_at(self, bytes, offset)
    }
}

/// Whether the file is sparse. This moves the file's position.
pub(crate) fn has_holes(file: &File, stat: &Stat) -> bool {
    stat.allocated < stat.size && rustix::fs::seek(file, SeekFrom::Hole(0)).is_ok_and(|hole| hole < stat.size)
}

/// The rest of the extent that holds `offset`. In any doubt it is data, which is read. This moves the file's position.
pub(crate) fn extent_at(file: &File, offset: u64) -> Extent {
    let rest_is_data = Extent { is_hole: false, end: u64::MAX };
    let data_start = match rustix::fs::seek(file, SeekFrom::Data(offset)) {
        Ok(start) => start,
        // No data follows, so a hole runs to the end of the file.
        Err(Errno::NXIO) => file.metadata().map_or(offset, |metadata| metadata.len()),
        Err(_) => return rest_is_data,
    };
    if data_start > offset {
        return Extent { is_hole: true, end: data_start };
    }
    match rustix::fs::seek(file, SeekFrom::Hole(offset)) {
        Ok(end) if end > offset => Extent { is_hole: false, end },
        _ => rest_is_data,
    }
}

/// Appends up to `most` bytes from `offset` with one call, and without zeroing the buffer first.
pub(crate) fn append_read_at(file: &File, offset: u64, most: usize, buffer: &mut Vec<u8>) -> io::Result<usize> {
    buffer.reserve(most);
    let length = loop {
        match rustix::io::pread(file, &mut buffer.spare_capacity_mut()[..most], offset) {
            Ok((filled, _)) => break filled.len(),
            Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
    };
    // SAFETY: the kernel has just filled that much of the spare capacity.
    unsafe { buffer.set_len(buffer.len() + length) };
    Ok(length)
}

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
    let found = rustix::fs::statx(CWD, path, AtFlags::STATX_FORCE_SYNC, StatxFlags::BASIC_STATS);
    !matches!(found, Err(Errno::NOENT))
}

/// Makes a mount forget its listing of a folder. sshfs does so only for a folder that is changed through it.
pub(crate) fn refresh_folder(path: &Path) {
    let now = Timespec { tv_sec: 0, tv_nsec: UTIME_NOW };
    let times = Timestamps { last_access: now, last_modification: now };
    let _ = rustix::fs::utimensat(CWD, path, &times, AtFlags::empty());
    refresh_file(path);
}
