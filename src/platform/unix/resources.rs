//! The descriptors and disk space that this process may use.

use std::io;
use std::path::Path;
use std::sync::LazyLock;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::os::system::{ENOUGH_OPEN_FILES, NARROWEST_USAGE};
use super::{os, umask};

/// Call this first in `main`, before there is any other thread.
pub fn prepare_process() {
    raise_open_file_limit();
    // Once there are threads, each doubling of the descriptor table stalls them all for milliseconds. Taking one high
    // descriptor makes the table grow now.
    let _ = rustix::io::fcntl_dupfd_cloexec(io::stderr(), open_file_limit() as i32 / 4 - 1);
    // A write past a file size limit should fail as on a full disk, and not kill us.
    // SAFETY: ignoring a signal has no preconditions.
    unsafe { libc::signal(libc::SIGXFSZ, libc::SIG_IGN) };
    umask();
    os::system::prepare_process();
}

/// Scans and restores hold a descriptor for each folder that is under way.
fn raise_open_file_limit() {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let wanted = open_file_limit() as u64;
    if current.is_some_and(|current| current < wanted) {
        let _ = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum });
    }
}

/// How many files the process may have open, once it is prepared.
pub(crate) fn open_file_limit() -> usize {
    static HARD_LIMIT: LazyLock<u64> = LazyLock::new(|| getrlimit(Resource::Nofile).maximum.unwrap_or(u64::MAX));
    ENOUGH_OPEN_FILES.min(*HARD_LIMIT) as usize
}

/// How many bytes an ordinary user can still write to the file system of this folder.
pub(crate) fn free_space(folder: &Path) -> io::Result<u64> {
    let usage = rustix::fs::statvfs(folder)?;
    Ok(usage.f_bavail.saturating_mul(usage.f_frsize))
}

/// A count that grows whenever a read by this thread is not served from the page cache.
pub(crate) fn blocks_read_by_thread() -> u64 {
    // SAFETY: all zeros are a valid `rusage`, and the call only fills it in.
    let mut usage: libc::rusage = unsafe { std::mem::zeroed() };
    // SAFETY: as above.
    unsafe { libc::getrusage(NARROWEST_USAGE, &mut usage) };
    usage.ru_inblock as u64
}
