//! Giving a file room on the disk, and taking room away.

use std::fs::File;
use std::io;

use rustix::fs::{FallocateFlags, fallocate};
use rustix::io::Errno;

/// Sets aside room for a new file, and gives it that length. It does nothing where the file system cannot.
pub(crate) fn reserve(file: &File, length: u64) -> io::Result<()> {
    match fallocate(file, FallocateFlags::empty(), 0, length) {
        Err(Errno::NOTSUP | Errno::NOSYS | Errno::INTR) => Ok(()),
        other => Ok(other?),
    }
}

/// Makes a range read as zeros, and frees its whole blocks.
pub(crate) fn punch_hole(file: &File, offset: u64, length: u64) -> io::Result<()> {
    Ok(fallocate(file, FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, offset, length)?)
}
