//! What `/proc` shows of other processes, and the pipes to them.

use std::fs;
use std::io::PipeReader;
use std::os::fd::AsRawFd;

use crate::platform::unix::process::Process;

/// The most that any user may ask for. It lets the program work on while we are busy.
const PIPE_BYTES: libc::c_int = 1 << 20;

/// The ids of the processes that we can see. Without `/proc` there are none.
pub(crate) fn all_ids() -> impl Iterator<Item = i32> {
    let listing = fs::read_dir("/proc").into_iter().flatten();
    listing.flatten().filter_map(|entry| entry.file_name().to_string_lossy().parse().ok())
}

/// See proc_pid_stat(5). The program's name comes before these fields, and may hold any character.
pub(crate) fn describe(id: i32) -> Option<Process> {
    let bytes = fs::read(format!("/proc/{id}/stat")).ok()?;
    let text = String::from_utf8_lossy(&bytes);
    let (_, after_name) = text.rsplit_once(") ")?;
    let fields: Vec<_> = after_name.split(' ').collect();
    Some(Process {
        id,
        is_zombie: *fields.first()? == "Z",
        parent: fields.get(1)?.parse().ok()?,
        group: fields.get(2)?.parse().ok()?,
        session: fields.get(3)?.parse().ok()?,
        started: fields.get(19)?.parse().ok()?,
    })
}

/// The variables that a process started with. Each ends in NUL.
pub(crate) fn environment(id: i32) -> Option<Vec<u8>> {
    fs::read(format!("/proc/{id}/environ")).ok()
}

/// Text that is the same for processes that see the same process ids.
pub(crate) fn pid_namespace() -> Option<String> {
    let link = fs::read_link("/proc/self/ns/pid").ok()?;
    Some(link.display().to_string())
}

pub(crate) fn enlarge_pipe(pipe: &PipeReader) {
    // SAFETY: the call takes an open descriptor and a number. If it is refused, the pipe is only slower.
    unsafe { libc::fcntl(pipe.as_raw_fd(), libc::F_SETPIPE_SZ, PIPE_BYTES) };
}
