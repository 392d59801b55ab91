//! A repository: its identity and keys, chunks, index, trees, attributes and snapshots.

mod blobs;
mod body;
mod buffers;
mod cache;
pub mod catalog;
mod chunk_reader;
mod chunk_writer;
pub mod damage;
mod expansion;
pub mod history;
pub mod holdings;
mod identity;
mod index;
pub mod keys;
mod open;
mod packer;
pub mod passphrase;
pub mod rehydration;
pub mod revision;
mod sequence;
mod state;
mod trash;
mod tree_reader;
mod tree_writer;
mod uploads;
pub mod usage;
pub mod walk;

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::cost::{Prices, Tier};
use crate::format::config::{Config, SecretKind};
use crate::format::key::WrappedKey;
use crate::monitor::Monitor;
use crate::store::{Profile, Secret, Store, StoreOptions};

pub use blobs::{Damaged, is_fatal, survive};
pub use body::Threads;
pub use chunk_reader::Content;
pub use chunk_writer::{ChunkWriter, Trust, Uploaded};
pub use index::{Index, ShardChanges};
pub use open::{CLOCK_SLACK, Freshness, Locked, Probe};
pub use packer::{Packer, Packers};
pub use state::{State, is_known, key_awaits_export};
pub use tree_writer::{TreeWriter, Trees};

pub const DEFAULT_BUNDLE_BELOW: u64 = 16 << 20;
const ARIUS_BUNDLE_BELOW: u64 = 1 << 20;
/// `docs/performance.md` has the measurements behind this choice.
const DEFAULT_COMPRESSION: i32 = 1;

/// A repository as a manifest describes it.
#[derive(Clone, Debug)]
pub struct Options {
    pub store: StoreOptions,
    /// `None` for a repository without encryption.
    pub passphrase: Option<Secret>,
    pub state_dir: PathBuf,
    pub tier: Tier,
    pub rehydrate_to: Tier,
    /// `None` for a folder.
    pub prices: Option<Prices>,
    pub policy: Policy,
}

/// How a repository is written and pruned, wherever it is. `None` leaves the choice to us.
#[derive(Clone, Copy, Debug)]
pub struct Policy {
    pub compression: Option<i32>,
    pub bundle_below: Option<u64>,
    pub thin_chunks: Option<bool>,
    pub shared_with_arius: Option<bool>,
    pub trash_for: Duration,
    pub lock_wait: Duration,
}

/// The options that depend on what the repository turns out to be.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub tier: Tier,
    pub compression: i32,
    pub bundle_below: u64,
    pub thin_chunks: bool,
    pub shared: bool,
    /// Not over a link that may be slow: there one tar should commit before the next begins, or a stop loses several.
    pub tars_in_parallel: bool,
}

impl Settings {
    fn new(options: &Options, config: &Config, profile: Profile) -> Self {
        let shared = options.policy.shared_with_arius.unwrap_or(config.arius_first);
        Self {
            tier: if profile.remote { options.tier } else { Tier::Hot },
            compression: options.policy.compression.unwrap_or(DEFAULT_COMPRESSION),
            bundle_below: if shared {
                ARIUS_BUNDLE_BELOW
            } else {
                options.policy.bundle_below.unwrap_or(DEFAULT_BUNDLE_BELOW)
            },
            thin_chunks: shared || options.policy.thin_chunks == Some(true),
            shared,
            tars_in_parallel: !profile.remote && options.store.upload_limit.0.is_empty(),
        }
    }
}

/// An open repository, whose secret has been proved.
pub struct Repository {
    pub store: Arc<dyn Store>,
    pub profile: Profile,
    pub config: Config,
    pub settings: Settings,
    pub state: State,
    pub monitor: Monitor,
    secret: Secret,
    /// The wrapped key that the passphrase opened.
    opened_key: Option<WrappedKey>,
    /// The warnings that have been given. A step may load the history several times.
    warnings: Mutex<HashSet<String>>,
    codec: blobs::Codec,
    cache: cache::Cache,
    buffers: Arc<buffers::Buffers>,
    uploads: uploads::Uploads,
}

impl Repository {
    /// For what is odd but loses nothing, and so leaves the exit code alone.
    fn warn_once(&self, message: String) {
        if self.warnings.lock().insert(message.clone()) {
            self.monitor.notice(format!("warning: {message}"));
        }
    }

    /// Without thin chunks, or without our key, Arius's own repair would ruin the index.
    pub fn needs_marker(&self) -> bool {
        !self.settings.thin_chunks || self.config.secret == SecretKind::Random
    }
}
