//! A container in Azure Blob Storage. Every call is one try: retrying belongs to the wrapper above.

mod account;
mod caller;
mod client;
mod failure;
mod lease;
mod lock;
mod login;
mod properties;
mod read;
mod signing;
mod transport;
mod write;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use azure_storage_blob::BlobContainerClient;
use bytes::Bytes;
use jiff::Timestamp;
use parking_lot::Mutex;

use self::caller::Caller;
pub(super) use self::client::AzureClient;
use self::failure::Code;
use self::lock::Lock;
use self::write::PutId;
use super::{
    Blob, Block, Download, ETag, Error, ErrorKind, Metadata, Page, Profile, Rehydration, Result, Store, UploadId,
    WriteOptions,
};

/// One operation's view of the container.
pub(super) struct AzureStore {
    container: Arc<BlobContainerClient>,
    caller: Arc<Caller>,
    lock: Lock,
    /// The puts that failed in a way that leaves open whether they landed.
    uncertain_puts: Mutex<HashSet<PutId>>,
}

impl AzureStore {
    fn new(container: BlobContainerClient, caller: Caller, renewal_interval: Duration) -> Self {
        let container = Arc::new(container);
        let caller = Arc::new(caller);
        let lock = Lock::new(container.clone(), caller.clone(), renewal_interval);
        Self { container, caller, lock, uncertain_puts: Mutex::default() }
    }

    /// A credential for one container may use it, but may neither create it nor ask about it. A listing shows whether
    /// it exists.
    fn require_container(&self) -> Result<()> {
        match self.page("", None, Some(1)) {
            Ok(_) => Ok(()),
            Err(error) if error.kind == ErrorKind::NoContainer => {
                let credential = self.caller.error_mapper.credential;
                let cause = format!("no such container, and {credential} may not create one; create it first");
                Err(Error::new(ErrorKind::Denied, self.location(), cause))
            }
            Err(error) => Err(error),
        }
    }
}

impl Store for AzureStore {
    fn location(&self) -> &str {
        &self.caller.error_mapper.location
    }

    fn profile(&self) -> Profile {
        Profile { remote: true, block_size: 8 << 20, small_requests: 128, large_requests: 8 }
    }

    fn create(&self) -> Result<()> {
        match self.caller.call("creating the container", self.container.create(None)) {
            Ok(_) => Ok(()),
            Err(failure) if failure.code == Code::ContainerAlreadyExists => Ok(()),
            Err(failure) if failure.error.kind == ErrorKind::Denied => self.require_container(),
            Err(failure) => Err(failure.error),
        }
    }

    fn head(&self, name: &str) -> Result<Option<Blob>> {
        Ok(self.properties(name)?.map(|properties| properties.blob))
    }

    fn list_page(&self, prefix: &str, marker: Option<&str>) -> Result<Page> {
        self.page(prefix, marker, None)
    }

    fn read(&self, name: &str, offset: u64, etag: Option<&ETag>) -> Result<Download> {
        self.download(name, offset, etag)
    }

    fn put(&self, name: &str, body: Bytes, options: &WriteOptions) -> Result<ETag> {
        self.put_blob(name, body, options)
    }

    fn stage(&self, name: &str, block: Block, body: Bytes) -> Result<()> {
        self.put_block(name, block, body)
    }

    fn commit(&self, name: &str, upload: UploadId, blocks: u32, options: &WriteOptions) -> Result<ETag> {
        self.put_block_list(name, upload, blocks, None, options)
    }

    /// Azure drops uncommitted blocks after a week.
    fn abandon(&self, _: UploadId) {}

    fn delete(&self, name: &str) -> Result<()> {
        self.delete_blob(name)
    }

    /// Whatever Azure has acknowledged is durable.
    fn flush(&self) -> Result<()> {
        Ok(())
    }

    fn copy(&self, from: &str, to: &str, rehydration: Rehydration, metadata: &Metadata) -> Result<()> {
        self.copy_blob(from, to, rehydration, metadata)
    }

    fn rehydrate(&self, name: &str, rehydration: Rehydration) -> Result<()> {
        self.set_tier(name, rehydration)
    }

    fn rehydration_of(&self, name: &str) -> Result<Option<Rehydration>> {
        Ok(self.properties(name)?.and_then(|properties| properties.rehydration))
    }

    /// Only a blob that was written while versioning was on has a version, so this asks about a recent one.
    fn keeps_versions(&self) -> Result<bool> {
        // Every writer of ours rewrites the lock's blob.
        let mut recent = self.properties(lease::LOCK_BLOB)?;
        // Arius takes no lock, so a repository that only Arius wrote to has none.
        if recent.is_none()
            && let Some(newest) = self.page("snapshots/", None, None)?.blobs.last()
        {
            recent = self.properties(&newest.name)?;
        }
        Ok(recent.is_some_and(|properties| properties.has_version))
    }

    fn try_lock(&self) -> Result<Timestamp> {
        self.lock.acquire()
    }

    fn confirm_lock(&self) -> Result<()> {
        self.lock.confirm()
    }

    fn unlock(&self) {
        self.lock.release();
    }
}
