//! Other processes: running a child, and finding out whether a process is still there.

mod child;
mod family;
mod pipe;

use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};

pub(crate) use super::os::processes::pid_namespace;
pub(crate) use child::{end, is_interrupted, prepare_child, terminal_is_shared};
pub(crate) use family::{Family, Process};
pub(crate) use pipe::{is_readable_within, large_pipe};

/// Whether it is certain that no process in our PID namespace has this id.
pub(crate) fn is_gone(pid: u64) -> bool {
    let Some(pid) = i32::try_from(pid).ok().and_then(Pid::from_raw) else {
        return false;
    };
    test_kill_process(pid) == Err(Errno::SRCH)
}
