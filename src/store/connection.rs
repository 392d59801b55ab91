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
use super::retry::{Contact, Retry};
use super::throttle::{Limiter, Throttle};
use super::timeouts::Timeouts;
use super::{Location, Result, Store, StoreOptions};
use crate::monitor::Monitor;

/// What all operations on one store share: HTTP connections, the credential and its token, and the bandwidth limits.
pub struct Connection {
    backend: Backend,
    timeouts: Timeouts,
    uploads: Arc<Limiter>,
    downloads: Arc<Limiter>,
}

enum Backend {
    Folder(PathBuf),
    Azure(Box<AzureClient>),
}

impl Connection {
    /// Checks the options. It makes no request.
    pub fn new(options: &StoreOptions) -> Result<Self> {
        Self::with_timeouts(options, Timeouts::from_environment()?)
    }

    fn with_timeouts(options: &StoreOptions, timeouts: Timeouts) -> Result<Self> {
        let backend = match &options.location {
            Location::Folder(path) => Backend::Folder(path.clone()),
            Location::Azure(location) => Backend::Azure(Box::new(AzureClient::new(location, timeouts)?)),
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
    pub fn store(&self, monitor: &Monitor) -> Arc<dyn Store> {
        let contact = Contact::default();
        let upload_limit = self.uploads.limit(monitor.clock);
        let backend: Arc<dyn Store> = match &self.backend {
            Backend::Folder(path) => Arc::new(FolderStore::new(path.clone())),
            Backend::Azure(client) => Arc::new(client.store(&monitor.stop, contact.clone(), upload_limit)),
        };

        // Retry is outermost, so that every try is throttled and counted.
        let store = Counting(monitor.clone()).wrap(backend);
        let store = Throttle::new(self.uploads.clone(), self.downloads.clone(), monitor).wrap(store);
        Retry::new(monitor, self.timeouts, contact, store.location()).wrap(store)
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
