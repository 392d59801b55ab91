//! Keeps traffic within the bandwidth timetables.
//!
//! Transfers book consecutive turns, each as long as its bytes take at the limit. An upload waits for its turn before
//! its request starts, so the wait counts against no deadline. Azure's transport then spreads the body over the turn.

use std::io::{self, Read};
use std::num::NonZeroU64;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::tz::TimeZone;
use parking_lot::Mutex;

use super::Result;
use super::layer::{Call, Layer, Origin};
use crate::clock::{Clock, Stop};
use crate::timetable::Timetable;

/// Idle time that may be made up for, so that oversleeping does not lower the rate.
const CREDIT: Duration = Duration::from_millis(100);

/// Bytes a second.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Rate(NonZeroU64);

impl Rate {
    pub fn time_for(self, bytes: u64) -> Duration {
        Duration::from_secs_f64(bytes as f64 / self.0.get() as f64)
    }

    /// How much to move at once: about a twentieth of a second's worth.
    pub fn piece(self) -> usize {
        (self.0.get() / 20).clamp(512, 256 << 10) as usize
    }
}

/// A timetable, read by the local clock.
#[derive(Clone, Debug, Default)]
pub(super) struct Limit {
    pub timetable: Timetable,
    pub clock: Clock,
}

impl Limit {
    pub fn now(&self) -> Option<Rate> {
        if self.timetable.0.is_empty() {
            return None;
        }
        self.timetable.limit_at(self.clock.now().to_zoned_datetime(TimeZone::system()).time()).map(Rate)
    }
}

/// One direction of the link.
struct Lane {
    limit: Limit,
    booked_until: Mutex<Instant>,
}

impl Lane {
    fn new(limit: Limit) -> Self {
        Self { limit, booked_until: Mutex::new(Instant::now()) }
    }

    /// Books the next turn, and returns how far off it is.
    fn book(&self, bytes: u64, rate: Rate, now: Instant) -> Duration {
        let mut booked_until = self.booked_until.lock();
        let start = now.checked_sub(CREDIT).unwrap_or(now).max(*booked_until);
        *booked_until = start + rate.time_for(bytes);
        start.saturating_duration_since(now)
    }

    fn await_turn(&self, bytes: usize, stop: &Stop) -> Result<()> {
        let Some(rate) = self.limit.now().filter(|_| bytes > 0) else { return Ok(()) };
        let now = Instant::now();
        let turn = now + self.book(bytes as u64, rate, now);
        // The timetable may lift the limit meanwhile.
        while Instant::now() < turn && self.limit.now().is_some() {
            stop.sleep_with_grace(turn.saturating_duration_since(Instant::now()).min(Duration::from_secs(1)))?;
        }
        Ok(())
    }
}

pub(super) struct Throttle {
    up: Lane,
    down: Lane,
    stop: Stop,
}

impl Throttle {
    pub fn new(up: Limit, down: Limit, stop: &Stop) -> Self {
        Self { up: Lane::new(up), down: Lane::new(down), stop: stop.clone() }
    }
}

impl Layer for Throttle {
    fn around<T>(&self, call: Call, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
        if let Call::Write { bytes } = call {
            self.up.await_turn(bytes as usize, &self.stop)?;
        }
        attempt()
    }

    fn body(self: Arc<Self>, body: Box<dyn Read + Send>, _: Origin<'_>) -> Box<dyn Read + Send> {
        Box::new(ThrottledBody { throttle: self, body })
    }
}

struct ThrottledBody {
    throttle: Arc<Throttle>,
    body: Box<dyn Read + Send>,
}

impl Read for ThrottledBody {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Throttle { down, stop, .. } = &*self.throttle;
        let Some(rate) = down.limit.now() else { return self.body.read(buffer) };
        let piece = rate.piece().min(buffer.len());
        let count = self.body.read(&mut buffer[..piece])?;
        down.await_turn(count, stop)?;
        Ok(count)
    }
}

#[cfg(test)]
mod tests {
    use jiff::civil::{date, time};

    use super::*;

    const KILOBYTE_A_SECOND: Rate = Rate(NonZeroU64::new(1000).unwrap());

    #[test]
    fn transfers_take_consecutive_turns() {
        let lane = Lane::new(Limit::default());
        let now = *lane.booked_until.lock();
        let waits = [2000, 500, 1].map(|bytes| lane.book(bytes, KILOBYTE_A_SECOND, now).as_millis());
        assert_eq!(waits, [0, 2000, 2500]);
    }

    #[test]
    fn an_idle_hour_earns_no_burst() {
        let lane = Lane::new(Limit::default());
        let later = Instant::now() + Duration::from_secs(3600);
        let waits = [1000; 3].map(|bytes| lane.book(bytes, KILOBYTE_A_SECOND, later).as_millis());
        assert_eq!(waits, [0, 900, 1900]);
    }

    #[test]
    fn the_limit_follows_local_time() {
        let timetable = Timetable([(time(8, 0, 0, 0), NonZeroU64::new(1000)), (time(23, 0, 0, 0), None)].into());
        let rates = [7, 8, 22, 23].map(|hour| {
            let start = date(2027, 1, 15).at(hour, 30, 0, 0).to_zoned_datetime(TimeZone::system()).unwrap().timestamp();
            Limit { timetable: timetable.clone(), clock: Clock::starting_at(start) }.now()
        });
        assert_eq!(rates, [None, Some(KILOBYTE_A_SECOND), Some(KILOBYTE_A_SECOND), None]);
    }
}
