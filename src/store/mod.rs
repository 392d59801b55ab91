//! One blob interface, with a local folder, Azure and S3 behind it.
//!
//! [`Store`] is the contract that a backend meets. [`Connection`] puts a backend under the wrappers that retry,
//! throttle, count and log.

mod azure;
mod blob;
mod connection;
mod counting;
mod dry_run;
mod error;
pub mod folder;
mod http;
mod layer;
mod list_lock;
mod location;
mod logging;
mod network;
mod retry;
mod s3;
mod throttle;
mod timeouts;

use std::io::Read;

use bytes::Bytes;
use jiff::Timestamp;

pub use crate::cost::{Priority, Tier};
pub use blob::{
    Blob, Block, Condition, Download, ETag, Metadata, Page, Rehydration, SettingsReview, UnfinishedUpload, UploadId,
    WriteOptions,
};
pub(crate) use connection::Connection;
pub use connection::{open, open_with};
pub(crate) use dry_run::DryRunStore;
pub use error::{Error, ErrorKind, Result};
pub use location::{AzureLocation, Credential, Location, Login, S3Location, Secret, StoreOptions};
pub(crate) use network::build_http_client;
pub use network::{RUNTIME, http_client};
pub use timeouts::Timeouts;

/// A flat space of named blobs, and one lock for its writer.
///
/// Every backend keeps these promises:
///
/// - A blob is visible whole or not at all. Unless the write was deferred, it is durable, readable and listed as soon
///   as the write returns.
/// - Calls block, and may come from many threads at once. None may come from an async task.
/// - Each call is one try. A failure that may pass is `Transient`, and the same call is then made again. A repeated
///   write that finds its own earlier try in the way succeeds.
/// - While the lock is held, a write fails with `LockLost` once the lock is known to be lost.
/// - No error holds a secret.
pub trait Store: Send + Sync {
    /// The folder's path or the container's URL. It holds no secret.
    fn location(&self) -> &str;

    /// A blob's name, or the start of one, as the store's lifecycle rules spell it.
    fn name_in_rules(&self, name: &str) -> String {
        name.to_owned()
    }

    /// How the store is best used. It makes no request.
    fn profile(&self) -> Profile;

    /// True only for the store of a dry run. A caller may then skip the work of making what would be discarded.
    fn discards_writes(&self) -> bool {
        false
    }

    /// Creates the folder or container unless it exists. A folder's parent is never created.
    /// Until then, reads and listings fail with `NoContainer`, and `head` may also answer `None`.
    /// So do writes, except on a server that creates a bucket at the first one.
    fn create(&self) -> Result<()>;

    /// Describes a blob, even an archived one. `None` means that there is no such blob.
    fn head(&self, name: &str) -> Result<Option<Blob>>;

    /// One page of the blobs whose names start with `prefix`. Those of one folder come in name order.
    /// `marker` is the `next` of the page before. A page may be empty and not the last.
    fn list_page(&self, prefix: &str, marker: Option<&str>) -> Result<Page>;

    /// The body from `offset` on, which is empty past the end. Fails with `NotFound` or `Archived` if there is nothing
    /// to read. With `etag`, fails with `Conflict` if the blob has been replaced.
    fn read(&self, name: &str, offset: u64, etag: Option<&ETag>) -> Result<Download>;

    /// Writes body, metadata and tier together, and returns the new ETag.
    /// Fails with `Conflict`, and changes nothing, if the condition in `options` does not hold.
    fn put(&self, name: &str, body: Bytes, options: &WriteOptions) -> Result<ETag>;

    /// Frees what failed uploads have left under a name that holds no blob, if that could hinder one of `size` bytes.
    fn clear_abandoned_blocks(&self, _name: &str, _size: u64) -> Result<()> {
        Ok(())
    }

    /// Comes before the first block of an upload. A store may fix the blob's tier, type and metadata here, so `options`
    /// must have all that is known of them. The commit's own may then be passed over, but for the condition and fence.
    fn begin_upload(&self, _name: &str, _upload: UploadId, _options: &WriteOptions) -> Result<()> {
        Ok(())
    }

    /// Stores one part of a big body, invisibly. Blocks may arrive in any order, and at the same time.
    /// All but the last are of one length, which is at least the profile's `block_size`.
    fn stage(&self, name: &str, block: Block, body: Bytes) -> Result<()>;

    /// Publishes blocks `0..blocks` of an upload as `put` would.
    fn commit(&self, name: &str, upload: UploadId, blocks: u32, options: &WriteOptions) -> Result<ETag>;

    /// Frees the blocks of an upload that will not be committed, where the store does not do so itself.
    fn abandon(&self, upload: UploadId);

