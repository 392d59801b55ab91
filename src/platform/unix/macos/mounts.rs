//! The table of mounts.

use std::ffi::c_int;
use std::path::PathBuf;

use super::until_nul;
use crate::platform::os_path;

/// It does not wait for a server that is away.
pub(crate) fn all_mount_points() -> Vec<PathBuf> {
    // SAFETY: without a buffer, the call only counts.
    let count = unsafe { libc::getfsstat(std::ptr::null_mut(), 0, libc::MNT_NOWAIT) };
    // SAFETY: all zeros are a valid `statfs`.
    let mut volumes = vec![unsafe { std::mem::zeroed::<libc::statfs>() }; count.max(0) as usize];
    let bytes = size_of_val(volumes.as_slice()) as c_int;
    // SAFETY: the buffer has that many bytes.
    let filled = unsafe { libc::getfsstat(volumes.as_mut_ptr(), bytes, libc::MNT_NOWAIT) };
    volumes.truncate(filled.max(0) as usize);
    volumes.iter().map(|volume| os_path(&until_nul(&volume.f_mntonname)).into_owned()).collect()
}
