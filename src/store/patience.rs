//! How long a store is waited for.

use std::time::Duration;

use super::{Error, ErrorKind, Result};

/// How often a wait looks at the stop signal.
pub(super) const POLL: Duration = Duration::from_millis(100);

/// How long a connection may be silent. The other waits are fractions and multiples of it.
#[derive(Clone, Copy, Debug)]
pub struct Patience(pub Duration);

impl Default for Patience {
    fn default() -> Self {
        Self(Duration::from_secs(60))
    }
}

impl Patience {
    /// Shortens or stretches every wait, to rehearse stalls and outages.
    pub const VARIABLE: &str = "ARIUS_RUN_PATIENCE";

    pub(super) fn from_environment() -> Result<Self> {
        let Ok(text) = std::env::var(Self::VARIABLE) else { return Ok(Self::default()) };
        let allowed = Duration::from_millis(100)..=Duration::from_secs(3600);
        match humantime::parse_duration(&text) {
            Ok(silence) if allowed.contains(&silence) => Ok(Self(silence)),
            _ => Err(Error::new(ErrorKind::Other, Self::VARIABLE, "expected a duration from 100ms to 1h")),
        }
    }

    pub(super) fn outage(self) -> Duration {
        self.0 * 10
    }

    /// The longest pause after so many failures in a row.
    pub(super) fn backoff(self, failures: u32) -> Duration {
        (self.0 / 240).saturating_mul(2u32.saturating_pow(failures.saturating_sub(1))).min(self.0 / 2)
    }

    pub(super) fn lease_renewal(self) -> Duration {
        (self.0 / 12).min(Duration::from_secs(5))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_double_from_a_quarter_second_to_half_a_minute() {
        let pauses = [1, 2, 3, 8, 1000].map(|failures| Patience::default().backoff(failures).as_millis());
        assert_eq!(pauses, [250, 500, 1000, 30_000, 30_000]);
        assert_eq!(Patience::default().outage(), Duration::from_secs(600));
    }
}
