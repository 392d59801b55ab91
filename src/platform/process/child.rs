//! Running another program so that it can use the terminal, and can be ended with all that it started.

use std::fs::File;
use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus};
use std::time::{Duration, Instant};

use rustix::process::{Signal, getpgrp};
use rustix::termios::{LocalModes, OptionalActions, tcgetattr, tcgetpgrp, tcsetattr};

use super::family::{self, Family};
use crate::clock::Stopped;

pub(super) const MAX_POLL: Duration = Duration::from_millis(50);
const TIME_TO_EXIT: Duration = Duration::from_secs(2);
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

/// Call before spawning a child for [`wait_or_end`].
pub(crate) fn prepare_child(command: &mut Command) -> &mut Command {
    command.env(family::MARKER, std::process::id().to_string());
    // The kernel stops a process that reads the terminal from outside its foreground group.
    if terminal().is_none() {
        command.process_group(0);
    }
    command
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
            if status.signal() == Some(libc::SIGINT) {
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
    if terminal().is_some() {
        std::thread::sleep(TIME_TO_HEAR_CTRL_C);
    }
}

/// Asks the family to end, and kills it if it does not.
pub(super) fn end(child: &mut Child, family: &mut Family) -> io::Result<()> {
    tracing::debug!(pid = child.id(), "ending a child process");
    family.signal(Signal::TERM);
    // A stopped process handles no signal until it continues.
    family.signal(Signal::CONT);
    let asked = Instant::now();
    while child.try_wait()?.is_none() || family.is_alive() {
        if asked.elapsed() > TIME_TO_EXIT {
            family.signal(Signal::KILL);
            let _ = child.kill();
            std::thread::sleep(MAX_POLL);
            let _ = child.try_wait();
            break;
        }
        std::thread::sleep(MAX_POLL);
    }
    restore_echo();
    Ok(())
}

/// A program that is ended at a password prompt leaves the terminal showing nothing that is typed.
fn restore_echo() {
    let Some(terminal) = terminal() else { return };
    if tcgetpgrp(&terminal) != Ok(getpgrp()) {
        return;
    }
    if let Ok(mut modes) = tcgetattr(&terminal) {
        modes.local_modes.insert(LocalModes::ECHO);
        let _ = tcsetattr(&terminal, OptionalActions::Now, &modes);
    }
}

fn terminal() -> Option<File> {
    File::open("/dev/tty").ok()
}
