//! The console events that ask a process to end.

use std::io;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

use windows_sys::Win32::System::Console::{CTRL_BREAK_EVENT, CTRL_C_EVENT, CTRL_LOGOFF_EVENT, SetConsoleCtrlHandler};
use windows_sys::Win32::System::Threading::{GetCurrentProcess, TerminateProcess};
use windows_sys::core::BOOL;

use super::errors::check;

static HANDLER: OnceLock<Box<dyn Fn() + Send + Sync>> = OnceLock::new();

/// Calls `handle`, on a thread of its own, for Ctrl-C, Ctrl-Break, a closed console and a shutdown.
pub(crate) fn on_termination(handle: impl Fn() + Send + Sync + 'static) -> io::Result<()> {
    HANDLER.set(Box::new(handle)).map_err(|_| io::Error::other("console events have a handler already"))?;
    // SAFETY: the function lasts as long as the process.
    check(unsafe { SetConsoleCtrlHandler(Some(on_event), 1) })
}

extern "system" fn on_event(event: u32) -> BOOL {
    const HANDLED: BOOL = 1;
    // Only a process outside any session gets this, when anybody at all logs off.
    if event == CTRL_LOGOFF_EVENT {
        return HANDLED;
    }
    if let Some(handle) = HANDLER.get() {
        handle();
    }
    if event == CTRL_C_EVENT || event == CTRL_BREAK_EVENT {
        return HANDLED;
    }
    // The process is ended once this returns. Until then it has a few seconds to stop by itself.
    loop {
        std::thread::park();
    }
}

/// Windows has no SIGHUP, so nothing sets this flag.
pub(crate) fn hangup_flag() -> io::Result<Arc<AtomicBool>> {
    Ok(Arc::default())
}

/// Ends the process without running any clean-up, which another thread could block.
pub(crate) fn exit_at_once(code: u8) -> ! {
    // SAFETY: a process may always end itself.
    unsafe { TerminateProcess(GetCurrentProcess(), code.into()) };
    std::process::abort()
}
