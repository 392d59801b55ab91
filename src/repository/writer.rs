//! The writer's lock, and the [`Writer`] that only the lock gives out.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use bytes::Bytes;
use jiff::{SignedDuration, Timestamp};

use super::blobs::{BLOCK_SLACK, Compression, FASTEST, Uploads};
use super::open::ConfigSource;
use super::{BlobId, Reader, Result};
use crate::buffers::Buffers;
use crate::format::layout;
use crate::monitor::Monitor;
use crate::parallel::in_flight;
use crate::store::{self, Condition, ETag, ErrorKind, Store, WriteOptions};

/// A host's clock may be this far ahead of the store's before its snapshots count as dated in the future.
pub(crate) const CLOCK_SLACK: SignedDuration = SignedDuration::from_hours(24);
const REMOTE_LOCK_POLL: Duration = Duration::from_secs(2);
const LOCAL_LOCK_POLL: Duration = Duration::from_millis(100);

/// Changes a repository. It reads as a [`Reader`] does, and every write fails once its [`Lock`] is dropped.
pub(crate) struct Writer {
    reader: Arc<Reader>,
    store: Arc<dyn Store>,
    is_released: AtomicBool,
    /// When the lock was taken, by the store's clock.
    pub locked_at: Timestamp,
    /// Whether this host's clock was then more than [`CLOCK_SLACK`] ahead of the store's.
    pub(super) clock_is_ahead: bool,
    pub(super) buffers: Arc<Buffers>,
    pub(super) uploads: Uploads,
}

impl Writer {
    /// Fails unless no other writer can have held the lock since it was taken. Call it before reporting success.
    pub(crate) fn confirm_lock(&self) -> Result<()> {
        Ok(self.store()?.confirm_lock()?)
    }

    /// Waits until every upload that was started in the background has ended.
    pub(crate) fn wait_for_uploads(&self) -> Result<()> {
        self.uploads.wait()
    }

    /// Makes every deferred write and every delete so far durable.
    pub(crate) fn flush(&self) -> Result<()> {
        Ok(self.store()?.flush()?)
    }

    /// Deletes one blob. That is durable only after a flush.
    pub(crate) fn delete(&self, blob: &BlobId) -> Result<()> {
        Ok(self.store()?.delete(&blob.to_string())?)
    }

    /// Deletes blobs, many at a time, and returns once that is durable.
    pub(crate) fn delete_all(&self, blobs: impl IntoIterator<Item = BlobId, IntoIter: Send>) -> Result<()> {
        in_flight(self.profile.small_requests, blobs, |blob| self.delete(&blob))?;
        self.flush()
    }

    pub(super) fn store(&self) -> Result<&Arc<dyn Store>> {
        if self.is_released.load(Ordering::Acquire) {
            let error = store::Error::new(ErrorKind::LockLost, self.store.location(), "the lock has been released");
            return Err(error.into());
        }
        Ok(&self.store)
    }

    /// The options for every encoded blob but a chunk.
    pub(super) fn write_options(&self, condition: Condition) -> WriteOptions {
        let content_type = layout::content_type(self.codec.is_encrypted(), false);
        WriteOptions { condition, content_type, ..WriteOptions::default() }
    }

    /// Compresses, encrypts and stores a blob that fits in memory.
    pub(super) fn write_blob(&self, blob: &BlobId, text: impl Into<Bytes>, options: &WriteOptions) -> Result<ETag> {
        let level = match self.settings.compression {
            Compression::Level(level) => level,
            // These blobs are mostly hashes, which no level can shrink further.
            Compression::Auto => FASTEST,
        };
        let body = self.codec.encode(text.into(), level)?;
        Ok(self.store()?.put(&blob.to_string(), body, options)?)
    }
}

impl Deref for Writer {
    type Target = Arc<Reader>;

    fn deref(&self) -> &Arc<Reader> {
        &self.reader
    }
}

/// The repository's one writer's lock. Dropping it waits for the uploads under way, and then releases it.
pub(crate) struct Lock {
    writer: Arc<Writer>,
    /// How the config was found when the lock was taken.
    config_source: ConfigSource,
    _store_lock: StoreLock,
}

impl Lock {
    pub(super) fn new(store_lock: StoreLock, reader: Reader) -> Self {
        let config_source = reader.identity.source;
        let writer = Writer {
            store: store_lock.store.clone(),
            is_released: AtomicBool::new(false),
            locked_at: store_lock.taken_at,
            clock_is_ahead: store_lock.clock_is_ahead,
            buffers: Buffers::new(reader.profile.block_size + BLOCK_SLACK),
            uploads: Uploads::new(reader.profile),
            reader: Arc::new(reader),
        };
        Self { writer: Arc::new(writer), config_source, _store_lock: store_lock }
    }

    /// Whether the repository did not exist before this lock was taken.
    pub(crate) fn created_repository(&self) -> bool {
        self.config_source == ConfigSource::New
    }

    /// Whether the repository was opened with a copy of its config, as after a crash while it was being created.
    pub(crate) fn lacks_config(&self) -> bool {
        self.config_source == ConfigSource::Recovered
    }
}

impl Deref for Lock {
    type Target = Arc<Writer>;

    fn deref(&self) -> &Arc<Writer> {
        &self.writer
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // Whoever needed the uploads to succeed has waited for them already.
        let _ = self.writer.wait_for_uploads();
        self.writer.is_released.store(true, Ordering::Release);
    }
}

/// The lock as the store holds it. It comes first, since only its holder may create the repository.
pub(super) struct StoreLock {
    store: Arc<dyn Store>,
    taken_at: Timestamp,
    clock_is_ahead: bool,
}

impl StoreLock {
    /// Waits up to `longest_wait` for another writer to finish.
    pub(super) fn take(store: &Arc<dyn Store>, longest_wait: Duration, monitor: &Monitor) -> Result<Self> {
        let poll = if store.profile().remote { REMOTE_LOCK_POLL } else { LOCAL_LOCK_POLL };
        let started = Instant::now();
        let mut is_announced = false;
        let taken_at = loop {
            let refusal = match store.try_lock() {
                Ok(taken_at) => break taken_at,
                Err(error) => error,
            };
            let time_left = longest_wait.saturating_sub(started.elapsed());
            if refusal.kind != ErrorKind::Locked || time_left.is_zero() {
                return Err(refusal.into());
            }
            if !is_announced {
                monitor.notice(format!("{refusal}; waiting up to {}", humantime::format_duration(longest_wait)));
                monitor.begin("waiting for the lock");
                is_announced = true;
            }
            monitor.stop.sleep(poll.min(time_left))?;
        };
        let clock_is_ahead = monitor.clock.now().duration_since(taken_at) > CLOCK_SLACK;
        Ok(Self { store: store.clone(), taken_at, clock_is_ahead })
    }

    pub(super) fn store(&self) -> &dyn Store {
        &*self.store
    }
}

impl Drop for StoreLock {
    fn drop(&mut self) {
        self.store.unlock();
    }
}
