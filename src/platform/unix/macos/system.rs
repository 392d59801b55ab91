//! What identifies this machine, its clock, and the identity of a thread.

use std::ffi::{c_int, c_uint};
use std::io;
use std::ptr::null_mut;

use rustix::time::ClockId;

/// On macOS, this is the clock that goes on through sleep.
pub(crate) const BOOT_CLOCK: ClockId = ClockId::Monotonic;
/// `OPEN_MAX`. A higher limit may be refused.
pub(crate) const ENOUGH_OPEN_FILES: u64 = 10_240;
/// Whose reads `getrusage` counts. It does not tell threads apart.
pub(crate) const NARROWEST_USAGE: c_int = libc::RUSAGE_SELF;

// The `libc` crate lacks these.
const IOPOL_TYPE_VFS_MATERIALIZE_DATALESS_FILES: c_int = 3;
const IOPOL_SCOPE_PROCESS: c_int = 0;
const IOPOL_MATERIALIZE_DATALESS_FILES_OFF: c_int = 1;
const KAUTH_UID_NONE: u32 = !0 - 100;

unsafe extern "C" {
    safe fn setiopolicy_np(kind: c_int, scope: c_int, policy: c_int) -> c_int;
    safe fn pthread_setugid_np(uid: libc::uid_t, gid: libc::gid_t) -> c_int;
}

/// From now on, reading a file that iCloud has evicted fails, and downloads nothing.
pub(crate) fn prepare_process() {
    setiopolicy_np(
        IOPOL_TYPE_VFS_MATERIALIZE_DATALESS_FILES,
        IOPOL_SCOPE_PROCESS,
        IOPOL_MATERIALIZE_DATALESS_FILES_OFF,
    );
}

/// Text that stays the same on this machine.
pub(crate) fn machine_id() -> Option<String> {
    let mut id = [0; 16];
    let timeout = libc::timespec { tv_sec: 5, tv_nsec: 0 };
    // SAFETY: the call writes 16 bytes.
    let status = unsafe { libc::gethostuuid(id.as_mut_ptr(), &timeout) };
    (status == 0).then(|| hex::encode(id))
}

/// Text that is new at each boot.
pub(crate) fn boot_id() -> Option<String> {
    let mut text = [0_u8; 64];
    let mut length = text.len();
    let name = c"kern.bootsessionuuid";
    // SAFETY: the name ends in NUL, and the buffer has `length` bytes.
    let status = unsafe { libc::sysctlbyname(name.as_ptr(), text.as_mut_ptr().cast(), &mut length, null_mut(), 0) };
    (status == 0).then(|| String::from_utf8_lossy(&text[..length]).into_owned())
}

/// Reads a value of the kernel that has no fixed length.
pub(super) fn sysctl(name: &mut [c_int]) -> Option<Vec<u8>> {
    let parts = name.len() as c_uint;
    let mut length = 0;
    // SAFETY: the name has that many parts. Without a buffer, the call only gives the length.
    if unsafe { libc::sysctl(name.as_mut_ptr(), parts, null_mut(), &mut length, null_mut(), 0) } != 0 {
        return None;
    }
    let mut value = vec![0_u8; length];
    // SAFETY: the buffer has `length` bytes.
    if unsafe { libc::sysctl(name.as_mut_ptr(), parts, value.as_mut_ptr().cast(), &mut length, null_mut(), 0) } != 0 {
        return None;
    }
    value.truncate(length);
    Some(value)
}

/// Does `work` with the rights of another user and group, in this thread alone.
pub(crate) fn as_user<T>(uid: u32, gid: u32, work: impl FnOnce() -> T) -> io::Result<T> {
    set_thread_identity(uid, gid)?;
    let outcome = work();
    set_thread_identity(KAUTH_UID_NONE, KAUTH_UID_NONE)?;
    Ok(outcome)
}

fn set_thread_identity(uid: u32, gid: u32) -> io::Result<()> {
    if pthread_setugid_np(uid, gid) == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}
