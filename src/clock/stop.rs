//! The signal that tells work to stop.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// The error of work that was cut short, and will carry on next time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Stopped {
    #[error("stopped on request; what was stored is kept, and the next run carries on")]
    Requested,
    #[error("time ran out; what was stored is kept, and the next run carries on")]
    TimedOut,
}

/// Tells work to stop. New work ends at once; requests under way get a short grace to finish.
/// Clones share their state.
#[derive(Clone, Debug, Default)]
pub struct Stop {
    requested_at: Arc<OnceLock<Instant>>,
    deadline: Option<Instant>,
    parent: Option<Arc<Stop>>,
    /// Until then, the signal does not count as fired.
    postponed_until: Arc<Mutex<Option<Instant>>>,
}

impl Stop {
    const GRACE: Duration = Duration::from_secs(3);
    const POLL: Duration = Duration::from_millis(50);

    pub fn request(&self) {
        self.requested_at.get_or_init(Instant::now);
    }

    /// A signal that fires with this one, and also after `timeout`.
    pub(crate) fn with_timeout(&self, timeout: Option<Duration>) -> Self {
        let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        Self { deadline: deadline.or(self.deadline), ..self.clone() }
    }

    /// A signal that fires with this one, and that can also be requested alone.
    pub(crate) fn child(&self) -> Self {
        Self { parent: Some(Arc::new(self.clone())), ..Self::default() }
    }

    /// Runs `work` as if the signal had not fired, for at most `limit`. Call it on a [`Self::child`] that only this
    /// operation has.
    pub(crate) fn postpone(&self, limit: Duration, work: impl FnOnce()) {
        *self.postponed_until.lock() = Some(Instant::now() + limit);
        work();
        *self.postponed_until.lock() = None;
    }

    /// Fails once no new work should start.
    pub fn check(&self) -> Result<(), Stopped> {
        self.check_after(Duration::ZERO)
    }

    /// Fails once even requests under way should be abandoned.
    pub(crate) fn check_grace(&self) -> Result<(), Stopped> {
        self.check_after(Self::GRACE)
    }

    /// Sleeps, but wakes to fail as `check` does.
    pub fn sleep(&self, duration: Duration) -> Result<(), Stopped> {
        self.sleep_checking(duration, Duration::ZERO)
    }

    /// Sleeps as part of a request under way, and so wakes to fail as `check_grace` does.
    pub(crate) fn sleep_with_grace(&self, duration: Duration) -> Result<(), Stopped> {
        self.sleep_checking(duration, Self::GRACE)
    }

    fn sleep_checking(&self, duration: Duration, grace: Duration) -> Result<(), Stopped> {
        let start = Instant::now();
        loop {
            self.check_after(grace)?;
            let left = duration.saturating_sub(start.elapsed());
            if left.is_zero() {
                return Ok(());
            }
            std::thread::sleep(left.min(Self::POLL));
        }
    }

    fn check_after(&self, grace: Duration) -> Result<(), Stopped> {
        match self.check_fired(grace) {
            Err(_) if self.postponed_until.lock().is_some_and(|until| Instant::now() < until) => Ok(()),
            outcome => outcome,
        }
    }

    /// Fails if the signal fired at least `grace` ago.
    fn check_fired(&self, grace: Duration) -> Result<(), Stopped> {
        if let Some(parent) = &self.parent {
            parent.check_after(grace)?;
        }
        let has_passed = |at: Instant| Instant::now().checked_duration_since(at).is_some_and(|age| age >= grace);
        if self.requested_at.get().copied().is_some_and(has_passed) {
            Err(Stopped::Requested)
        } else if self.deadline.is_some_and(has_passed) {
            Err(Stopped::TimedOut)
        } else {
            Ok(())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_reaches_derived_signals_and_a_timeout_stays_with_its_own() {
        let stop = Stop::default();
        let timed = stop.with_timeout(Some(Duration::ZERO));
        assert_eq!(timed.check(), Err(Stopped::TimedOut));
        assert_eq!(stop.check(), Ok(()));

        stop.child().request();
        assert_eq!(stop.check(), Ok(()));

        let endless = stop.child().with_timeout(Some(Duration::MAX));
        stop.request();
        assert_eq!(endless.sleep(Duration::MAX), Err(Stopped::Requested));
    }
}
