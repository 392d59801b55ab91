//! The handles, memory and disk space that this process may use.

use std::io;
use std::path::Path;
use std::ptr::null_mut;

use windows_sys::Win32::Storage::FileSystem::GetDiskFreeSpaceExW;

use super::errors::check;
use super::names::terminated;

/// Windows has no limit to raise.
pub fn prepare_process() {}

/// How many files we allow ourselves to have open. Windows allows millions.
pub(crate) fn open_file_limit() -> usize {
    16_384
}

/// How many bytes our user can still write to the volume of this folder.
pub(crate) fn free_space(folder: &Path) -> io::Result<u64> {
    // The path of a share must end in a backslash.
    let folder = terminated(folder.canonicalize()?.join(""));
    let mut available = 0;
    // SAFETY: the path ends in NUL, and the call skips the answers that are null.
    check(unsafe { GetDiskFreeSpaceExW(folder.as_ptr(), &mut available, null_mut(), null_mut()) })?;
    Ok(available)
}

/// The heap of Windows gives freed memory back by itself.
pub(crate) fn release_memory() {}

/// Windows keeps no such count, so every read seems to come from the cache.
pub(crate) fn blocks_read_by_thread() -> u64 {
    0
}
