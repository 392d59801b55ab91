//! Other processes: running a child, and finding out whether a process is still there.

mod child;
mod family;
mod pipe;

use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};

pub(crate) use child::{end, is_interrupted, prepare_child, terminal_is_shared};
pub(crate) use family::Family;
pub(crate) use pipe::{is_readable_within, large_pipe};

/// Whether it is certain that no process in our PID namespace has this id.
pub(crate) fn is_gone(pid: u64) -> bool {
    let Some(pid) = i32::try_from(pid).ok().and_then(Pid::from_raw) else {
        return false;
    };
    test_kill_process(pid) == Err(Errno::SRCH)
}

/// Text that is the same for processes that see the same process ids.
pub(crate) fn pid_namespace() -> Option<String> {
    let link = std::fs::read_link("/proc/self/ns/pid").ok()?;
    Some(link.display().to_string())
}

/// The ids of the processes that we can see. Without `/proc` there are none.
pub(super) fn all_process_ids() -> impl Iterator<Item = i32> {
    let listing = std::fs::read_dir("/proc").into_iter().flatten();
    listing.flatten().filter_map(|entry| entry.file_name().to_string_lossy().parse().ok())
}
