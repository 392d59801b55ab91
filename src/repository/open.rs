//! Opening a repository to read, or locking it, and creating it if need be, to write.

use std::ops::Deref;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use jiff::{SignedDuration, Timestamp};

use super::blobs::Codec;
use super::body::BLOCK_SLACK;
use super::buffers::Buffers;
use super::cache::Cache;
use super::identity::{Identity, Inquiry, Standing, holds_repository, read_config};
use super::state::Sightings;
use super::uploads::Uploads;
use super::{Options, Repository, Settings, State, keys, survive};
use crate::format::config::{Config, SecretKind};
use crate::format::layout;
use crate::monitor::Monitor;
use crate::store::folder::FolderStore;
use crate::store::{self, Condition, ErrorKind, Secret, Store};

/// A host's clock may be this far ahead of the store's before its snapshots count as dated in the future.
pub const CLOCK_SLACK: SignedDuration = SignedDuration::from_hours(24);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Freshness {
    /// The cache is used as far as the store's listings confirm it.
    Cached,
    /// Everything is read from the store.
    FromStore,
    /// The same, and nothing is written to the state folder either.
    Traceless,
}

/// What a store holds, with the secret proved and nothing written yet.
pub struct Probe<'a> {
    options: &'a Options,
    monitor: &'a Monitor,
    store: Arc<dyn Store>,
    sightings: Sightings,
    identity: Option<Identity>,
}

impl<'a> Probe<'a> {
    pub fn new(options: &'a Options, monitor: &'a Monitor) -> Result<Self> {
        monitor.begin("opening");
        let store = store::open(&options.store, monitor)?;
        let sightings = Sightings::load(&options.state_dir, store.location())?;
        let identity = Inquiry { store: &*store, options, sightings: &sightings }.identify()?;
        Ok(Self { options, monitor, store, sightings, identity })
    }

    /// Whether the store holds a repository, ours or one of Arius. This needs no passphrase.
    pub fn finds_repository(options: &Options, monitor: &Monitor) -> Result<bool> {
        holds_repository(&*store::open(&options.store, monitor)?)
    }

    pub fn exists(&self) -> bool {
        self.identity.is_some()
    }

    /// Whether this machine has written to this very repository here before.
    pub fn is_familiar(&self) -> bool {
        self.identity.as_ref().is_some_and(|identity| self.sightings.ids.contains(&identity.config.id()))
    }

    /// An unplugged disk looks like a repository that is gone, and must not be replaced unasked.
    pub fn refuse_replacement(&self) -> Result<()> {
        let what = if self.exists() { "is not the one that was here before" } else { "is gone" };
        ensure!(
            self.sightings.ids.is_empty() || self.is_familiar(),
            "the repository at {} {what}; check that the right disk is mounted, or archive once with --allow-new-repository",
            self.store.location()
        );
        Ok(())
    }

    /// Readers take no lock.
    pub fn read(&self, freshness: Freshness) -> Result<Arc<Repository>> {
        let identity = self.identity.as_ref().ok_or_else(|| self.absent())?;
        // A made-up id is another one each time, so nothing is kept under it.
        let freshness = if identity.standing == Standing::Unadopted { Freshness::Traceless } else { freshness };
        let repository = self.build(self.store.clone(), identity, freshness)?;
        // A repair keeps every lookup right at every instant, so a reader is no worse off than before it began.
        if repository.repair_is_unfinished() {
            let location = repository.store.location();
            repository.warn_once(format!("a repair of {location} has not finished; `arius-run repair` finishes it"));
        }
        Ok(repository)
    }

    /// An empty repository in `folder`, which lets a dry run plan for one that does not exist yet.
    pub fn stand_in(&self, folder: &std::path::Path) -> Result<Arc<Repository>> {
        if let Some(passphrase) = &self.options.passphrase {
            super::passphrase::check_new(passphrase)?;
        }
        let config = Config::new([0; 16], SecretKind::None, false, b"");
        let identity = Identity { config, secret: Secret::new(""), wrapped: None, standing: Standing::New };
        self.build(Arc::new(FolderStore::new(folder.to_owned())), &identity, Freshness::Traceless)
    }

    /// Locks a repository that exists, and is not a replacement of a known one.
    pub fn lock(self, freshness: Freshness) -> Result<Locked> {
        ensure!(self.exists(), self.absent());
        self.refuse_replacement()?;
        self.lock_or_create(freshness)
    }

