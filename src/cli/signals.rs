//! What signals mean to a running command.

use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::Result;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use super::exit::Exit;
use crate::clock::Stop;

static IS_ASKING: AtomicBool = AtomicBool::new(false);

/// The first SIGINT or SIGTERM asks work to stop. The second ends the process, which is as safe as any kill.
pub(super) fn stop_on_termination(stop: Stop) -> Result<()> {
    let mut signals = Signals::new([SIGINT, SIGTERM])?;
    std::thread::Builder::new().spawn(move || {
        for _ in signals.forever() {
            let is_asking = IS_ASKING.load(Relaxed);
            if is_asking {
                let _ = writeln!(std::io::stderr());
            }
            if stop.check().is_err() || is_asking {
                signal_hook::low_level::exit(Exit::TryLater.code().into());
            }
            stop.request();
        }
    })?;
    Ok(())
}

/// A read from the terminal cannot be asked to stop, so meanwhile the first signal ends the process.
pub(super) fn while_asking<T>(read: impl FnOnce() -> T) -> T {
    IS_ASKING.store(true, Relaxed);
    let answer = read();
    IS_ASKING.store(false, Relaxed);
    answer
}

/// A flag that SIGHUP sets.
pub(super) fn hangup_flag() -> Result<Arc<AtomicBool>> {
    let flag = Arc::default();
    signal_hook::flag::register(SIGHUP, Arc::clone(&flag))?;
    Ok(flag)
}
