//! Steering the caches that hold a file, as far as macOS allows.

use std::fs::File;

use rustix::io::{Errno, retry_on_intr};

use crate::platform::FileSystem;
pub(crate) use crate::platform::unix::file::refresh_by_reading as refresh_file;

/// APFS has been known to report a hole where there is data, so every byte is read.
pub(crate) const FINDS_HOLES: bool = false;
pub(crate) const BAD_MEDIUM: &[Errno] = &[Errno::IO];

/// macOS starts to write full clusters by itself, and takes no such hint.
pub(crate) fn write_behind(_file: &File, _offset: u64, _length: u64) {}

/// Starts to bring a range into the page cache, and does not wait for it.
pub(crate) fn start_reading(file: &File, offset: u64, length: u64) {
    let _ = rustix::fs::fcntl_rdadvise(file, offset, length);
}

/// macOS has no call that drops one file's pages. So reading a file back proves nothing about the disk.
pub(crate) fn uncache(_file: &File) {}

/// Returns once the drive has the file's bytes and attributes. `fsync` would leave them in the drive's cache.
pub(crate) fn sync(file: &File) -> Result<(), Errno> {
    match retry_on_intr(|| rustix::fs::fcntl_fullfsync(file)) {
        // Many network volumes lack the call. `fsync` then asks their server to commit the file.
        Err(Errno::NOTSUP | Errno::NOTTY | Errno::INVAL) if is_network_volume(file) => {
            retry_on_intr(|| rustix::fs::fsync(file))
        }
        other => other,
    }
}

fn is_network_volume(file: &File) -> bool {
    FileSystem::of(file).is_ok_and(|kind| kind == FileSystem::Network)
}
