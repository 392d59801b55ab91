//! Pauses that start short and grow, since a rehydration takes anything from minutes to hours.

use std::time::Duration;

use crate::monitor::Monitor;
use crate::repository::Result;

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const MAX_PAUSE: Duration = Duration::from_secs(15 * 60);

#[derive(Default)]
pub(crate) struct Backoff {
    /// Zero before the first pause.
    last_pause: Duration,
}

impl Backoff {
    /// Says what is `awaited` before the first pause, and again each time once the pauses are at their longest.
    pub(crate) fn sleep(&mut self, awaited: &str, monitor: &Monitor) -> Result<()> {
        if self.last_pause.is_zero() || self.last_pause == MAX_PAUSE {
            monitor.notice(format!("waiting for the rehydration of {awaited}"));
        }
        self.last_pause = (self.last_pause * 2).clamp(FIRST_PAUSE, MAX_PAUSE);
        Ok(monitor.stop.sleep(self.last_pause)?)
    }
}
