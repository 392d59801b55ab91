//! One blob interface, with a local folder and Azure behind it.
//!
//! Calls block, and may come from many threads at once. None may come from an async task.

mod azure;
mod connection;
mod counting;
mod error;
pub mod folder;
mod layer;
pub mod lifecycle;
mod list_lock;
mod location;
mod network;
mod retry;
mod throttle;
mod timeouts;

use std::collections::BTreeMap;
use std::io::Read;

use bytes::Bytes;
use jiff::Timestamp;

pub use crate::cost::{Priority, Tier};
use crate::platform;
pub use connection::{Connection, open, open_with};
pub use error::{Error, ErrorKind, Result};
pub use location::{AzureLocation, Credential, Location, Login, Secret, StoreOptions};
pub use network::{RUNTIME, http_client};
pub use timeouts::{Timeouts, Timeouts as Patience};

/// What a store promises: a blob is visible whole or not at all, and readable as soon as it is written.
pub trait Store: Send + Sync {
    /// The folder's path or the container's URL. It holds no secret.
    fn location(&self) -> &str;

    fn profile(&self) -> Profile;

    /// Creates the folder or container unless it exists. A folder's parent is never created.
    /// Until then, every other call but `head` fails with `NoContainer`; `head` may also answer `None`.
    fn create(&self) -> Result<()>;

    fn head(&self, name: &str) -> Result<Option<Blob>>;

    /// One page of the blobs whose names start with `prefix`, in name order. A page may be empty and not the last.
    fn list_page(&self, prefix: &str, marker: Option<&str>) -> Result<Page>;

    /// The body from `offset` on. With `etag`, fails with `Conflict` if the blob has been replaced.
    fn read(&self, name: &str, offset: u64, etag: Option<&ETag>) -> Result<Download>;

    /// Writes body, metadata and tier together, and returns the new ETag.
    fn put(&self, name: &str, body: Bytes, options: &WriteOptions) -> Result<ETag>;

    /// Stores one part of a big body, invisibly. Blocks may arrive in any order, and at the same time.
    fn stage(&self, name: &str, block: Block, body: Bytes) -> Result<()>;

    /// Publishes blocks `0..blocks` of an upload as `put` would.
    fn commit(&self, name: &str, upload: UploadId, blocks: u32, options: &WriteOptions) -> Result<ETag>;

    /// Frees the blocks of an upload that will not be committed, where the store does not do so itself.
    fn abandon(&self, upload: UploadId);

    /// Succeeds if the blob is already gone. While the lock is held, this is fenced as `WriteOptions::fenced` says.
    fn delete(&self, name: &str) -> Result<()>;

    /// Makes every earlier deferred write and every earlier delete visible and durable.
    fn flush(&self) -> Result<()>;

    /// Starts a server-side copy with its own metadata. The source is left alone. One of the two must be online.
    fn copy(&self, from: &str, to: &str, rehydration: Rehydration, metadata: &Metadata) -> Result<()>;

    /// Starts bringing a blob online in place, or raises the priority of one that is on its way.
    fn rehydrate(&self, name: &str, rehydration: Rehydration) -> Result<()>;

    /// Where to and how fast a blob is being brought online, if it is.
    fn rehydration_of(&self, _name: &str) -> Result<Option<Rehydration>> {
        Ok(None)
    }

    /// Whether the store keeps, and bills, what is deleted or replaced.
    fn keeps_versions(&self) -> Result<bool> {
        Ok(false)
    }

    /// Takes the writer's lock, or fails with `Locked`. It is kept alive until `unlock`, and frees itself if
    /// the process dies. Returns the time by the store's own clock.
    fn try_lock(&self) -> Result<Timestamp>;

    /// Fails with `LockLost` unless no other writer can have held the lock since `try_lock`.
    fn confirm_lock(&self) -> Result<()>;

    /// Works even after a stop, and gives up quickly: an unreleased lock expires.
    fn unlock(&self);
}

impl dyn Store + '_ {
    /// Every blob under `prefix`, a page at a time. It ends after the first error.
    pub fn list(&self, prefix: &str) -> impl Iterator<Item = Result<Blob>> {
        let mut blobs = Vec::new().into_iter();
        let mut next = Some(None::<String>);
        std::iter::from_fn(move || {
            loop {
                if let Some(blob) = blobs.next() {
                    return Some(Ok(blob));
                }
                match self.list_page(prefix, next.take()?.as_deref()) {
                    Ok(page) => (blobs, next) = (page.blobs.into_iter(), page.next.map(Some)),
                    Err(error) => return Some(Err(error)),
                }
            }
        })
    }

    /// A whole body of at most `limit` bytes.
    pub fn get(&self, name: &str, limit: u64) -> Result<(Vec<u8>, ETag)> {
        let Download { size, etag, body } = self.read(name, 0, None)?;
        if size > limit {
            return Err(Error::new(ErrorKind::TooLarge, name, format!("{size} bytes, where the limit is {limit}")));
        }
        let mut bytes = Vec::with_capacity(size as usize);
        body.take(size).read_to_end(&mut bytes).map_err(|error| Error::from_io(name, error))?;
        Ok((bytes, etag))
    }
}

/// How a store is best used.
#[derive(Clone, Copy, Debug)]
pub struct Profile {
    /// Requests take a round trip and are billed, and blobs have tiers.
    pub remote: bool,
    /// A body longer than this should go up in blocks of this size.
    pub block_size: usize,
    /// How many small requests to keep in flight.
    pub small_requests: usize,
    /// How many big downloads to keep in flight.
    pub large_requests: usize,
}

/// Changes whenever a blob is rewritten. It has no quotes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ETag(pub String);

/// Keys are in lower case.
pub type Metadata = BTreeMap<String, String>;

#[derive(Clone, Debug)]
pub struct Blob {
    pub name: String,
    pub size: u64,
    pub etag: ETag,
    /// By the store's clock.
    pub modified: Timestamp,
    /// The latest of `modified`, the end of a copy and a change of tier.
    pub settled: Timestamp,
    /// Hot in a folder, and for online tiers that we do not know.
    pub tier: Tier,
    /// A copy or a change of tier is under way.
    pub pending: bool,
    /// The copy that made this blob failed or was aborted.
    pub copy_failed: bool,
    pub metadata: Metadata,
}

#[derive(Debug, Default)]
pub struct Page {
    pub blobs: Vec<Blob>,
    pub next: Option<String>,
}

pub struct Download {
    /// Of the whole blob, whatever the offset.
    pub size: u64,
    pub etag: ETag,
    /// Its errors wrap an [`Error`], which [`Error::from_io`] recovers. It never ends early without one.
    pub body: Box<dyn Read + Send>,
}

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
    pub tier: Tier,
    pub metadata: Metadata,
    /// The blob need not be visible or durable until `flush`, so that a folder can sync many at once.
    pub deferred: bool,
    /// While the lock is held, the request goes out only with a deadline inside the lease.
    pub fenced: bool,
}

impl Default for WriteOptions {
    fn default() -> Self {
        Self {
            condition: Condition::Absent,
            content_type: "application/octet-stream",
            tier: Tier::Cool,
            metadata: Metadata::new(),
            deferred: false,
            fenced: false,
        }
    }
}

/// Random, so that two uploads to one name never mix their blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct UploadId(pub u128);

impl UploadId {
    pub fn random() -> Self {
        Self(u128::from_le_bytes(platform::random()))
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Block {
    pub upload: UploadId,
    pub index: u32,
    /// Where in the body the block starts.
    pub offset: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct Rehydration {
    pub tier: Tier,
    pub priority: Priority,
}
