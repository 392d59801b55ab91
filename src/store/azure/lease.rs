//! A lease that we hold: keeping it alive, and knowing until when it is certain.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use azure_storage_blob::BlobClient;
use azure_storage_blob::models::BlobClientRenewLeaseOptions;
use parking_lot::Mutex;

use super::caller::Caller;
use super::properties::quoted;
use super::transport::FENCED_DELIVERY_TIMEOUT;
use crate::platform::since_boot;
use crate::store::{ETag, Error, ErrorKind, RUNTIME, Result};

pub(super) const LOCK_BLOB: &str = "arius-run/lock";
pub(super) const LEASE_SECONDS: i32 = 30;
/// The server's timeout for a fenced request.
pub(super) const FENCED_SECONDS: i32 = 8;

const LEASE: Duration = Duration::from_secs(LEASE_SECONDS as u64);
/// A fenced request is dropped with this much of the lease left, since it may yet arrive and be worked on.
const FENCE_MARGIN: Duration = Duration::from_secs(FENCED_DELIVERY_TIMEOUT.as_secs() + FENCED_SECONDS as u64 + 1);
/// With less than this left, the lease is renewed before a fenced request starts.
const ROOM: Duration = Duration::from_secs(23);
const RELEASE_DEADLINE: Duration = Duration::from_secs(2);

pub(super) struct Lease {
    blob: BlobClient,
    caller: Arc<Caller>,
    id: String,
    /// The lock blob as we left it. Every holder changes it, so a renewal on this condition proves there was no other.
    etag: ETag,
    /// On the boot clock, counted from when the last successful request was sent.
    certain_until: Mutex<Duration>,
    lost: AtomicBool,
}

impl Lease {
    /// Renews, every `interval` and for as long as the result lives, a lease that was asked for at `asked_at`.
    pub fn keep(
        blob: BlobClient,
        caller: Arc<Caller>,
        id: String,
        etag: ETag,
        asked_at: Duration,
        interval: Duration,
    ) -> Arc<Self> {
        let certain_until = Mutex::new(asked_at + LEASE);
        let lease = Arc::new(Self { blob, caller, id, etag, certain_until, lost: AtomicBool::new(false) });
        RUNTIME.spawn(keep_alive(Arc::downgrade(&lease), interval));
        lease
    }

    /// Fails once the lease is known to be lost.
    pub fn check(&self) -> Result<()> {
        if self.lost.load(Relaxed) {
            let cause = "the lock was broken or taken by another writer; what was stored is kept";
            return Err(Error::new(ErrorKind::LockLost, &self.caller.wording.location, cause));
        }
        Ok(())
    }

    /// Fails once a request under way could outlast the lease. The next try renews it, or finds it lost.
    pub fn check_fence(&self) -> Result<()> {
        self.check()?;
        if self.left() < FENCE_MARGIN {
            return Err(Error::new(ErrorKind::Transient, LOCK_BLOB, "the lock could not be renewed in time"));
        }
        Ok(())
    }

    pub fn make_room(&self) -> Result<()> {
        if self.left() < ROOM { self.confirm() } else { Ok(()) }
    }

    pub fn confirm(&self) -> Result<()> {
        self.check()?;
        let renewal = self.caller.call(LOCK_BLOB, self.renew());
        self.check()?;
        Ok(renewal?)
    }

    /// Renewals end, and so do writes that are still under way.
    pub fn release(&self) {
        self.lost.store(true, Relaxed);
        let release =
            async { tokio::time::timeout(RELEASE_DEADLINE, self.blob.release_lease(self.id.clone(), None)).await };
        // An unreleased lease expires.
        let _ = RUNTIME.block_on(release);
    }

    fn left(&self) -> Duration {
        self.certain_until.lock().saturating_sub(since_boot())
    }

    async fn renew(&self) -> azure_core::Result<()> {
        let asked_at = since_boot();
        let options = BlobClientRenewLeaseOptions { if_match: Some(quoted(&self.etag)), ..Default::default() };
        if let Err(error) = self.blob.renew_lease(self.id.clone(), Some(options)).await {
            if error.http_status().is_some_and(|status| matches!(u16::from(status), 404 | 409 | 412)) {
                self.lost.store(true, Relaxed);
            }
            return Err(error);
        }
        let mut certain_until = self.certain_until.lock();
        *certain_until = (asked_at + LEASE).max(*certain_until);
        Ok(())
    }
}

/// Renewals overlap, so that one stuck on a crowded or dead connection does not hold up the next.
async fn keep_alive(lease: Weak<Lease>, interval: Duration) {
    let mut renewals = tokio::task::JoinSet::new();
    loop {
        tokio::time::sleep(interval).await;
        while renewals.try_join_next().is_some() {}
        let Some(lease) = lease.upgrade().filter(|lease| lease.check().is_ok()) else { return };
        renewals.spawn(async move { tokio::time::timeout(LEASE, lease.renew()).await.is_ok() });
    }
}

#[cfg(test)]
mod tests {
    use super::super::AzureClient;
    use super::*;
    use crate::clock::Stop;
    use crate::store::{AzureLocation, Credential, Secret};

    #[test]
    fn a_fenced_request_needs_room_in_the_lease() {
        let closed = tokio::net::TcpSocket::new_v4().unwrap();
        closed.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let endpoint = format!("http://{}", closed.local_addr().unwrap()).parse().ok();
        let credential = Credential::Sas(Secret::new("sig=x"));
        let location = AzureLocation { account: None, container: "test".into(), endpoint, credential };
        let store = AzureClient::new(&location, Default::default()).unwrap().store(
            &Stop::default(),
            Default::default(),
            Default::default(),
        );
        let blob = store.container.blob_client(LOCK_BLOB);
        let lease = Lease::keep(blob, store.caller.clone(), "id".into(), ETag("1".into()), since_boot(), LEASE);

        // Renewing fails here, so `make_room` succeeds only where it saw no need to.
        let may_start_and_go_on = [30, 22, 14].map(|seconds_left| {
            *lease.certain_until.lock() = since_boot() + Duration::from_secs(seconds_left);
            (lease.make_room().is_ok(), lease.check_fence().is_ok())
        });
        assert_eq!(may_start_and_go_on, [(true, true), (false, true), (false, false)]);
        assert!(lease.check().is_ok(), "an outage alone does not lose the lease");
    }
}
