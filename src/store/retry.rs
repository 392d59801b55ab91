//! Retries through outages, resumes downloads, and ends every call after a stop.
//!
//! A call is simply made again: it is the backend's job to recognise a write of its own that had landed.

use std::io::{self, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tracing::debug;

use super::layer::{Call, DownloadSource, Layer};
use super::{ETag, Error, ErrorKind, Result, Store, Timeouts};
use crate::monitor::{Counter, Monitor};
use crate::platform;

/// How long to keep trying where waiting is unlikely to help.
const SHORT_RETRY_PERIOD: Duration = Duration::from_secs(2);
const NOTICE_INTERVAL: Duration = Duration::from_secs(60);

/// Whether the server has answered during this operation, if only with an error. Clones share their state.
///
/// A server that has never answered more likely has a wrong address than an outage, so it is not waited for.
#[derive(Clone, Debug, Default)]
pub(super) struct ServerAnswered(Arc<AtomicBool>);

impl ServerAnswered {
    pub(super) fn set(&self) {
        self.0.store(true, Relaxed);
    }

    pub(super) fn is_set(&self) -> bool {
        self.0.load(Relaxed)
    }
}

pub(super) struct Retry {
    monitor: Monitor,
    timeouts: Timeouts,
    server_answered: ServerAnswered,
    location: String,
    /// One call has given up on an outage, so the calls queued behind it need not each wait as long again.
    has_given_up: AtomicBool,
    last_notice: Mutex<Option<Instant>>,
}

impl Retry {
    pub(super) fn new(monitor: &Monitor, timeouts: Timeouts, server_answered: ServerAnswered, location: &str) -> Self {
        Self {
            monitor: monitor.clone(),
            timeouts,
            server_answered,
            location: location.to_owned(),
            has_given_up: AtomicBool::new(false),
            last_notice: Mutex::new(None),
        }
    }

    fn run<T>(&self, name: &str, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
        let start = Instant::now();
        let mut first_failure = None;
        let mut failures = 0;
        loop {
            self.monitor.stop.check_grace()?;
            let error = match attempt() {
                Err(error) if error.kind == ErrorKind::Transient => error,
                outcome => {
                    self.has_given_up.store(false, Relaxed);
                    return outcome;
                }
            };
            failures += 1;
            let failing_for = first_failure.get_or_insert_with(Instant::now).elapsed();
            if self.server_answered.is_set() {
                if failing_for >= self.retry_period() {
                    self.has_given_up.store(true, Relaxed);
                    let message = format!("{error}; gave up after {failures} tries in {} s", failing_for.as_secs());
                    return Err(Error { message, ..error });
                }
                self.announce(&error);
            } else if start.elapsed() >= SHORT_RETRY_PERIOD {
                let message = format!("cannot reach {} ({error}); check the address and the network", self.location);
                return Err(Error { message, ..error });
            }

            let pause = jitter(self.timeouts.backoff(failures));
            debug!(name, failures, ?pause, "retrying");
            self.monitor.stop.sleep_with_grace(pause)?;
            self.monitor.add(Counter::Retries, 1);
        }
    }

    /// How long to retry against a server that has answered before.
    fn retry_period(&self) -> Duration {
        let outage = self.timeouts.outage();
        if self.has_given_up.load(Relaxed) { outage.min(SHORT_RETRY_PERIOD) } else { outage }
    }

    fn announce(&self, error: &Error) {
        let mut last_notice = self.last_notice.lock();
        if last_notice.is_none_or(|last| last.elapsed() >= NOTICE_INTERVAL) {
            *last_notice = Some(Instant::now());
            let outage = humantime::format_duration(self.timeouts.outage());
            self.monitor.notice(format_args!("{error}; trying again for up to {outage}"));
        }
    }
}

/// From half of `longest` to all of it, so that calls that failed together do not return together.
fn jitter(longest: Duration) -> Duration {
    let random = u32::from_le_bytes(platform::random());
    let fraction = f64::from(random) / f64::from(u32::MAX);
    longest.mul_f64(0.5 + fraction / 2.0)
}

impl Layer for Retry {
    fn around<T>(&self, call: Call<'_>, attempt: impl FnMut() -> Result<T>) -> Result<T> {
        self.run(call.name, attempt)
    }

    fn body(self: Arc<Self>, body: Box<dyn Read + Send>, source: DownloadSource<'_>) -> Box<dyn Read + Send> {
        Box::new(ResumingBody {
            retry: self,
            store: source.store.clone(),
            name: source.name.to_owned(),
            etag: source.etag.clone(),
            offset: source.offset,
            body: Some(body),
        })
    }
}

/// A download that starts again where it broke off. The ETag makes sure that it is still the same blob.
struct ResumingBody {
    retry: Arc<Retry>,
    store: Arc<dyn Store>,
    name: String,
    etag: ETag,
    offset: u64,
    /// `None` after a failure.
    body: Option<Box<dyn Read + Send>>,
}

impl Read for ResumingBody {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.retry.run(&self.name, || {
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
