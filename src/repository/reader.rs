//! One operation's read-only view of a repository.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use super::blobs::{BodyChecksums, Codec, Plaintext, ReadOnlyStore};
use super::fallbacks::FallbackReaders;
use super::open::Identity;
use super::state::{Cache, State};
use super::{BlobId, CacheMode, Damage, Options, Result, Settings};
use crate::format::config::Config;
use crate::format::cutting::Cutter;
use crate::format::{Hasher, Malformed};
use crate::monitor::Monitor;
use crate::store::{ETag, Profile, SettingsReview};

/// Reads a repository whose passphrase has been proved. It takes no lock, and has no way to change the store.
///
/// It counts its requests on one operation's monitor, and obeys that operation's stop signal.
pub(crate) struct Reader {
    pub options: Arc<Options>,
    pub settings: Settings,
    pub profile: Profile,
    pub state: State,
    pub monitor: Monitor,
    pub body_checksums: BodyChecksums,
    pub(super) store: ReadOnlyStore,
    pub(super) identity: Identity,
    pub(super) codec: Arc<Codec>,
    pub(super) cache: Cache,
    pub(super) fallbacks: FallbackReaders,
    /// The warnings that have been given. A step may load the history several times.
    warnings: Mutex<HashSet<String>>,
}

impl Reader {
    pub(super) fn new(
        options: Arc<Options>,
        store: ReadOnlyStore,
        identity: Identity,
        codec: Arc<Codec>,
        cache_mode: CacheMode,
        monitor: &Monitor,
    ) -> Result<Self> {
        let profile = store.profile();
        let state = match cache_mode {
            CacheMode::Cached | CacheMode::Uncached => {
                State::create(&options.state_dir, &identity.config, store.location())?
            }
            CacheMode::Stateless => State::read_only(&options.state_dir, &identity.config, store.location()),
        };
        let cache = match cache_mode {
            CacheMode::Cached => Cache::open(&state.cache_file()),
            CacheMode::Uncached | CacheMode::Stateless => Cache::temporary(),
        };
        Ok(Self {
            settings: Settings::new(&options, &identity.config, profile),
            options,
            profile,
            state,
            monitor: monitor.clone(),
            body_checksums: BodyChecksums::default(),
            store,
            identity,
            codec,
            cache,
            fallbacks: FallbackReaders::default(),
            warnings: Mutex::default(),
        })
    }

    /// A second reader for the same operation, which reads everything from the store.
    pub(crate) fn without_cache(&self) -> Result<Arc<Self>> {
        let store = self.store.clone();
        let identity = self.identity.clone();
        let codec = self.codec.clone();
        Ok(Arc::new(Self::new(self.options.clone(), store, identity, codec, CacheMode::Stateless, &self.monitor)?))
    }

    /// Where the repository is, if it is a folder.
    pub(crate) fn folder(&self) -> Option<&Path> {
        self.options.store.location.folder()
    }

    /// The hash cache that a job's siblings share. A split file has another hash than the same file whole, so those
    /// that split files have another cache than those that do not.
    pub(crate) fn shared_hash_cache_file(&self, job: &str, source: &Path, splits_files: bool) -> PathBuf {
        self.state.shared_hash_cache_file(self.hasher().hash(format!("{job} {source:?} {splits_files}").as_bytes()))
    }

    /// The hash cache that the job's runs use, whether it has siblings or not.
    pub(crate) fn find_hash_cache_file(&self, job: &str, source: &Path) -> PathBuf {
        let own = self.state.hash_cache_file(job, source);
        if own.exists() { own } else { self.shared_hash_cache_file(job, source, self.settings.split_above.is_some()) }
    }

    pub(crate) fn config(&self) -> &Config {
        &self.identity.config
    }

    pub(crate) fn hasher(&self) -> &Hasher {
        &self.codec.hasher
    }

    /// Why the repository cannot hold split files, and the way out. `None` if it can.
    pub(crate) fn why_no_splitting(&self) -> Option<&'static str> {
        self.options.policy.why_no_splitting(self.config())
    }

    pub(crate) fn cutter(&self) -> &Cutter {
        &self.codec.cutter
    }

    /// Whether the store has this blob. Its body is not read.
    pub(crate) fn has_blob(&self, blob: &BlobId) -> Result<bool> {
        Ok(self.store.head(&blob.to_string())?.is_some())
    }

    /// What a user should know about the settings of the bucket or container.
    pub(crate) fn review_settings(&self) -> Result<SettingsReview> {
        Ok(self.store.review_settings()?)
    }

    /// For what is odd but loses nothing, and so leaves the exit code alone.
    pub(super) fn warn_once(&self, message: String) {
        let is_new = self.warnings.lock().insert(message.clone());
        if is_new {
            self.monitor.notice(format!("warning: {message}"));
        }
    }

    pub(super) fn open_blob(&self, blob: &BlobId) -> Result<Plaintext> {
        self.codec.open(&self.store, blob)
    }

    /// Reads and parses a blob whose plaintext has at most `limit` bytes.
    pub(super) fn read_blob<T>(
        &self,
        blob: &BlobId,
        limit: u64,
        parse: impl FnOnce(Vec<u8>) -> Result<T, Malformed>,
    ) -> Result<(T, ETag)> {
        let mut plaintext = self.open_blob(blob)?;
        let mut text = Vec::new();
        plaintext.copy_to(limit, |piece| {
            text.extend_from_slice(piece);
            Ok(())
        })?;
        match parse(text) {
            Ok(value) => Ok((value, plaintext.etag)),
            Err(error) => Err(Damage::corrupt(blob.clone(), error).into()),
        }
    }
}
