//! The writer's lock: a lease on one blob.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use azure_storage_blob::models::{
    AccessTier, BlobClientAcquireLeaseOptions, BlobClientDeleteOptions, BlobClientSetMetadataOptions,
    BlockBlobClientUploadOptions,
};
use azure_storage_blob::{BlobClient, BlobContainerClient};
use bytes::Bytes;
use jiff::Timestamp;
use parking_lot::Mutex;
use tracing::info;

use super::caller::Caller;
use super::failure::Code;
use super::lease::{Grant, LEASE_SECONDS, LOCK_BLOB, Lease};
use super::properties::{Properties, etag_header, header, incomplete, quoted, time_header};
use crate::monitor::printable;
use crate::platform::{host_name, random, since_boot};
use crate::store::{Error, ErrorKind, Result};

pub(super) struct Lock {
    container: Arc<BlobContainerClient>,
    caller: Arc<Caller>,
    renewal_interval: Duration,
    /// The lease id to ask for. It changes only after a success: Azure grants a lease again to the id that holds it, so
    /// a retry after a lost response succeeds. The mutex also keeps two threads from both taking the lock.
    next_id: Mutex<[u8; 16]>,
    lease: Mutex<Option<Arc<Lease>>>,
}

impl Lock {
    pub(super) fn new(container: Arc<BlobContainerClient>, caller: Arc<Caller>, renewal_interval: Duration) -> Self {
        Self { container, caller, renewal_interval, next_id: Mutex::new(random()), lease: Mutex::new(None) }
    }

    /// The lease, if the lock was taken. Fails if it has been lost since.
    pub(super) fn lease(&self) -> Result<Option<Arc<Lease>>> {
        let lease = self.lease.lock().clone();
        if let Some(lease) = &lease {
            lease.check()?;
        }
        Ok(lease)
    }

    pub(super) fn confirm(&self) -> Result<()> {
        match self.lease()? {
            Some(lease) => lease.confirm(),
            None => Err(Error::new(ErrorKind::LockLost, &self.caller.error_mapper.location, "the lock is not held")),
        }
    }

    pub(super) fn release(&self) {
        let lease = self.lease.lock().take();
        if let Some(lease) = lease {
            lease.release();
        }
    }

    pub(super) fn acquire(&self) -> Result<Timestamp> {
        let mut next_id = self.next_id.lock();
        let id = azure_core::Uuid::from_bytes(*next_id).to_string();
        let now = match self.take(&id) {
            Ok(now) => now,
            Err(error) if error.kind == ErrorKind::NotFound => {
                self.create_blob()?;
                self.take(&id)?
            }
            // Azure does not document the code with which it refuses a lease on an archived blob.
            Err(error) if matches!(error.kind, ErrorKind::Archived | ErrorKind::Other) => {
                let was_archived = self.delete_if_archived(&id)?;
                if !was_archived && error.kind == ErrorKind::Other {
                    return Err(error);
                }
                self.create_blob()?;
                self.take(&id)?
            }
            Err(error) => return Err(error),
        };
        *next_id = random();
        Ok(now)
    }

    /// Takes the lease, and writes our name on the blob, which gives it an ETag that only we know.
    fn take(&self, id: &str) -> Result<Timestamp> {
        let blob = self.blob();
        let asked_at = since_boot();
        let options = BlobClientAcquireLeaseOptions { proposed_lease_id: Some(id.to_owned()), ..Default::default() };
        self.call_with_lease(blob.acquire_lease(LEASE_SECONDS, Some(options)))?;

        // A header can carry only ASCII.
        let holder = format!("process {} on {}", std::process::id(), host_name().as_bytes().escape_ascii());
        let metadata = HashMap::from([("holder".to_owned(), holder)]);
        let options = BlobClientSetMetadataOptions { lease_id: Some(id.to_owned()), ..Default::default() };
        let response = self.call_with_lease(blob.set_metadata(&metadata, Some(options)))?;
        let etag = etag_header(LOCK_BLOB, response.headers())?;
        let now = time_header(response.headers(), "date").ok_or_else(|| incomplete(LOCK_BLOB))?;

        let grant = Grant { lease_id: id.to_owned(), etag, asked_at };
        *self.lease.lock() = Some(Lease::start_renewing(blob, self.caller.clone(), grant, self.renewal_interval));
        info!(location = self.caller.error_mapper.location, "lock taken");
        Ok(now)
    }

    /// Fails with `Locked` if Azure objects to our lease id.
    fn call_with_lease<T>(&self, request: impl Future<Output = azure_core::Result<T>>) -> Result<T> {
        match self.caller.call(LOCK_BLOB, request) {
            Ok(response) => Ok(response),
            Err(failure) if failure.code.is_about_lease() => Err(self.locked()),
            Err(failure) => Err(failure.error),
        }
    }

    /// A lifecycle rule can archive the blob, which can then be deleted but not changed. Returns whether it was
    /// archived.
    fn delete_if_archived(&self, id: &str) -> Result<bool> {
        let response = match self.caller.call(LOCK_BLOB, self.blob().get_properties(None)) {
            Err(failure) if failure.error.kind == ErrorKind::Transient => return Err(failure.error),
            // The blob is not shown to be archived, so the caller goes by the error that it already has.
            Err(_) => return Ok(false),
            Ok(response) => response,
        };
        let found = Properties::from_headers(LOCK_BLOB, response.headers())?.blob;
        if found.tier.is_online() {
            return Ok(false);
        }
        // The lease may have been granted or refused, and Azure wants its id only if we hold it.
        for lease_id in [None, Some(id.to_owned())] {
            // The condition spares a new blob that another writer has made meanwhile.
            let if_match = Some(quoted(&found.etag));
            let options = BlobClientDeleteOptions { lease_id, if_match, ..Default::default() };
            match self.caller.call(LOCK_BLOB, self.blob().delete(Some(options))) {
                Ok(_) => return Ok(true),
                Err(failure) if failure.code.is_about_lease() => continue,
                Err(failure) if matches!(failure.error.kind, ErrorKind::NotFound | ErrorKind::Conflict) => {
                    return Ok(true);
                }
                Err(failure) => return Err(failure.error),
            }
        }
        Err(self.locked())
    }

    fn create_blob(&self) -> Result<()> {
        let options = BlockBlobClientUploadOptions {
            if_none_match: Some("*".into()),
            tier: Some(AccessTier::Hot),
            ..Default::default()
        };
        match self.caller.call(LOCK_BLOB, self.blob().upload(Bytes::new().into(), Some(options))) {
            Ok(_) => Ok(()),
            // Another writer created it first, and may have leased it already.
            Err(failure) if failure.error.kind == ErrorKind::Conflict || failure.code == Code::LeaseIdMissing => Ok(()),
            Err(failure) => Err(failure.error),
        }
    }

    /// The error for a lock that another writer has. It names that writer if it can.
    fn locked(&self) -> Error {
        let properties = self.caller.call(LOCK_BLOB, self.blob().get_properties(None)).ok();
        let holder = properties.as_ref().and_then(|response| header(response.headers(), "x-ms-meta-holder"));
        let cause = format!("locked by {}", printable(holder.unwrap_or("another writer")));
        Error::new(ErrorKind::Locked, &self.caller.error_mapper.location, cause)
    }

    fn blob(&self) -> BlobClient {
        self.container.blob_client(LOCK_BLOB)
    }
}
