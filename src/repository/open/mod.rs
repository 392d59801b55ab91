//! Opening a repository: what the store holds, whether the passphrase is right, and the keys.

mod identity;
mod key_cache;
pub(crate) mod keys;
pub(crate) mod passphrase;
mod probe;
mod remembered;
mod sibling_key;
mod stored_keys;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use super::blobs::ReadOnlyStore;
use super::chunks::Rehydrator;
use super::{Fallback, Lock, Options, Reader, Result};
use crate::monitor::Monitor;
use crate::store::{Connection, DryRunStore};
use key_cache::KeyCache;

pub(super) use identity::{ConfigSource, Identity};
pub(crate) use probe::Probe;
pub(crate) use sibling_key::SiblingKey;

/// How far an operation relies on the state folder.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CacheMode {
    /// The cache is used as far as the store's listings confirm it.
    Cached,
    /// Everything is read from the store.
    Uncached,
    /// Everything is read from the store, and nothing is written to the state folder.
    Stateless,
}

/// A repository that may stay open for as long as the process runs, and serves many operations at once.
///
/// It keeps only what is slow to get and cannot go stale: the connection, and the keys that the passphrase opened.
/// Each operation reads the config and lists the snapshots afresh, so it sees whatever other writers have done.
/// Clones share the connection and the keys.
#[derive(Clone)]
pub(crate) struct Repository {
    options: Arc<Options>,
    connection: Arc<Connection>,
    keys: Arc<KeyCache>,
    fallbacks: Vec<Fallback>,
}

impl Repository {
    /// Makes no request.
    pub(crate) fn new(options: Options) -> Result<Self> {
        let connection = Arc::new(Connection::new(&options.store)?);
        Ok(Self { options: Arc::new(options), connection, keys: Arc::default(), fallbacks: Vec::new() })
    }

    /// The same repository, for readers that carry on from these siblings where it is damaged. A writer never does.
    pub(crate) fn falling_back_on(&self, fallbacks: Vec<Fallback>) -> Self {
        Self { fallbacks, ..self.clone() }
    }

    /// The cheapest comes first.
    pub(crate) fn fallbacks(&self) -> &[Fallback] {
        &self.fallbacks
    }

    pub(crate) fn options(&self) -> &Options {
        &self.options
    }

    /// Whether the store holds a repository, ours or one of Arius. This needs no passphrase.
    pub(crate) fn exists(&self, monitor: &Monitor) -> Result<bool> {
        let store = ReadOnlyStore::new(self.connection.store(monitor));
        identity::holds_repository(&store)
    }

    /// Finds out what the store holds and proves the passphrase, for a caller that decides by that what to do next.
    pub(crate) fn probe(&self, monitor: &Monitor) -> Result<Probe<'_>> {
        Probe::new(self, self.connection.store(monitor), monitor)
    }

    /// The same over a store that discards every write. Its lock keeps nobody out, and its writer changes nothing.
    pub(crate) fn probe_for_dry_run(&self, monitor: &Monitor) -> Result<Probe<'_>> {
        let store = DryRunStore::new(self.connection.store(monitor));
        Probe::new(self, Arc::new(store), monitor)
    }

    pub(crate) fn read(&self, cache_mode: CacheMode, monitor: &Monitor) -> Result<Arc<Reader>> {
        self.probe(monitor)?.read(cache_mode)
    }

    /// Locks a repository that exists, and that has not taken the place of one that this machine knows.
    pub(crate) fn lock(&self, cache_mode: CacheMode, monitor: &Monitor) -> Result<Lock> {
        self.probe(monitor)?.lock(cache_mode)
    }

    /// Needs neither the lock nor the passphrase.
    pub(crate) fn rehydrator(&self, monitor: &Monitor) -> Rehydrator {
        Rehydrator::new(self.connection.store(monitor))
    }

    /// The same over a store that discards every write, so that nothing is billed but reads.
    pub(crate) fn rehydrator_for_dry_run(&self, monitor: &Monitor) -> Rehydrator {
        Rehydrator::new(Arc::new(DryRunStore::new(self.connection.store(monitor))))
    }
}
