//! Running another program so that it can be ended with all that it started.

use std::io::{self, IsTerminal};
use std::os::windows::io::{FromRawHandle, OwnedHandle};
use std::process::{Child, Command, ExitStatus};
use std::ptr::null;

use windows_sys::Win32::Foundation::STATUS_CONTROL_C_EXIT;
use windows_sys::Win32::System::JobObjects::{AssignProcessToJobObject, CreateJobObjectW, TerminateJobObject};

use crate::platform::sys::errors::check;
use crate::platform::sys::handle::raw;

/// A child and its descendants, which Windows keeps together in a job.
pub(crate) struct Family {
    /// Without it, only the child itself can be ended.
    job: Option<OwnedHandle>,
}

impl Family {
    pub(crate) fn of(child: &Child) -> Self {
        Self { job: job_with(child).ok() }
    }
}

fn job_with(child: &Child) -> io::Result<OwnedHandle> {
    // SAFETY: both arguments are optional.
    let job = unsafe { CreateJobObjectW(null(), null()) };
    if job.is_null() {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the handle is new, and nothing else owns it.
    let job = unsafe { OwnedHandle::from_raw_handle(job) };
    // SAFETY: both handles are open.
    check(unsafe { AssignProcessToJobObject(raw(&job), raw(child)) })?;
    Ok(job)
}

/// Call before spawning a child that may have to be ended.
pub(crate) fn prepare_child(command: &mut Command) -> &mut Command {
    command.env("ARIUS_RUN_PID", std::process::id().to_string())
}

/// Whether Ctrl-C ended the program.
pub(crate) fn is_interrupted(status: ExitStatus) -> bool {
    status.code() == Some(STATUS_CONTROL_C_EXIT)
}

/// Whether a child gets the Ctrl-C that we get.
pub(crate) fn terminal_is_shared() -> bool {
    io::stdin().is_terminal() || io::stderr().is_terminal()
}

/// Ends the family at once. Windows has no way to ask it first.
pub(crate) fn end(child: &mut Child, family: &mut Family) -> io::Result<()> {
    tracing::debug!(pid = child.id(), "ending a child process");
    if let Some(job) = &family.job {
        // SAFETY: the handle is open.
        unsafe { TerminateJobObject(raw(job), 1) };
    }
    // It has usually ended with its job.
    let _ = child.kill();
    child.try_wait()?;
    Ok(())
}
