//! How long to wait for a store.

use std::time::Duration;

use super::{Error, ErrorKind, Result};

/// All of a store's timeouts, derived from one duration: how long a connection may be silent.
#[derive(Clone, Copy, Debug)]
pub struct Timeouts(pub Duration);

impl Default for Timeouts {
    fn default() -> Self {
        Self(Duration::from_secs(60))
    }
}

impl Timeouts {
    /// This variable shortens or stretches every wait, to rehearse stalls and outages.
    const VARIABLE: &str = "ARIUS_RUN_PATIENCE";

    pub(super) fn from_environment() -> Result<Self> {
        let Ok(text) = std::env::var(Self::VARIABLE) else {
            return Ok(Self::default());
        };
        let allowed = Duration::from_millis(100)..=Duration::from_secs(3600);
        match humantime::parse_duration(&text) {
            Ok(silence) if allowed.contains(&silence) => Ok(Self(silence)),
            _ => Err(Error::new(ErrorKind::Other, Self::VARIABLE, "expected a duration from 100ms to 1h")),
        }
    }

    /// How long a connection may be silent.
    pub(super) fn silence(self) -> Duration {
        self.0
    }

    /// How long a failing request is retried.
    pub(super) fn outage(self) -> Duration {
        self.silence() * 10
    }

    /// The longest pause after so many failures in a row. It doubles with each failure.
    pub(super) fn backoff(self, failures: u32) -> Duration {
        let first = self.silence() / 240;
        let longest = self.silence() / 2;
        let factor = 2u32.saturating_pow(failures.saturating_sub(1));
        first.saturating_mul(factor).min(longest)
    }

    /// How often a lease is renewed.
    pub(super) fn lease_renewal(self) -> Duration {
        (self.silence() / 12).min(Duration::from_secs(5))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_double_from_a_quarter_second_to_half_a_minute() {
        let pauses = [1, 2, 3, 8, 1000].map(|failures| Timeouts::default().backoff(failures).as_millis());
        assert_eq!(pauses, [250, 500, 1000, 30_000, 30_000]);
        assert_eq!(Timeouts::default().outage(), Duration::from_secs(600));
    }
}
