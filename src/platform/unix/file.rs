//! Reading and writing one file.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt as UnixFileExt;
use std::path::Path;

use rustix::fs::{AtFlags, CWD, Mode, OFlags, SeekFrom, Timespec, Timestamps, UTIME_NOW};
use rustix::io::Errno;

use super::os::file::{FINDS_HOLES, refresh_file};
use crate::platform::{Extent, FileExt, Stat};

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
    FINDS_HOLES
        && stat.allocated < stat.size
        && rustix::fs::seek(file, SeekFrom::Hole(0)).is_ok_and(|hole| hole < stat.size)
}

/// The rest of the extent that holds `offset`. In any doubt it is data, which is read. This moves the file's position.
pub(crate) fn extent_at(file: &File, offset: u64) -> Extent {
    let rest_is_data = Extent { is_hole: false, end: u64::MAX };
    if !FINDS_HOLES {
        return rest_is_data;
    }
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

/// Does the job of [`refresh_file`] without `statx`. NFS and SMB ask their server at each open, and FUSE after a read.
pub(crate) fn refresh_by_reading(path: &Path) -> bool {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let read = rustix::fs::open(path, flags, Mode::empty()).and_then(|file| rustix::io::pread(file, &mut [0], 0));
    read != Err(Errno::NOENT)
}

/// Makes a mount forget its listing of a folder. sshfs does so only for a folder that is changed through it.
pub(crate) fn refresh_folder(path: &Path) {
    let now = Timespec { tv_sec: 0, tv_nsec: UTIME_NOW };
    let times = Timestamps { last_access: now, last_modification: now };
    let _ = rustix::fs::utimensat(CWD, path, &times, AtFlags::empty());
    refresh_file(path);
}
