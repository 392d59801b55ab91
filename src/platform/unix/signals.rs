//! The signals that ask a process to end, or to read its settings again.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

/// Calls `handle`, on a thread of its own, for each SIGINT or SIGTERM.
pub(crate) fn on_termination(handle: impl Fn() + Send + Sync + 'static) -> io::Result<()> {
    let mut signals = Signals::new([SIGINT, SIGTERM])?;
    std::thread::Builder::new().spawn(move || {
        for _ in signals.forever() {
            handle();
        }
    })?;
    Ok(())
}

/// A flag that SIGHUP sets.
pub(crate) fn hangup_flag() -> io::Result<Arc<AtomicBool>> {
    let flag = Arc::default();
    signal_hook::flag::register(SIGHUP, Arc::clone(&flag))?;
    Ok(flag)
}

/// Ends the process without running any clean-up, which another thread could block.
pub(crate) fn exit_at_once(code: u8) -> ! {
    signal_hook::low_level::exit(code.into())
}
