//! What a store is given, and what it gives back.

use std::collections::BTreeMap;
use std::io::Read;

use jiff::Timestamp;

use crate::cost::{Priority, Tier};
use crate::platform;

/// A tag that changes whenever a blob is rewritten. It has no quotes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ETag(pub String);

impl ETag {
    pub(super) fn from_quoted(text: &str) -> Self {
        Self(text.trim_matches('"').to_owned())
    }

    pub(super) fn quoted(&self) -> String {
        format!("\"{}\"", self.0)
    }
}

/// Keys are in lower case, and have no hyphen.
pub type Metadata = BTreeMap<String, String>;

/// What a store knows about a blob, apart from its body.
#[derive(Clone, Debug)]
pub struct Blob {
    pub name: String,
    pub size: u64,
    pub etag: ETag,
    /// By the store's clock.
    pub modified: Timestamp,
    /// The latest of `modified`, the end of a copy and a change of tier.
    pub settled: Timestamp,
    /// It is Hot in a folder, and the provider's warmest for online tiers that we do not know.
    pub tier: Tier,
    /// A copy or a change of tier is under way.
    pub pending: bool,
    /// It is archived, and the store has a temporary copy, which is read under the blob's own name.
    pub has_online_copy: bool,
    /// The copy that made this blob failed or was aborted.
    pub copy_failed: bool,
    /// Empty in a listing, unless the store's profile has `lists_metadata`.
    pub metadata: Metadata,
}

impl Blob {
    pub fn is_readable(&self) -> bool {
        self.tier.is_online() || self.has_online_copy
    }
}

#[derive(Debug, Default)]
pub struct Page {
    pub blobs: Vec<Blob>,
    /// The marker of the next page, or `None` after the last.
    pub next: Option<String>,
}

pub struct Download {
    /// The size of the whole blob, whatever the offset.
    pub size: u64,
    pub etag: ETag,
    /// Its errors wrap an [`Error`], which [`Error::from_io`] recovers. It never ends early without one.
    pub body: Box<dyn Read + Send>,
}

/// What must be true of the name for a write to go ahead.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Condition {
    /// Fails with `Conflict` if the name is taken, even by an archived blob.
    #[default]
    Absent,
    /// Fails with `Conflict` unless the blob exists with this ETag.
    Matches(ETag),
    Always,
}

#[derive(Clone, Debug)]
pub struct WriteOptions {
    pub condition: Condition,
    pub content_type: &'static str,
    /// `None` for the tier in which the store keeps small blobs that must stay online.
    pub tier: Option<Tier>,
    pub metadata: Metadata,
    /// The blob need not be visible or durable until `flush`, so that a folder can sync many at once.
    pub deferred: bool,
    /// The write must not land after the lock has passed to another writer. While the lock is held, the request goes
    /// out only with a deadline inside the lease.
    pub fenced: bool,
}

impl Default for WriteOptions {
    fn default() -> Self {
        Self {
            condition: Condition::Absent,
            content_type: "application/octet-stream",
            tier: None,
            metadata: Metadata::new(),
            deferred: false,
            fenced: false,
        }
    }
}

/// The caller's handle on one upload. It is random, so that two uploads to one name never mix their blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct UploadId(pub u128);

impl UploadId {
    pub fn random() -> Self {
        Self(u128::from_le_bytes(platform::random()))
    }
}

/// One part of a body that is uploaded in parts.
#[derive(Clone, Copy, Debug)]
pub struct Block {
    pub upload: UploadId,
    pub index: u32,
    /// Where in the body the block starts.
    pub offset: u64,
}

/// An upload that was begun and neither committed nor abandoned, and whose blocks the store still bills.
#[derive(Clone, Debug)]
pub struct UnfinishedUpload {
    pub name: String,
    /// What the store calls it.
    pub id: String,
}

/// What a user should know about the settings of a bucket or container, as far as the credentials may read them.
#[derive(Clone, Debug, Default)]
pub struct SettingsReview {
    /// Set if the store keeps, and bills, what is deleted or replaced.
    pub versioning: Option<String>,
    /// Each is a way in which someone with the credentials could destroy the blobs for good.
    pub open_to_deletion: Vec<String>,
}

/// To which tier a blob moves, and how fast if it leaves an offline one.
#[derive(Clone, Copy, Debug)]
pub struct Rehydration {
    pub tier: Tier,
    pub priority: Priority,
}
