//! Running another program so that it can use the terminal, and can be ended with all that it started.

use std::io;
use std::process::{Child, ExitStatus};
use std::time::Duration;

use crate::clock::Stopped;
use crate::platform::sys::process::{Family, end, is_interrupted, terminal_is_shared};

pub(super) const MAX_POLL: Duration = Duration::from_millis(50);
/// Ctrl-C reaches the child and us at once, and the child may die before our own handler has run.
const TIME_TO_HEAR_CTRL_C: Duration = Duration::from_millis(200);

#[derive(Debug, thiserror::Error)]
pub(crate) enum WaitError {
    /// The child was ended, because the caller would wait no longer.
    #[error(transparent)]
    Stopped(#[from] Stopped),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Waits for `child` while `go_on` allows, then ends it and all that it started.
pub(crate) fn wait_or_end(mut child: Child, go_on: impl Fn() -> Result<(), Stopped>) -> Result<ExitStatus, WaitError> {
    let mut family = Family::of(&child);
    wait(&mut child, &mut family, go_on)
}

pub(super) fn wait(
    child: &mut Child,
    family: &mut Family,
    go_on: impl Fn() -> Result<(), Stopped>,
) -> Result<ExitStatus, WaitError> {
    let mut pause = Duration::from_millis(1);
    loop {
        let status = child.try_wait()?;
        if let Some(status) = status
            && status.success()
        {
            return Ok(status);
        }
        if status.is_some() {
            wait_to_hear_ctrl_c();
        }
        if let Err(stopped) = go_on() {
            end(child, family)?;
            return Err(stopped.into());
        }
        if let Some(status) = status {
            // What the child started may have survived the Ctrl-C that killed it.
            if is_interrupted(status) {
                end(child, family)?;
            }
            return Ok(status);
        }
        std::thread::sleep(pause);
        pause = MAX_POLL.min(pause * 2);
    }
}

/// Call once a child has ended, before asking whether a stop was requested.
pub(super) fn wait_to_hear_ctrl_c() {
    if terminal_is_shared() {
        std::thread::sleep(TIME_TO_HEAR_CTRL_C);
    }
}
