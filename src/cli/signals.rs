//! What signals mean to a running command.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::Result;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use super::exit::Exit;
use crate::clock::Stop;

/// The first SIGINT or SIGTERM asks work to stop. The second ends the process, which is as safe as any kill.
pub fn stop_on_termination(stop: Stop) -> Result<()> {
    let mut signals = Signals::new([SIGINT, SIGTERM])?;
    std::thread::Builder::new().spawn(move || {
        for _ in signals.forever() {
            if stop.check().is_err() {
                signal_hook::low_level::exit(Exit::TryLater.code().into());
            }
            stop.request();
        }
    })?;
    Ok(())
}

/// A flag that SIGHUP sets.
pub fn hangup_flag() -> Result<Arc<AtomicBool>> {
    let flag = Arc::default();
    signal_hook::flag::register(SIGHUP, Arc::clone(&flag))?;
    Ok(flag)
}
