//! What a manifest says about a repository, and the settings that follow once the repository is known.

use std::path::PathBuf;
use std::time::Duration;

use super::blobs::Compression;
use crate::cost::{Prices, Tier};
use crate::format::config::{Config, SPLIT_FORMAT, SecretKind};
use crate::store::{Profile, Secret, StoreOptions};

const DEFAULT_BUNDLE_BELOW: u64 = 16 << 20;
const DEFAULT_SPLIT_ABOVE: u64 = 256 << 20;
const ARIUS_BUNDLE_BELOW: u64 = 1 << 20;

/// A repository as a manifest describes it.
#[derive(Clone, Debug)]
pub(crate) struct Options {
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

/// How a repository is written and pruned, wherever it is. `None` stands for the default.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Policy {
    pub compression: Compression,
    pub bundle_below: Option<u64>,
    pub split_above: Option<u64>,
    pub thin_chunks: Option<bool>,
    pub shared_with_arius: Option<bool>,
    pub trash_for: Duration,
    pub lock_wait: Duration,
}

impl Policy {
    /// Why a repository cannot hold split files, and the way out. `None` if it can.
    pub(crate) fn why_no_splitting(&self, config: &Config) -> Option<&'static str> {
        if self.shared_with_arius.unwrap_or(config.arius_first) {
            Some("a repository that is shared with Arius never splits a file")
        } else if config.format < SPLIT_FORMAT {
            Some("the repository has format 1, and `arius-run upgrade` moves it to format 2")
        } else if self.thin_chunks == Some(true) && config.secret == SecretKind::Passphrase {
            Some(
                "with `thin-chunks`, a repository of Arius splits no file: its thin chunks would show the pieces' lengths",
            )
        } else {
            None
        }
    }
}

/// The options whose defaults depend on what the repository turns out to be.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Settings {
    pub tier: Tier,
    pub compression: Compression,
    /// A shorter file goes into a tar. Any other gets a chunk of its own.
    pub bundle_below: u64,
    /// A file this long is split. `None` if the repository cannot hold split files.
    pub split_above: Option<u64>,
    pub thin_chunks: bool,
    /// Arius writes to this repository too.
    pub shared: bool,
    /// False over a link that may be slow. There one tar should commit before the next begins, or a stop loses several.
    pub tars_in_parallel: bool,
}

impl Settings {
    pub(super) fn new(options: &Options, config: &Config, profile: Profile) -> Self {
        let policy = &options.policy;
        let shared = policy.shared_with_arius.unwrap_or(config.arius_first);
        let tier = if profile.remote { options.tier } else { profile.warmest_tier };
        let bundle_below =
            if shared { ARIUS_BUNDLE_BELOW } else { policy.bundle_below.unwrap_or(DEFAULT_BUNDLE_BELOW) };
        let can_split = policy.why_no_splitting(config).is_none();
        let has_upload_limit = !options.store.upload_limit.0.is_empty();
        Self {
            tier,
            compression: policy.compression,
            bundle_below,
            split_above: if can_split { Some(policy.split_above.unwrap_or(DEFAULT_SPLIT_ABOVE)) } else { None },
            thin_chunks: shared || policy.thin_chunks == Some(true),
            shared,
            tars_in_parallel: !profile.remote && !has_upload_limit,
        }
    }
}