    /// Those of any process. A store that frees them by itself lists none.
    fn unfinished_uploads(&self) -> Result<Vec<UnfinishedUpload>> {
        Ok(Vec::new())
    }

    /// Frees the blocks of such an upload. It succeeds if they are already gone.
    fn abort_upload(&self, _upload: &UnfinishedUpload) -> Result<()> {
        Ok(())
    }

    /// Succeeds if the blob is already gone. While the lock is held, this is fenced as `WriteOptions::fenced` says.
    fn delete(&self, name: &str) -> Result<()>;

    /// Makes every earlier deferred write and every earlier delete visible and durable.
    fn flush(&self) -> Result<()>;

    /// Starts a server-side copy with its own metadata. The source is left alone. One of the two must be online.
    /// Only a store that cannot overwrite an archived blob must offer this.
    fn copy(&self, from: &str, _to: &str, _rehydration: Rehydration, _metadata: &Metadata) -> Result<()> {
        Err(Error::new(ErrorKind::Other, from, "this store cannot copy a blob"))
    }

    /// Starts making an online copy of an archived blob, which stays where it is. A store whose profile has
    /// `expires_copies` shows the copy as [`Blob::has_online_copy`]. Any other stores it as `copy`, with `metadata`.
    fn request_online_copy(&self, name: &str, copy: &str, rehydration: Rehydration, metadata: &Metadata) -> Result<()> {
        self.copy(name, copy, rehydration, metadata)
    }

    /// Starts making a blob readable under its own name, for good if the store can, or raises the priority of one that
    /// is on its way.
    fn rehydrate(&self, name: &str, _rehydration: Rehydration) -> Result<()> {
        Err(Error::new(ErrorKind::Other, name, "this store has no tiers to rehydrate from"))
    }

    /// To which tier and how fast a blob is being brought online. `None` means that it is not, or that the store does not say.
    fn rehydration_of(&self, _name: &str) -> Result<Option<Rehydration>> {
        Ok(None)
    }

    fn review_settings(&self) -> Result<SettingsReview> {
        Ok(SettingsReview::default())
    }

    /// Takes the writer's lock, and returns the time by the store's own clock. Fails with `Locked` if another store has
    /// it, even one in this process. The lock is kept alive until `unlock`, and frees itself if the process dies.
    /// A backend that has no leases can build it on `list_lock`.
    fn try_lock(&self) -> Result<Timestamp>;

    /// Fails with `LockLost` unless no other writer can have held the lock since `try_lock`.
    fn confirm_lock(&self) -> Result<()>;

    /// Releases the lock, if it is held. It works even after a stop, and gives up quickly, since a lock expires.
    fn unlock(&self);
}

impl dyn Store + '_ {
    /// Every blob under `prefix`, fetched a page at a time. It ends after the first error.
    pub fn list<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = Result<Blob>> {
        Listing { store: self, prefix, blobs: Vec::new().into_iter(), marker: None, has_more_pages: true }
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
    /// The most blocks that one blob may have.
    pub(crate) max_blocks: u32,
    /// The tier with no minimum stay.
    pub(crate) warmest_tier: Tier,
    /// The tier of a blob that is written with none.
    pub(crate) metadata_tier: Tier,
    /// A listing has each blob's metadata. Otherwise only `head` gives it.
    pub lists_metadata: bool,
    /// A listing shows whether an archived blob has an online copy, or will have. Otherwise only `head` does.
    pub(crate) lists_rehydration: bool,
    /// The store keeps the online copies of archived blobs out of sight, and deletes them itself.
    pub expires_copies: bool,
    /// An archived blob can be overwritten, and not only deleted.
    pub(crate) overwrites_archived: bool,
    /// How many small requests to keep in flight.
    pub(crate) small_requests: usize,
    /// How many big downloads to keep in flight.
    pub(crate) large_requests: usize,
}

struct Listing<'a> {
    store: &'a dyn Store,
    prefix: &'a str,
    /// What is left of the current page.
    blobs: std::vec::IntoIter<Blob>,
    marker: Option<String>,
    has_more_pages: bool,
}

impl Iterator for Listing<'_> {
    type Item = Result<Blob>;

    fn next(&mut self) -> Option<Result<Blob>> {
        while self.blobs.len() == 0 && self.has_more_pages {
            match self.store.list_page(self.prefix, self.marker.as_deref()) {
                Ok(page) => {
                    self.blobs = page.blobs.into_iter();
                    self.has_more_pages = page.next.is_some();
                    self.marker = page.next;
                }
                Err(error) => {
                    self.has_more_pages = false;
                    return Some(Err(error));
                }
            }
        }
        self.blobs.next().map(Ok)
    }
}
