//! Running another program so that it can use the terminal, and can be ended with all that it started.

use std::fs::File;
use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus};
use std::time::{Duration, Instant};

use rustix::process::{Signal, getpgrp};
use rustix::termios::{LocalModes, OptionalActions, tcgetattr, tcgetpgrp, tcsetattr};

use super::family::{self, Family};

const POLL: Duration = Duration::from_millis(50);
const TIME_TO_EXIT: Duration = Duration::from_secs(2);

/// Call before spawning a child that may have to be ended.
pub(crate) fn prepare_child(command: &mut Command) -> &mut Command {
    command.env(family::MARKER, std::process::id().to_string());
    // The kernel stops a process that reads the terminal from outside its foreground group.
    if terminal().is_none() {
        command.process_group(0);
    }
    command
}

/// Whether Ctrl-C ended the program.
pub(crate) fn is_interrupted(status: ExitStatus) -> bool {
    status.signal() == Some(libc::SIGINT)
}

/// Whether a child gets the Ctrl-C that we get.
pub(crate) fn terminal_is_shared() -> bool {
    terminal().is_some()
}

/// Asks the family to end, and kills it if it does not.
pub(crate) fn end(child: &mut Child, family: &mut Family) -> io::Result<()> {
    tracing::debug!(pid = child.id(), "ending a child process");
    family.signal(Signal::TERM);
    // A stopped process handles no signal until it continues.
    family.signal(Signal::CONT);
    let asked = Instant::now();
    while child.try_wait()?.is_none() || family.is_alive() {
        if asked.elapsed() > TIME_TO_EXIT {
            family.signal(Signal::KILL);
            let _ = child.kill();
            std::thread::sleep(POLL);
            let _ = child.try_wait();
            break;
        }
        std::thread::sleep(POLL);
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
