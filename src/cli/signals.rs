//! What signals mean to a running command.

use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::Result;

use super::exit::Exit;
use crate::clock::Stop;
use crate::platform::signals;

static IS_ASKING: AtomicBool = AtomicBool::new(false);

/// The first SIGINT or SIGTERM asks work to stop. The second ends the process, which is as safe as any kill.
pub(super) fn stop_on_termination(stop: Stop) -> Result<()> {
    signals::on_termination(move || {
        let is_asking = IS_ASKING.load(Relaxed);
        if is_asking {
            let _ = writeln!(std::io::stderr());
        }
        if stop.check().is_err() || is_asking {
            signals::exit_at_once(Exit::TryLater.code());
        }
        stop.request();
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
