//! The calendar clock, and the signal that tells work to stop.

mod moment;
mod stop;

use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

pub(crate) use moment::parse_moment;
pub use stop::{Stop, Stopped};

/// This variable starts the clock at another instant, to rehearse schedules and retention.
const VARIABLE: &str = "ARIUS_RUN_NOW";

#[derive(Debug, thiserror::Error)]
#[error("{VARIABLE} is not an RFC 3339 time: {0}")]
pub(crate) struct InvalidStartTime(jiff::Error);

/// Where snapshots, schedules, retention and audits get the date.
#[derive(Clone, Copy, Debug, Default)]
pub struct Clock {
    offset: SignedDuration,
}

impl Clock {
    pub(crate) fn from_environment() -> Result<Self, InvalidStartTime> {
        let Ok(text) = std::env::var(VARIABLE) else {
            return Ok(Self::default());
        };
        let start = text.parse().map_err(InvalidStartTime)?;
        Ok(Self::starting_at(start))
    }

    pub(crate) fn starting_at(start: Timestamp) -> Self {
        Self { offset: start.duration_since(Timestamp::now()) }
    }

    pub fn now(&self) -> Timestamp {
        Timestamp::now().checked_add(self.offset).unwrap_or(Timestamp::MAX)
    }
}

/// The value of `TZ`, if it names no time zone. Local time is then UTC.
pub(crate) fn unknown_zone() -> Option<String> {
    let name = std::env::var_os("TZ")?;
    TimeZone::try_system().is_err().then(|| name.to_string_lossy().into_owned())
}
