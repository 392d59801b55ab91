//! The calendar clock, and the signal that tells work to stop.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use jiff::{SignedDuration, Timestamp};

/// Where snapshots, schedules, retention and audits get the date.
#[derive(Clone, Copy, Debug, Default)]
pub struct Clock {
    offset: SignedDuration,
}

impl Clock {
    /// Starts the clock at another instant, to rehearse schedules and retention.
    pub const VARIABLE: &str = "ARIUS_RUN_NOW";

    pub fn from_environment() -> Result<Self> {
        let Ok(text) = std::env::var(Self::VARIABLE) else { return Ok(Self::default()) };
        let start = text.parse().with_context(|| format!("{} is not an RFC 3339 time", Self::VARIABLE))?;
        Ok(Self::starting_at(start))
    }

    pub fn starting_at(start: Timestamp) -> Self {
        Self { offset: start.duration_since(Timestamp::now()) }
    }

    pub fn now(&self) -> Timestamp {
        Timestamp::now().checked_add(self.offset).unwrap_or(Timestamp::MAX)
    }
}

/// The error of work that was cut short, and will carry on next time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Stopped {
    #[error("stopped on request; what was stored is kept, and the next run carries on")]
    Requested,
    #[error("time ran out; what was stored is kept, and the next run carries on")]
    TimedOut,
}

/// Tells work to stop. New work ends at once; requests under way get a short grace to finish.
#[derive(Clone, Debug, Default)]
pub struct Stop {
    requested_at: Arc<OnceLock<Instant>>,
    deadline: Option<Instant>,
}

impl Stop {
    const GRACE: Duration = Duration::from_secs(3);
    const POLL: Duration = Duration::from_millis(50);

    pub fn request(&self) {
        self.requested_at.get_or_init(Instant::now);
    }

    /// A signal that fires with this one, and also after `timeout`.
    pub fn with_timeout(&self, timeout: Option<Duration>) -> Self {
        let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        Self { requested_at: self.requested_at.clone(), deadline: deadline.or(self.deadline) }
    }

    /// Fails once no new work should start.
    pub fn check(&self) -> Result<(), Stopped> {
        self.fired_before(Duration::ZERO)
    }

    /// Fails once even requests under way should be abandoned.
    pub fn check_grace(&self) -> Result<(), Stopped> {
        self.fired_before(Self::GRACE)
    }

    /// Sleeps, but wakes to fail as `check` does.
    pub fn sleep(&self, duration: Duration) -> Result<(), Stopped> {
        self.sleep_within(Duration::ZERO, duration)
    }

    /// Sleeps as part of a request under way, and so wakes to fail as `check_grace` does.
    pub fn sleep_with_grace(&self, duration: Duration) -> Result<(), Stopped> {
        self.sleep_within(Self::GRACE, duration)
    }

    fn sleep_within(&self, margin: Duration, duration: Duration) -> Result<(), Stopped> {
        let start = Instant::now();
        loop {
            self.fired_before(margin)?;
            match duration.saturating_sub(start.elapsed()) {
                Duration::ZERO => return Ok(()),
                left => std::thread::sleep(left.min(Self::POLL)),
            }
        }
    }

    fn fired_before(&self, margin: Duration) -> Result<(), Stopped> {
        let passed = |at: &Instant| Instant::now().checked_duration_since(*at).is_some_and(|age| age >= margin);
        if self.requested_at.get().is_some_and(passed) {
            Err(Stopped::Requested)
        } else if self.deadline.as_ref().is_some_and(passed) {
            Err(Stopped::TimedOut)
        } else {
            Ok(())
        }
    }
}
