//! A writer's lock that needs only put, list and delete.
//!
//! A writer puts an empty *claim* under a name of its own, and then lists. It holds the lock if no other live claim is
//! there. Of two writers, at least one sees the other. The holder then puts a new *heartbeat* every few seconds.
//! A claim is named `HOLDER.NONCE`, and its heartbeats `HOLDER.NONCE.COUNT`.
//!
//! A claim that gets no heartbeat for a whole lease, by the waiter's own clock, is dead. No two hosts' clocks are ever
//! compared. A writer deletes dead claims before it goes on, so a holder whose claim is still there was never replaced.

mod held;
#[cfg(test)]
mod tests;
mod waiter;

use std::time::Duration;

use jiff::Timestamp;

use super::Result;
pub(super) use held::ListLock;
pub(super) use waiter::Waiter;

/// How a store keeps the lock's entries. A listing must show every put and delete that ended before our last put began.
pub(super) trait Entries: Send + Sync + 'static {
    fn put(&self, name: &str) -> Result<()>;

    fn list(&self) -> Result<Vec<Entry>>;

    /// Succeeds if the entry is already gone.
    fn delete(&self, name: &str) -> Result<()>;

    /// What to record about this process, for [`Entries::has_died`]. It holds no dot.
    fn holder(&self) -> String;

    /// Whether there is proof that a holder is dead. It has been `silent` for so long, by the store's clock.
    fn has_died(&self, holder: &str, silent: Duration) -> bool;
}

/// A claim or a heartbeat.
pub(super) struct Entry {
    pub(super) name: String,
    /// By the store's clock.
    pub(super) modified: Timestamp,
}

#[derive(Clone, Copy)]
pub(super) struct Timing {
    lease: Duration,
    heartbeat: Duration,
}

impl Timing {
    pub(super) const DEFAULT: Self = Self { lease: Duration::from_secs(30), heartbeat: Duration::from_secs(2) };

    /// For a store that bills each heartbeat.
    pub(super) fn with_heartbeat(heartbeat: Duration) -> Self {
        Self { heartbeat, ..Self::DEFAULT }
    }

    /// For how long after a heartbeat the holder may start a write. The rest of the lease lets that write land.
    fn safe_period(self) -> Duration {
        self.lease / 2
    }
}
