//! Keeps traffic within the bandwidth timetables.
//!
//! Transfers book consecutive time slots, each as long as its bytes take at the limit. An upload waits for its slot before
//! its request starts, so the wait counts against no deadline. The HTTP transport then spreads the body over the slot.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::num::NonZeroU64;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::tz::TimeZone;
use parking_lot::Mutex;

use super::layer::{Call, DownloadSource, Layer};
use super::{ErrorKind, Result};
use crate::clock::{Clock, Stop};
use crate::monitor::Monitor;
use crate::timetable::Timetable;

/// A transfer may use up to this much past idle time, so that a late wake-up does not lower the rate.
const CREDIT: Duration = Duration::from_millis(100);

/// Bytes a second.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Rate(NonZeroU64);

impl Rate {
    pub(super) fn time_for(self, bytes: u64) -> Duration {
        Duration::from_secs_f64(bytes as f64 / self.0.get() as f64)
    }

    /// How many bytes to move at once: about a twentieth of a second's worth.
    pub(super) fn slice_size(self) -> usize {
        (self.0.get() / 20).clamp(512, 256 << 10) as usize
    }
}

/// A timetable, and the clock by which it is read.
#[derive(Clone, Debug, Default)]
pub(super) struct Limit {
    timetable: Timetable,
    clock: Clock,
}

impl Limit {
    /// `None` while there is no limit.
    pub(super) fn current_rate(&self) -> Option<Rate> {
        if self.timetable.0.is_empty() {
            return None;
        }
        let local_time = self.clock.now().to_zoned_datetime(TimeZone::system()).time();
        self.timetable.limit_at(local_time).map(Rate)
    }
}

/// The time that one transfer has booked.
#[derive(Clone, Copy, PartialEq, Eq)]
struct TimeSlot {
    start: Instant,
    end: Instant,
}

/// Hands out the slots of one direction, to all operations on a connection.
pub(super) struct Limiter {
    timetable: Timetable,
    /// The slots that have not ended, in order.
    slots: Mutex<VecDeque<TimeSlot>>,
}

impl Limiter {
    pub(super) fn new(timetable: Timetable) -> Self {
        // An empty first slot keeps the time before the limiter existed from counting as idle time.
        let now = Instant::now();
        let slots = VecDeque::from([TimeSlot { start: now, end: now }]);
        Self { timetable, slots: Mutex::new(slots) }
    }

    pub(super) fn limit(&self, clock: Clock) -> Limit {
        Limit { timetable: self.timetable.clone(), clock }
    }

    fn book(&self, length: Duration, now: Instant) -> TimeSlot {
        let earliest = now.checked_sub(CREDIT).unwrap_or(now);
        let mut slots = self.slots.lock();
        while slots.front().is_some_and(|slot| slot.end <= earliest) {
            slots.pop_front();
        }
        let start = slots.back().map_or(earliest, |last| last.end);
        let slot = TimeSlot { start, end: start + length };
        slots.push_back(slot);
        slot
    }

    fn cancel(&self, slot: TimeSlot) {
        self.slots.lock().retain(|booked| *booked != slot);
    }
}

/// One operation's use of a limiter.
struct Direction {
    limiter: Arc<Limiter>,
    limit: Limit,
    stop: Stop,
}

impl Direction {
    fn new(limiter: Arc<Limiter>, monitor: &Monitor) -> Self {
        let limit = limiter.limit(monitor.clock);
        Self { limiter, limit, stop: monitor.stop.clone() }
    }

    /// Runs `transfer` in a time slot that is booked for its `bytes`.
    fn in_slot<T>(&self, bytes: u64, transfer: impl FnOnce() -> Result<T>) -> Result<T> {
        if bytes == 0 {
            return transfer();
        }
        let Some(rate) = self.limit.current_rate() else {
            return transfer();
        };
        let slot = self.limiter.book(rate.time_for(bytes), Instant::now());
        let outcome = self.wait_until(slot.start).and_then(|()| transfer());
        // The next operation must not wait behind the slots of one that was stopped.
        if let Err(error) = &outcome
            && matches!(error.kind, ErrorKind::Stopped(_))
        {
            self.limiter.cancel(slot);
        }
        outcome
    }

    fn wait_until(&self, start: Instant) -> Result<()> {
        // The timetable may lift the limit meanwhile, so it is read again every second.
        while Instant::now() < start && self.limit.current_rate().is_some() {
            let left = start.saturating_duration_since(Instant::now());
            self.stop.sleep_with_grace(left.min(Duration::from_secs(1)))?;
        }
        Ok(())
    }
}

