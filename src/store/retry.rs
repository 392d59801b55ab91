//! Rides out outages, resumes downloads, and ends every call after a stop.
//!
//! A call is simply made again: it is the backend's job to recognise a write of its own that had landed.

use std::io::{self, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::layer::{Call, Layer, Origin};
use super::timeouts::Timeouts;
use super::{ETag, Error, ErrorKind, Result, Store};
use crate::monitor::{Counter, Monitor};

/// How long to keep trying where waiting is unlikely to help.
const BRIEFLY: Duration = Duration::from_secs(2);
const NOTICE_INTERVAL: Duration = Duration::from_secs(60);

/// Whether the other end has ever answered, if only with an error. Clones share their state.
#[derive(Clone, Debug, Default)]
pub(super) struct Contact(Arc<AtomicBool>);

impl Contact {
    pub fn record(&self) {
        self.0.store(true, Relaxed);
    }

    pub fn is_made(&self) -> bool {
        self.0.load(Relaxed)
    }
}

pub(super) struct Retry {
    monitor: Monitor,
    timeouts: Timeouts,
    contact: Contact,
    location: String,
    /// An outage has outlasted one call, so the calls queued behind it need not each sit through another.
    exhausted: AtomicBool,
    last_notice: Mutex<Option<Instant>>,
}

impl Retry {
    pub fn new(monitor: &Monitor, timeouts: Timeouts, contact: Contact, location: &str) -> Self {
        let (monitor, location) = (monitor.clone(), location.to_owned());
        Self { monitor, timeouts, contact, location, exhausted: AtomicBool::new(false), last_notice: Mutex::new(None) }
    }

    fn run<T>(&self, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
        let start = Instant::now();
        let mut first_failure = None;
        let mut failures = 0;
        loop {
            self.monitor.stop.check_grace()?;
            let error = match attempt() {
                Err(error) if error.kind == ErrorKind::Transient => error,
                outcome => {
                    self.exhausted.store(false, Relaxed);
                    return outcome;
                }
            };
            failures += 1;
            let failing_for = first_failure.get_or_insert_with(Instant::now).elapsed();
            if self.contact.is_made() {
                if failing_for >= self.timeouts.outage() || (self.exhausted.load(Relaxed) && failing_for >= BRIEFLY) {
                    self.exhausted.store(true, Relaxed);
                    let message = format!("{error}; gave up after {failures} tries in {} s", failing_for.as_secs());
                    return Err(Error { message, ..error });
                }
                self.announce(&error);
            } else if start.elapsed() >= BRIEFLY {
                let message = format!("cannot reach {} ({error}); check the address and the network", self.location);
                return Err(Error { message, ..error });
            }
            self.monitor.stop.sleep_with_grace(jitter(self.timeouts.backoff(failures)))?;
            self.monitor.add(Counter::Retries, 1);
        }
    }

    fn announce(&self, error: &Error) {
        let mut last = self.last_notice.lock();
        if last.is_none_or(|last| last.elapsed() >= NOTICE_INTERVAL) {
            *last = Some(Instant::now());
            let outage = humantime::format_duration(self.timeouts.outage());
            self.monitor.notice(format_args!("{error}; trying again for up to {outage}"));
        }
    }
}

/// From half of `longest` to all of it, so that calls that failed together do not return together.
fn jitter(longest: Duration) -> Duration {
    let fraction = f64::from(u32::from_le_bytes(crate::platform::random())) / f64::from(u32::MAX);
    longest.mul_f64(0.5 + fraction / 2.0)
}

impl Layer for Retry {
    fn around<T>(&self, _: Call, attempt: impl FnMut() -> Result<T>) -> Result<T> {
        self.run(attempt)
    }

    fn body(self: Arc<Self>, body: Box<dyn Read + Send>, origin: Origin<'_>) -> Box<dyn Read + Send> {
        let Origin { store, name, offset, etag } = origin;
        let (store, name, etag) = (store.clone(), name.to_owned(), etag.clone());
        Box::new(ResumingBody { retry: self, store, name, etag, offset, body: Some(body) })
    }
}

struct ResumingBody {
    retry: Arc<Retry>,
    store: Arc<dyn Store>,
    name: String,
    etag: ETag,
    offset: u64,
    /// Dropped when it fails.
    body: Option<Box<dyn Read + Send>>,
}

impl Read for ResumingBody {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.retry.run(|| {
            let mut body = match self.body.take() {
                Some(body) => body,
                None => self.store.read(&self.name, self.offset, Some(&self.etag))?.body,
            };
            let count = body.read(buffer).map_err(|error| Error::from_io(&self.name, error))?;
            self.body = Some(body);
            Ok(count)
        })?;
        self.offset += count as u64;
        Ok(count)
    }
}