    pub fn lock_or_create(mut self, freshness: Freshness) -> Result<Locked> {
        let inquiry = Inquiry { store: &*self.store, options: self.options, sightings: &self.sightings };
        let invented = if self.exists() { None } else { Some(inquiry.invent()?) };
        if invented.is_some() {
            self.store.create()?;
        }
        let lock = Lock::take(&self.store, self.options.policy.lock_wait, self.monitor)?;
        let clock_is_ahead = self.monitor.clock.now().duration_since(lock.taken_at) > CLOCK_SLACK;
        // Another writer may have created, adopted or replaced the repository while we waited.
        let identity = match self.identity.take() {
            Some(identity) if identity.standing == Standing::Stored => {
                ensure!(read_config(&*self.store)? == identity.config, "the repository was replaced during this run");
                identity
            }
            _ => inquiry.identify()?.or(invented).ok_or_else(|| self.absent())?,
        };
        if matches!(identity.standing, Standing::New | Standing::Unadopted) {
            self.store_identity(&identity)?;
        }
        let repository = self.build(self.store.clone(), &identity, freshness)?;
        repository.state.remember(&identity.config, identity.wrapped.as_ref())?;
        self.sightings.record(identity.config.id())?;
        let (created, lacks_config) = (identity.standing == Standing::New, identity.standing == Standing::Recovered);
        Ok(Locked { repository, created, lacks_config, clock_is_ahead, lock })
    }

    /// The keys go first: each holds a copy of the config, so a crash in between loses nothing.
    fn store_identity(&self, identity: &Identity) -> Result<()> {
        if let Some(wrapped) = &identity.wrapped {
            layout::KEYS
                .iter()
                .try_for_each(|name| keys::write(&*self.store, name, wrapped.to_bytes(), Condition::Absent))?;
        }
        let is_damaged = survive(read_config(&*self.store))?.is_err_and(|damage| damage.cause.is_some());
        let condition = if is_damaged { Condition::Always } else { Condition::Absent };
        keys::write(&*self.store, layout::CONFIG, identity.config.to_bytes(), condition)
    }

    fn build(&self, store: Arc<dyn Store>, identity: &Identity, freshness: Freshness) -> Result<Arc<Repository>> {
        let state = State::new(&self.options.state_dir, &identity.config, store.location());
        if freshness != Freshness::Traceless {
            state.create()?;
        }
        let profile = self.store.profile();
        Ok(Arc::new(Repository {
            store,
            profile,
            config: identity.config.clone(),
            settings: Settings::new(self.options, &identity.config, profile),
            cache: Cache::open((freshness == Freshness::Cached).then(|| state.cache()).as_deref()),
            state,
            monitor: self.monitor.clone(),
            secret: identity.secret.clone(),
            opened_key: identity.wrapped.clone(),
            warnings: Default::default(),
            codec: Codec::new(identity.secret.expose().as_bytes()),
            buffers: Buffers::new(profile.block_size + BLOCK_SLACK),
            uploads: Uploads::new(profile),
        }))
    }

    fn absent(&self) -> anyhow::Error {
        anyhow!(
            "there is no repository at {}; check that it is the right place, and mounted, or run a job to create it",
            self.store.location()
        )
    }
}

impl Repository {
    /// Opens a repository to read its files.
    pub fn open(options: &Options, monitor: &Monitor, freshness: Freshness) -> Result<Arc<Self>> {
        Probe::new(options, monitor)?.read(freshness)
    }

    pub fn repair_is_unfinished(&self) -> bool {
        self.state.repair_marker().read().is_some()
    }
}

struct Lock {
    store: Arc<dyn Store>,
    taken_at: Timestamp,
}

impl Lock {
    fn take(store: &Arc<dyn Store>, patience: Duration, monitor: &Monitor) -> Result<Self> {
        let pause = Duration::from_millis(if store.profile().remote { 2000 } else { 100 });
        let (start, mut told) = (Instant::now(), false);
        loop {
            match store.try_lock() {
                Err(error) if error.kind == ErrorKind::Locked && start.elapsed() < patience => {
                    if !std::mem::replace(&mut told, true) {
                        monitor.notice(format!("{error}; waiting up to {}", humantime::format_duration(patience)));
                        monitor.begin("waiting for the lock");
                    }
                    monitor.stop.sleep(pause.min(patience.saturating_sub(start.elapsed())))?;
                }
                outcome => return Ok(Self { taken_at: outcome?, store: store.clone() }),
            }
        }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        self.store.unlock();
    }
}

/// A repository whose writer's lock we hold until this is dropped.
pub struct Locked {
    repository: Arc<Repository>,
    pub created: bool,
    /// It was opened with a copy of its config, as after a crash while it was being created.
    pub lacks_config: bool,
    pub(super) clock_is_ahead: bool,
    lock: Lock,
}

impl Locked {
    /// By the store's own clock.
    pub fn taken_at(&self) -> Timestamp {
        self.lock.taken_at
    }

    /// Call before reporting success.
    pub fn confirm(&self) -> Result<()> {
        Ok(self.store.confirm_lock()?)
    }
}

impl Deref for Locked {
    type Target = Arc<Repository>;

    fn deref(&self) -> &Self::Target {
        &self.repository
    }
}

impl Drop for Locked {
    /// No write may outlive the lock.
    fn drop(&mut self) {
        let _ = self.repository.uploads.drain();
    }
}
