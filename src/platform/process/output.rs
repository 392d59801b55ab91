//! Reading what another program prints, so that output which was cut short never passes for the whole.

use std::io::{self, PipeReader, Read};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use super::child::{self, MAX_POLL};
use crate::clock::Stop;
use crate::platform::sys::process::{Family, end, is_readable_within, large_pipe, prepare_child};

/// How long the output may stay open and silent after the program has ended.
const MAX_SILENCE_AFTER_EXIT: Duration = Duration::from_secs(5);

/// A running program's stdout. It ends only once the program has succeeded; otherwise the last read fails.
///
/// Dropping it before then ends the program, and all that the program started.
pub(crate) struct ChildOutput {
    child: Child,
    family: Family,
    pipe: PipeReader,
    stop: Stop,
    has_succeeded: bool,
}

impl ChildOutput {
    /// The program has no input, and shares our stderr.
    pub(crate) fn spawn(mut command: Command, stop: &Stop) -> io::Result<Self> {
        let (pipe, stdout) = large_pipe()?;
        let child = prepare_child(&mut command).stdin(Stdio::null()).stdout(stdout).spawn()?;
        Ok(Self { family: Family::of(&child), child, pipe, stop: stop.clone(), has_succeeded: false })
    }

    fn wait_for_output(&mut self) -> io::Result<()> {
        let mut exit_seen = None;
        loop {
            self.stop.check().map_err(io::Error::other)?;
            if is_readable_within(&self.pipe, MAX_POLL)? {
                return Ok(());
            }
            let Some(status) = self.child.try_wait()? else { continue };
            self.require_success(status)?;
            if exit_seen.get_or_insert_with(Instant::now).elapsed() >= MAX_SILENCE_AFTER_EXIT {
                return Err(io::Error::other("it left a process behind that holds its output open"));
            }
        }
    }

    fn wait_for_success(&mut self) -> io::Result<()> {
        let status = child::wait(&mut self.child, &mut self.family, || self.stop.check()).map_err(io::Error::other)?;
        self.require_success(status)?;
        self.has_succeeded = true;
        Ok(())
    }

    fn require_success(&self, status: ExitStatus) -> io::Result<()> {
        // A program may answer Ctrl-C by ending its output early, and exiting with 0.
        child::wait_to_hear_ctrl_c();
        self.stop.check().map_err(io::Error::other)?;
        if status.success() { Ok(()) } else { Err(io::Error::other(status.to_string())) }
    }
}

impl Read for ChildOutput {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.has_succeeded || buffer.is_empty() {
            return Ok(0);
        }
        self.wait_for_output()?;
        let length = self.pipe.read(buffer)?;
        if length == 0 {
            self.wait_for_success()?;
        }
        Ok(length)
    }
}

impl Drop for ChildOutput {
    fn drop(&mut self) {
        if !self.has_succeeded {
            let _ = end(&mut self.child, &mut self.family);
        }
    }
}
