//! The pipe that carries a program's output.

use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::AsRawFd;
use std::time::Duration;

use crate::platform::unix::os;

pub(crate) fn large_pipe() -> io::Result<(PipeReader, PipeWriter)> {
    let (pipe, writer) = io::pipe()?;
    os::processes::enlarge_pipe(&pipe);
    Ok((pipe, writer))
}

/// A pipe that nobody writes to any more counts as readable.
pub(crate) fn is_readable_within(pipe: &PipeReader, time: Duration) -> io::Result<bool> {
    let mut request = libc::pollfd { fd: pipe.as_raw_fd(), events: libc::POLLIN, revents: 0 };
    // SAFETY: `request` is the one entry that the call is told of, and outlives it.
    let ready = unsafe { libc::poll(&mut request, 1, time.as_millis() as libc::c_int) };
    if ready >= 0 {
        return Ok(ready > 0);
    }
    let error = io::Error::last_os_error();
    if error.kind() == io::ErrorKind::Interrupted { Ok(false) } else { Err(error) }
}
