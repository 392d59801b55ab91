//! The pipe that carries a program's output.

use std::io::{self, PipeReader, PipeWriter};
use std::os::windows::io::FromRawHandle;
use std::ptr::{null, null_mut};
use std::time::{Duration, Instant};

use windows_sys::Win32::System::Pipes::{CreatePipe, PeekNamedPipe};

use crate::platform::sys::errors::check;
use crate::platform::sys::handle::raw;

/// It lets the program work on while we are busy, or asleep between two looks.
const PIPE_BYTES: u32 = 4 << 20;
const POLL: Duration = Duration::from_millis(1);

pub(crate) fn large_pipe() -> io::Result<(PipeReader, PipeWriter)> {
    let mut reader = null_mut();
    let mut writer = null_mut();
    // SAFETY: the call only fills in the two handles, which are then ours alone.
    unsafe {
        check(CreatePipe(&mut reader, &mut writer, null(), PIPE_BYTES))?;
        Ok((PipeReader::from_raw_handle(reader), PipeWriter::from_raw_handle(writer)))
    }
}

/// A pipe that nobody writes to any more counts as readable. Windows cannot wait on such a pipe, so this polls.
pub(crate) fn is_readable_within(pipe: &PipeReader, time: Duration) -> io::Result<bool> {
    let start = Instant::now();
    while start.elapsed() < time {
        let mut available = 0;
        // SAFETY: the handle is open, and the call skips the answers that are null.
        match check(unsafe { PeekNamedPipe(raw(pipe), null_mut(), 0, null_mut(), &mut available, null_mut()) }) {
            Ok(()) if available == 0 => std::thread::sleep(POLL),
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => return Err(error),
            _ => return Ok(true),
        }
    }
    Ok(false)
}
