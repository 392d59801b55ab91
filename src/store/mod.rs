//! One blob interface, with a local folder and Azure behind it.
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
mod layer;
pub(crate) mod lifecycle;
mod list_lock;
mod location;
mod logging;
mod network;
mod retry;
mod throttle;
mod timeouts;

use std::io::Read;

use bytes::Bytes;
use jiff::Timestamp;

pub use crate::cost::{Priority, Tier};
pub use blob::{Blob, Block, Condition, Download, ETag, Metadata, Page, Rehydration, UploadId, WriteOptions};
pub(crate) use connection::Connection;
pub use connection::{open, open_with};
pub(crate) use dry_run::DryRunStore;
pub use error::{Error, ErrorKind, Result};
pub use location::{AzureLocation, Credential, Location, Login, Secret, StoreOptions};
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

    /// How the store is best used. It makes no request.
    fn profile(&self) -> Profile;

    /// True only for the store of a dry run. A caller may then skip the work of making what would be discarded.
    fn discards_writes(&self) -> bool {
        false
    }

    /// Creates the folder or container unless it exists. A folder's parent is never created.
    /// Until then, every other call but `head` fails with `NoContainer`; `head` may also answer `None`.
    fn create(&self) -> Result<()>;

    /// Describes a blob, even an archived one. `None` means that there is no such blob.
    fn head(&self, name: &str) -> Result<Option<Blob>>;

    /// One page of the blobs whose names start with `prefix`, in name order and with their metadata.
    /// `marker` is the `next` of the page before. A page may be empty and not the last.
    fn list_page(&self, prefix: &str, marker: Option<&str>) -> Result<Page>;

    /// The body from `offset` on, which is empty past the end. Fails with `NotFound` or `Archived` if there is nothing
    /// to read. With `etag`, fails with `Conflict` if the blob has been replaced.
    fn read(&self, name: &str, offset: u64, etag: Option<&ETag>) -> Result<Download>;

    /// Writes body, metadata and tier together, and returns the new ETag.
    /// Fails with `Conflict`, and changes nothing, if the condition in `options` does not hold.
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
    /// A store without tiers may refuse.
    fn copy(&self, from: &str, to: &str, rehydration: Rehydration, metadata: &Metadata) -> Result<()>;

    /// Starts bringing a blob online in place, or raises the priority of one that is on its way.
    /// A store without tiers may refuse.
    fn rehydrate(&self, name: &str, rehydration: Rehydration) -> Result<()>;

    /// To which tier and how fast a blob is being brought online. `None` means that it is not.
    fn rehydration_of(&self, _name: &str) -> Result<Option<Rehydration>> {
        Ok(None)
    }

    /// Whether the store keeps, and bills, what is deleted or replaced.
    fn keeps_versions(&self) -> Result<bool> {
        Ok(false)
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
