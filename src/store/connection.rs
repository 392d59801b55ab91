//! The long-lived side of a store, and the stack of wrappers that each operation gets over it.
//!
//! A new backend implements [`Store`], and gets a variant in [`Backend`]. The wrappers then give it retries, bandwidth
//! limits, counters and a log.

use std::path::PathBuf;
use std::sync::Arc;

use super::azure::AzureClient;
use super::counting::Counting;
use super::folder::FolderStore;
use super::layer::Layer;
use super::logging::Logging;
use super::retry::{Retry, ServerAnswered};
use super::s3::S3Client;
use super::throttle::{Limiter, Throttle};
use super::timeouts::Timeouts;
use super::{Location, Result, Store, StoreOptions};
use crate::monitor::Monitor;

/// What all operations on one store share: HTTP connections, the credential and its token, and the bandwidth limits.
pub(crate) struct Connection {
    backend: Backend,
    timeouts: Timeouts,
    uploads: Arc<Limiter>,
    downloads: Arc<Limiter>,
}

enum Backend {
    Folder(PathBuf),
    Azure(Box<AzureClient>),
    S3(Arc<S3Client>),
}

impl Connection {
    /// Checks the options. It makes no request.
    pub(crate) fn new(options: &StoreOptions) -> Result<Self> {
        Self::with_timeouts(options, Timeouts::from_environment()?)
    }

    fn with_timeouts(options: &StoreOptions, timeouts: Timeouts) -> Result<Self> {
        let backend = match &options.location {
            Location::Folder(path) => Backend::Folder(path.clone()),
            Location::Azure(location) => Backend::Azure(Box::new(AzureClient::new(location, timeouts)?)),
            Location::S3(location) => Backend::S3(Arc::new(S3Client::new(location, timeouts)?)),
        };
        Ok(Self {
            backend,
            timeouts,
            uploads: Arc::new(Limiter::new(options.upload_limit.clone())),
            downloads: Arc::new(Limiter::new(options.download_limit.clone())),
        })
    }

    /// The store for one operation. It counts on `monitor`, and obeys that monitor's stop signal.
    ///
    /// Each store has its own lock state and its own deferred writes. Two stores of one connection exclude each other
    /// from the writer's lock, as two processes do.
    pub(crate) fn store(&self, monitor: &Monitor) -> Arc<dyn Store> {
        let server_answered = ServerAnswered::default();
        let upload_limit = self.uploads.limit(monitor.clock);
        let backend: Arc<dyn Store> = match &self.backend {
            Backend::Folder(path) => Arc::new(FolderStore::new(path.clone())),
            Backend::Azure(client) => Arc::new(client.store(&monitor.stop, server_answered.clone(), upload_limit)),
            Backend::S3(client) => Arc::new(client.store(&monitor.stop, server_answered.clone(), upload_limit)),
        };

        // Retry is outermost, so that every try is throttled, counted and logged.
        let store = Logging.wrap(backend);
        let store = Counting { monitor: monitor.clone() }.wrap(store);
        let store = Throttle::new(self.uploads.clone(), self.downloads.clone(), monitor).wrap(store);
        Retry::new(monitor, self.timeouts, server_answered, store.location()).wrap(store)
    }
}

/// A store with a connection of its own.
pub fn open(options: &StoreOptions, monitor: &Monitor) -> Result<Arc<dyn Store>> {
    Ok(Connection::new(options)?.store(monitor))
}

/// Like [`open`], with `timeouts` in place of those that the environment sets.
pub fn open_with(options: &StoreOptions, monitor: &Monitor, timeouts: Timeouts) -> Result<Arc<dyn Store>> {
    Ok(Connection::with_timeouts(options, timeouts)?.store(monitor))
}

#[cfg(test)]
mod tests {
    use std::num::NonZeroU64;
    use std::time::{Duration, Instant};

    use bytes::Bytes;
    use jiff::civil::Time;
    use tempfile::TempDir;

    use super::*;
    use crate::monitor::Counter;
    use crate::store::{ErrorKind, WriteOptions};
    use crate::timetable::Timetable;

    fn connect(folder: &TempDir, upload_limit: Timetable) -> Connection {
        let location = Location::Folder(folder.path().to_owned());
        Connection::new(&StoreOptions { location, upload_limit, download_limit: Timetable::default() }).unwrap()
    }

    fn bytes_a_second(rate: u64) -> Timetable {
        Timetable([(Time::MIN, NonZeroU64::new(rate))].into())
    }

    fn put(store: &dyn Store, name: &str, length: usize) -> Result<()> {
        store.put(name, Bytes::from(vec![0; length]), &WriteOptions::default())?;
        Ok(())
    }

    #[test]
    fn two_operations_exclude_each_other_from_the_lock() {
        let folder = TempDir::new().unwrap();
        let connection = connect(&folder, Timetable::default());
        let first = connection.store(&Monitor::default());
        let second = connection.store(&Monitor::default());

        first.try_lock().unwrap();
        assert_eq!(second.try_lock().unwrap_err().kind, ErrorKind::Locked);
        second.unlock();
        first.confirm_lock().unwrap();
        first.unlock();
        second.try_lock().unwrap();
    }

    #[test]
    fn two_operations_share_one_bandwidth_limit() {
        let folder = TempDir::new().unwrap();
        let start = Instant::now();
        let connection = connect(&folder, bytes_a_second(1000));
        put(&*connection.store(&Monitor::default()), "a", 300).unwrap();
        put(&*connection.store(&Monitor::default()), "b", 1).unwrap();
        assert!(start.elapsed() >= Duration::from_millis(300));
    }

    #[test]
    fn an_operation_counts_and_stops_alone() {
        let folder = TempDir::new().unwrap();
        let connection = connect(&folder, Timetable::default());
        let stopped = Monitor::default();
        let running = Monitor::default();
        let stopped_store = connection.store(&stopped);
        let running_store = connection.store(&running);

        stopped.stop.request();
        stopped.stop.sleep_with_grace(Duration::MAX).unwrap_err();
        assert!(matches!(put(&*stopped_store, "a", 5).unwrap_err().kind, ErrorKind::Stopped(_)));
        put(&*running_store, "b", 7).unwrap();
        assert_eq!(stopped.get(Counter::BytesUploaded), 0);
        assert_eq!(running.get(Counter::BytesUploaded), 7);
    }
}
