//! A store in a local folder: a blob's body is the file of the same name.
//!
//! Metadata, temporary files and the lock are kept in the private folder `.arius-run`.

mod deferred;
mod etag;
mod holder;
mod list;
mod lock;
mod read;
mod root;
#[cfg(test)]
mod tests;
mod write;

use std::collections::HashMap;
use std::fs::{self, File};
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use jiff::Timestamp;
use parking_lot::{Mutex, RwLock};

use super::list_lock::Waiter;
use super::{
    Blob, Block, Download, ETag, Error, ErrorKind, Page, Profile, Result, Store, Tier, UploadId, WriteOptions,
};
use crate::platform;
use deferred::Deferred;
use list::ListingPosition;
use lock::FolderLock;
pub(crate) use read::{drop_from_page_cache, uncache};
use root::Root;

pub struct FolderStore {
    root: Root,
    /// The temporary files of uploads whose blocks are being staged.
    uploads: Mutex<HashMap<UploadId, Arc<File>>>,
    deferred: Mutex<Deferred>,
    /// It is locked during a flush. A failure stays here for good, since the deferred writes are lost.
    flush_outcome: Mutex<Result<()>>,
    /// It is locked from the check of a write's condition to its rename.
    publishing: Mutex<()>,
    /// The sorted names that unfinished listings have yet to give, so that each page need not read the folder again.
    listings: Mutex<HashMap<ListingPosition, std::vec::IntoIter<String>>>,
    lock: RwLock<Option<FolderLock>>,
    waiter: Mutex<Waiter>,
}

impl FolderStore {
    pub fn new(root: PathBuf) -> Self {
        Self {
            root: Root::new(root),
            uploads: Mutex::default(),
            deferred: Mutex::default(),
            flush_outcome: Mutex::new(Ok(())),
            publishing: Mutex::default(),
            listings: Mutex::default(),
            lock: RwLock::default(),
            waiter: Mutex::default(),
        }
    }
}

impl Store for FolderStore {
    fn location(&self) -> &str {
        &self.root.location
    }

    fn profile(&self) -> Profile {
        let threads = (platform::cores() * 2).clamp(4, 16);
        Profile {
            remote: false,
            block_size: 1 << 20,
            max_blocks: u32::MAX,
            warmest_tier: Tier::Hot,
            metadata_tier: Tier::Hot,
            lists_metadata: true,
            lists_rehydration: true,
            expires_copies: false,
            overwrites_archived: true,
            small_requests: threads,
            large_requests: threads,
        }
    }

    fn create(&self) -> Result<()> {
        self.root.create()
    }

    fn head(&self, name: &str) -> Result<Option<Blob>> {
        let Some(stat) = self.root.stat(name)? else {
            return Ok(None);
        };
        let metadata = self.read_metadata(name)?;
        Ok(Some(self.describe(name.to_owned(), &stat, metadata)))
    }

    fn list_page(&self, prefix: &str, marker: Option<&str>) -> Result<Page> {
        self.page(prefix, marker)
    }

    fn read(&self, name: &str, offset: u64, etag: Option<&ETag>) -> Result<Download> {
        self.download(name, offset, etag)
    }

    fn put(&self, name: &str, body: Bytes, options: &WriteOptions) -> Result<ETag> {
        let upload = UploadId::random();
        let file = self.write_temporary(upload, &body).map_err(|error| self.root.error(name, error))?;
        self.publish(name, upload, &file, options)
    }

    fn stage(&self, name: &str, block: Block, body: Bytes) -> Result<()> {
        self.write_block(block, &body).map_err(|error| self.root.error(name, error))
    }

    fn commit(&self, name: &str, upload: UploadId, _blocks: u32, options: &WriteOptions) -> Result<ETag> {
        let Some(file) = self.uploads.lock().remove(&upload) else {
            return Err(Error::new(ErrorKind::Other, name, "no blocks were staged"));
        };
        let etag = self.publish(name, upload, &file, options)?;
        platform::uncache(&file);
        Ok(etag)
    }

    fn abandon(&self, upload: UploadId) {
        self.uploads.lock().remove(&upload);
        let _ = fs::remove_file(self.root.temporary_path(upload));
    }

    fn delete(&self, name: &str) -> Result<()> {
        self.delete_blob(name)
    }

    fn flush(&self) -> Result<()> {
        self.flush_deferred()
    }

    fn try_lock(&self) -> Result<Timestamp> {
        let now = self.take_lock()?;
        if let Err(error) = self.recover_from_last_writer() {
            self.unlock();
            return Err(self.root.error("", error));
        }
        Ok(now)
    }

    fn confirm_lock(&self) -> Result<()> {
        self.verify_lock()
    }

    fn unlock(&self) {
        *self.lock.write() = None;
    }
}

impl Drop for FolderStore {
    /// Removes the temporary files of writes that were never flushed or committed.
    fn drop(&mut self) {
        for rename in &self.deferred.get_mut().renames {
            let _ = fs::remove_file(&rename.from);
        }
        for upload in self.uploads.get_mut().keys() {
            let _ = fs::remove_file(self.root.temporary_path(*upload));
        }
    }
}
