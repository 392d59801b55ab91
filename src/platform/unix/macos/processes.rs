//! What the kernel shows of other processes, and the pipes to them.

use std::ffi::c_int;
use std::io::PipeReader;

use rustix::process::{Pid, getsid};

use super::system::sysctl;
use crate::platform::unix::process::Process;

/// macOS gives out no higher process id.
const MAX_PROCESSES: usize = 99_999;

pub(crate) fn all_ids() -> impl Iterator<Item = i32> {
    let mut ids = vec![0; MAX_PROCESSES];
    let bytes = size_of_val(ids.as_slice()) as c_int;
    // SAFETY: the buffer has that many bytes.
    let count = unsafe { libc::proc_listallpids(ids.as_mut_ptr().cast(), bytes) };
    ids.truncate(count.max(0) as usize);
    ids.into_iter().filter(|id| *id > 0)
}

pub(crate) fn describe(id: i32) -> Option<Process> {
    // SAFETY: all zeros are a valid `proc_bsdinfo`.
    let mut info: libc::proc_bsdinfo = unsafe { std::mem::zeroed() };
    let bytes = size_of_val(&info) as c_int;
    // SAFETY: the structure has that many bytes.
    let filled = unsafe { libc::proc_pidinfo(id, libc::PROC_PIDTBSDINFO, 0, (&raw mut info).cast(), bytes) };
    if filled != bytes {
        return None;
    }
    Some(Process {
        id,
        is_zombie: info.pbi_status == libc::SZOMB,
        parent: info.pbi_ppid as i32,
        group: info.pbi_pgid as i32,
        session: getsid(Some(Pid::from_raw(id)?)).ok()?.as_raw_pid(),
        started: info.pbi_start_tvsec * 1_000_000 + info.pbi_start_tvusec,
    })
}

/// The variables that a process started with, after its arguments. Each ends in NUL.
pub(crate) fn environment(id: i32) -> Option<Vec<u8>> {
    sysctl(&mut [libc::CTL_KERN, libc::KERN_PROCARGS2, id])
}

/// All processes see the same process ids.
pub(crate) fn pid_namespace() -> Option<String> {
    Some(String::new())
}

/// macOS enlarges a busy pipe by itself.
pub(crate) fn enlarge_pipe(_pipe: &PipeReader) {}
