//! What identifies this machine, its clock, and the identity of a thread.

use std::io;

use rustix::time::ClockId;

use super::memory;

/// The clock that goes on through suspend.
pub(crate) const BOOT_CLOCK: ClockId = ClockId::Boottime;
/// As many open files as a process of ours asks for.
pub(crate) const ENOUGH_OPEN_FILES: u64 = 16_384;
/// Whose reads `getrusage` counts.
pub(crate) const NARROWEST_USAGE: libc::c_int = libc::RUSAGE_THREAD;

pub(crate) fn prepare_process() {
    memory::tune_allocator();
}

/// Text that stays the same for as long as this system is installed.
pub(crate) fn machine_id() -> Option<String> {
    std::fs::read_to_string("/etc/machine-id").ok()
}

/// Text that is new at each boot.
pub(crate) fn boot_id() -> Option<String> {
    std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()
}

/// Does `work` with the rights of another user and group, in this thread alone.
pub(crate) fn as_user<T>(uid: u32, gid: u32, work: impl FnOnce() -> T) -> io::Result<T> {
    // SAFETY: these calls take only numbers.
    let own_group = unsafe { libc::setfsgid(gid) };
    let own_user = unsafe { libc::setfsuid(uid) };
    let outcome = work();
    unsafe {
        libc::setfsuid(own_user as u32);
        libc::setfsgid(own_group as u32);
    }
    Ok(outcome)
}
