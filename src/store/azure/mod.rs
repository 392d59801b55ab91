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
mod settings;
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
use self::write::MAX_BLOCKS;
use super::http::PutId;
use super::{
    Blob, Block, Download, ETag, Error, ErrorKind, Metadata, Page, Profile, Rehydration, Result, SettingsReview, Store,
    UploadId, WriteOptions,
};
use crate::cost::Provider;

const BLOCK_SIZE: usize = 8 << 20;

/// One operation's view of the container.
pub(super) struct AzureStore {
    container: Arc<BlobContainerClient>,
    caller: Arc<Caller>,
    lock: Lock,
    /// The puts that failed in a way that leaves open whether they landed.
    uncertain_puts: Mutex<HashSet<PutId>>,
    /// Whether the credential is known to allow deleting a blob's previous versions.
    may_delete_versions: bool,
}

impl AzureStore {
    fn new(
        container: BlobContainerClient,
        caller: Caller,
        renewal_interval: Duration,
        may_delete_versions: bool,
    ) -> Self {
        let container = Arc::new(container);
        let caller = Arc::new(caller);
        let lock = Lock::new(container.clone(), caller.clone(), renewal_interval);
        Self { container, caller, lock, uncertain_puts: Mutex::default(), may_delete_versions }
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

    /// Azure's prefixes start with the container's name.
    fn name_in_rules(&self, name: &str) -> String {
        let container = self.location().trim_end_matches('/').rsplit('/').next().unwrap_or_default();
        format!("{container}/{name}")
    }

    fn profile(&self) -> Profile {
        Profile {
            remote: true,
            block_size: BLOCK_SIZE,
            max_blocks: MAX_BLOCKS,
            warmest_tier: Provider::Azure.warmest_tier(),
            metadata_tier: Provider::Azure.metadata_tier(),
            lists_metadata: true,
            lists_rehydration: true,
            expires_copies: false,
            overwrites_archived: false,
            small_requests: 128,
            large_requests: 8,
        }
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

    /// Azure keeps the blocks of unfinished uploads until a week after the last one, and allows 100,000 under a name.
    /// Deleting the name clears them.
    fn clear_abandoned_blocks(&self, name: &str, size: u64) -> Result<()> {
        // A file of at most two blocks would need tens of thousands of failed uploads to reach that limit.
        if size <= 2 * BLOCK_SIZE as u64 {
            return Ok(());
        }
        match self.delete_blob(name) {
            // A credential that may not delete can still upload.
            Err(error) if error.kind == ErrorKind::Denied => Ok(()),
            outcome => outcome,
        }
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

    fn review_settings(&self) -> Result<SettingsReview> {
        self.review()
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
