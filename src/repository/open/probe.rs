//! From a first look at a store to a reader, or to the lock.

use std::sync::Arc;

use super::identity::{ConfigSource, Identifier, Identity};
use super::{CacheMode, Repository, SiblingKey, stored_keys};
use crate::monitor::Monitor;
use crate::repository::blobs::ReadOnlyStore;
use crate::repository::fallbacks::FallbackReaders;
use crate::repository::state::KnownRepositories;
use crate::repository::writer::StoreLock;
use crate::repository::{Error, Lock, Reader, Result, refuse};
use crate::store::Store;

/// What a store holds, with the passphrase proved and nothing written yet.
pub(crate) struct Probe<'a> {
    repository: &'a Repository,
    store: Arc<dyn Store>,
    monitor: Monitor,
    known: KnownRepositories,
    /// `None` if the store is empty or does not exist.
    identity: Option<Identity>,
    /// The key that a new repository is to have.
    sibling_key: Option<SiblingKey>,
}

impl<'a> Probe<'a> {
    pub(super) fn new(repository: &'a Repository, store: Arc<dyn Store>, monitor: &Monitor) -> Result<Self> {
        monitor.begin("opening");
        let known = KnownRepositories::load(&repository.options.state_dir, store.location())?;
        let mut probe = Self { repository, store, monitor: monitor.clone(), known, identity: None, sibling_key: None };
        probe.identity = probe.identifier().identify()?;
        tracing::debug!(config = ?probe.identity.as_ref().map(|identity| identity.source), "probed the store");
        Ok(probe)
    }

    pub(crate) fn exists(&self) -> bool {
        self.identity.is_some()
    }

    /// `None` if there is no repository yet.
    pub(crate) fn key(&self) -> Option<SiblingKey> {
        self.identity.as_ref().map(SiblingKey::of)
    }

    /// `None` if there is no repository yet.
    pub(crate) fn id(&self) -> Option<String> {
        self.identity.as_ref().map(|identity| identity.config.id())
    }

    /// If the repository has to be created, it gets this key.
    pub(crate) fn beside(self, sibling_key: Option<SiblingKey>) -> Self {
        Self { sibling_key, ..self }
    }

    /// Whether this machine has written to this very repository, at this location, before.
    pub(crate) fn is_known(&self) -> bool {
        self.identity.as_ref().is_some_and(|identity| self.known.contains(&identity.config))
    }

    /// An unplugged disk looks like a repository that is gone, and must not be replaced unasked.
    pub(crate) fn refuse_replacement(&self) -> Result<()> {
        if self.known.is_empty() || self.is_known() {
            return Ok(());
        }
        let what = if self.exists() { "is not the one that was here before" } else { "is gone" };
        refuse!(
            "the repository at {} {what}; check that the right disk is mounted, or archive once with --allow-new-repository",
            self.store.location()
        )
    }

    pub(crate) fn read(&self, cache_mode: CacheMode) -> Result<Arc<Reader>> {
        let Some(identity) = self.identity.clone() else { return Err(self.no_repository()) };
        // A repository that is not adopted yet gets a new id each time it is opened, so nothing can be cached under that.
        let cache_mode = if identity.source == ConfigSource::Unadopted { CacheMode::Stateless } else { cache_mode };
        let mut reader = self.reader(identity, cache_mode)?;
        reader.fallbacks = FallbackReaders::new(self.repository.fallbacks());
        // A repair keeps every lookup right at every instant, so a reader is no worse off than before it began.
        warn_of_unfinished_repair(&reader)?;
        Ok(Arc::new(reader))
    }

    /// Locks a repository that exists, and that has not taken the place of one that this machine knows.
    pub(crate) fn lock(self, cache_mode: CacheMode) -> Result<Lock> {
        if !self.exists() {
            return Err(self.no_repository());
        }
        self.refuse_replacement()?;
        self.lock_or_create(cache_mode)
    }

    pub(crate) fn lock_or_create(mut self, cache_mode: CacheMode) -> Result<Lock> {
        let mut new_identity = None;
        if !self.exists() {
            new_identity = Some(self.identifier().generate(self.sibling_key.as_ref())?);
            self.store.create()?;
        }
        let store_lock = StoreLock::take(&self.store, self.repository.options.policy.lock_wait, &self.monitor)?;
        let Some(identity) = self.identify_under_lock()?.or(new_identity) else { return Err(self.no_repository()) };
        if matches!(identity.source, ConfigSource::New | ConfigSource::Unadopted) {
            stored_keys::create(&store_lock, &self.read_only_store(), &identity)?;
        }

        // The state folder must not remember writes that the store has discarded.
        if self.store.discards_writes() {
            let reader = self.reader(identity, CacheMode::Stateless)?;
            warn_of_unfinished_repair(&reader)?;
            return Ok(Lock::new(store_lock, reader));
        }
        let reader = self.reader(identity, cache_mode)?;
        reader.state.save_keys(reader.config(), reader.identity.wrapped_key.as_ref())?;
        self.known.add(reader.config())?;
        Ok(Lock::new(store_lock, reader))
    }

    /// Another writer may have created, adopted or replaced the repository while this one waited for the lock.
    fn identify_under_lock(&self) -> Result<Option<Identity>> {
        let Some(identity) = self.identity.as_ref().filter(|identity| identity.source == ConfigSource::Stored) else {
            return self.identifier().identify();
        };
        if stored_keys::read_config(&self.read_only_store())? != identity.config {
            refuse!("the repository was replaced during this run");
        }
        Ok(Some(identity.clone()))
    }

    fn reader(&self, identity: Identity, cache_mode: CacheMode) -> Result<Reader> {
        let codec = self.repository.keys.codec(&identity.secret);
        let options = self.repository.options.clone();
        Reader::new(options, self.read_only_store(), identity, codec, cache_mode, &self.monitor)
    }

    fn identifier(&self) -> Identifier<'_> {
        Identifier {
            store: self.read_only_store(),
            options: &self.repository.options,
            keys: &self.repository.keys,
            known: &self.known,
        }
    }

    fn read_only_store(&self) -> ReadOnlyStore {
        ReadOnlyStore::new(self.store.clone())
    }

    fn no_repository(&self) -> Error {
        Error::Refused(format!(
            "there is no repository at {}; check that it is the right place, and mounted, or run a job to create it",
            self.store.location()
        ))
    }
}

fn warn_of_unfinished_repair(reader: &Reader) -> Result<()> {
    if reader.state.unfinished_repair()?.is_some() {
        let location = reader.store.location();
        reader.warn_once(format!("a repair of {location} has not finished; `arius-run repair` finishes it"));
    }
    Ok(())
}