pub(super) struct Throttle {
    uploads: Direction,
    downloads: Direction,
}

impl Throttle {
    pub(super) fn new(uploads: Arc<Limiter>, downloads: Arc<Limiter>, monitor: &Monitor) -> Self {
        Self { uploads: Direction::new(uploads, monitor), downloads: Direction::new(downloads, monitor) }
    }
}

impl Layer for Throttle {
    fn around<T>(&self, call: Call<'_>, attempt: impl FnMut() -> Result<T>) -> Result<T> {
        self.uploads.in_slot(call.upload_bytes, attempt)
    }

    fn body(self: Arc<Self>, body: Box<dyn Read + Send>, _: DownloadSource<'_>) -> Box<dyn Read + Send> {
        Box::new(ThrottledBody { throttle: self, body })
    }
}

struct ThrottledBody {
    throttle: Arc<Throttle>,
    body: Box<dyn Read + Send>,
}

impl Read for ThrottledBody {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let downloads = &self.throttle.downloads;
        let Some(rate) = downloads.limit.current_rate() else {
            return self.body.read(buffer);
        };
        let most = rate.slice_size().min(buffer.len());
        let count = self.body.read(&mut buffer[..most])?;
        // The size of a read is known only afterwards, so its bytes are held back until their slot.
        Ok(downloads.in_slot(count as u64, || Ok(count))?)
    }
}

#[cfg(test)]
mod tests {
    use jiff::civil::{date, time};

    use super::*;
    use crate::clock::Stopped;

    const KILOBYTE_A_SECOND: Rate = Rate(NonZeroU64::new(1000).unwrap());

    /// Books a slot for `bytes`, and returns how many milliseconds away it is.
    fn wait_for(limiter: &Limiter, bytes: u64, now: Instant) -> u128 {
        let slot = limiter.book(KILOBYTE_A_SECOND.time_for(bytes), now);
        slot.start.saturating_duration_since(now).as_millis()
    }

    #[test]
    fn transfers_take_consecutive_slots() {
        let limiter = Limiter::new(Timetable::default());
        let now = limiter.slots.lock()[0].end;
        let waits = [2000, 500, 1].map(|bytes| wait_for(&limiter, bytes, now));
        assert_eq!(waits, [0, 2000, 2500]);
    }

    #[test]
    fn an_idle_hour_earns_no_burst() {
        let limiter = Limiter::new(Timetable::default());
        let later = Instant::now() + Duration::from_secs(3600);
        let waits = [1000; 3].map(|bytes| wait_for(&limiter, bytes, later));
        assert_eq!(waits, [0, 900, 1900]);
    }

    #[test]
    fn a_cancelled_slot_is_given_back_but_never_from_under_a_later_one() {
        let limiter = Limiter::new(Timetable::default());
        let now = limiter.slots.lock()[0].end;
        let [first, _kept, last] = [1, 2, 3600].map(|seconds| limiter.book(Duration::from_secs(seconds), now));
        limiter.cancel(first);
        limiter.cancel(last);
        assert_eq!(wait_for(&limiter, 1, now), 3000);
    }

    #[test]
    fn a_stopped_transfer_gives_its_slot_back() {
        let limiter = Arc::new(Limiter::new(Timetable([(time(0, 0, 0, 0), NonZeroU64::new(1000))].into())));
        let uploads = Direction::new(limiter.clone(), &Monitor::default());
        uploads.in_slot::<()>(1_000_000, || Err(Stopped::Requested.into())).unwrap_err();
        assert_eq!(wait_for(&limiter, 1, Instant::now()), 0);
    }

    #[test]
    fn the_limit_follows_local_time() {
        let timetable = Timetable([(time(8, 0, 0, 0), NonZeroU64::new(1000)), (time(23, 0, 0, 0), None)].into());
        let rates = [7, 8, 22, 23].map(|hour| {
            let start = date(2027, 1, 15).at(hour, 30, 0, 0).to_zoned_datetime(TimeZone::system()).unwrap().timestamp();
            Limit { timetable: timetable.clone(), clock: Clock::starting_at(start) }.current_rate()
        });
        assert_eq!(rates, [None, Some(KILOBYTE_A_SECOND), Some(KILOBYTE_A_SECOND), None]);
    }
}
