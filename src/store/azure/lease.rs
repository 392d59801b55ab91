//! A lease that we hold: keeping it alive, and knowing until when it is certain.
//!
//! A *fenced* request is one that must not land after the lease has ended, such as a delete. It carries a timeout for
//! the server, and is sent only while the lease outlasts that timeout.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use azure_storage_blob::BlobClient;
use azure_storage_blob::models::BlobClientRenewLeaseOptions;
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tracing::{debug, info, trace};

use super::caller::Caller;
use super::properties::quoted;
use crate::platform::since_boot;
use crate::store::http::FENCED_DELIVERY_TIMEOUT;
use crate::store::{ETag, Error, ErrorKind, RUNTIME, Result};

pub(super) const LOCK_BLOB: &str = "arius-run/lock";
pub(super) const LEASE_SECONDS: i32 = 30;
/// The server's timeout for a fenced request.
pub(super) const FENCED_SECONDS: i32 = 8;

const LEASE: Duration = Duration::from_secs(LEASE_SECONDS as u64);
/// A fenced request is dropped with this much of the lease left, since it may yet arrive and be worked on.
const FENCE_MARGIN: Duration = Duration::from_secs(FENCED_DELIVERY_TIMEOUT.as_secs() + FENCED_SECONDS as u64 + 1);
/// With less than this left, the lease is renewed before a fenced request starts.
const MIN_LEFT_TO_START: Duration = Duration::from_secs(23);
const RELEASE_DEADLINE: Duration = Duration::from_secs(2);

/// What Azure gave us when we took the lock.
pub(super) struct Grant {
    pub(super) lease_id: String,
    /// The lock blob as we left it. Every holder changes it, so a renewal on this condition proves there was no other.
    pub(super) etag: ETag,
    /// When the lease was asked for, on the boot clock.
    pub(super) asked_at: Duration,
}

pub(super) struct Lease {
    blob: BlobClient,
    caller: Arc<Caller>,
    grant: Grant,
    /// On the boot clock, counted from when the last successful request was sent.
    certain_until: Mutex<Duration>,
    lost: AtomicBool,
}

impl Lease {
    /// Renews a lease every `interval`, for as long as the result lives.
    pub(super) fn start_renewing(blob: BlobClient, caller: Arc<Caller>, grant: Grant, interval: Duration) -> Arc<Self> {
        let certain_until = Mutex::new(grant.asked_at + LEASE);
        let lease = Arc::new(Self { blob, caller, grant, certain_until, lost: AtomicBool::new(false) });
        RUNTIME.spawn(keep_alive(Arc::downgrade(&lease), interval));
        lease
    }

    /// Fails once the lease is known to be lost.
    pub(super) fn check(&self) -> Result<()> {
        if self.lost.load(Relaxed) {
            let cause = "the lock was broken or taken by another writer; what was stored is kept";
            return Err(Error::new(ErrorKind::LockLost, &self.caller.error_mapper.location, cause));
        }
        Ok(())
    }

    /// Fails once a request under way could outlast the lease. The next try renews it, or finds it lost.
    pub(super) fn check_fence(&self) -> Result<()> {
        self.check()?;
        if self.time_left() < FENCE_MARGIN {
            return Err(Error::new(ErrorKind::Transient, LOCK_BLOB, "the lock could not be renewed in time"));
        }
        Ok(())
    }

    /// Renews the lease if too little of it is left for a fenced request to start.
    pub(super) fn renew_if_short(&self) -> Result<()> {
        if self.time_left() < MIN_LEFT_TO_START { self.confirm() } else { Ok(()) }
    }

    /// Renews the lease now, which proves that it is still ours.
    pub(super) fn confirm(&self) -> Result<()> {
        self.check()?;
        let renewal = self.caller.call(LOCK_BLOB, self.renew());
        // A renewal that found the lease lost is reported as that, and not in Azure's words.
        self.check()?;
        Ok(renewal?)
    }

    /// Releases the lease. This also ends the renewals, and the writes that are still under way.
    pub(super) fn release(&self) {
        self.lost.store(true, Relaxed);
        let request = self.blob.release_lease(self.grant.lease_id.clone(), None);
        let outcome = RUNTIME.block_on(async { timeout(RELEASE_DEADLINE, request).await });
        // A failure is not reported, since an unreleased lease expires.
        info!(acknowledged = matches!(outcome, Ok(Ok(_))), "lock released");
    }

    fn time_left(&self) -> Duration {
        self.certain_until.lock().saturating_sub(since_boot())
    }

    async fn renew(&self) -> azure_core::Result<()> {
        let asked_at = since_boot();
        let options = BlobClientRenewLeaseOptions { if_match: Some(quoted(&self.grant.etag)), ..Default::default() };
        if let Err(error) = self.blob.renew_lease(self.grant.lease_id.clone(), Some(options)).await {
            // Only the status is logged, since the SDK's message can quote a signature.
            let status = error.http_status().map(u16::from);
            if matches!(status, Some(404 | 409 | 412)) {
                info!(status, "lock lost");
                self.lost.store(true, Relaxed);
            } else {
                debug!(status, time_left = ?self.time_left(), "lock not renewed");
            }
            return Err(error);
        }
        trace!("lock renewed");
        let mut certain_until = self.certain_until.lock();
        *certain_until = (asked_at + LEASE).max(*certain_until);
        Ok(())
    }
}

/// Renewals overlap, so that one stuck on a crowded or dead connection does not hold up the next.
async fn keep_alive(lease: Weak<Lease>, interval: Duration) {
    let mut renewals = JoinSet::new();
    loop {
        sleep(interval).await;
        // The set keeps a finished task until it is joined.
        while renewals.try_join_next().is_some() {}
        let Some(lease) = lease.upgrade() else {
            return;
        };
        if lease.check().is_err() {
            return;
        }
        renewals.spawn(async move {
            // A failure lets the lease run down, and the next fenced request reports it.
            let _ = timeout(LEASE, lease.renew()).await;
        });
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
        let grant = Grant { lease_id: "id".into(), etag: ETag("1".into()), asked_at: since_boot() };
        let lease = Lease::start_renewing(blob, store.caller.clone(), grant, LEASE);

        // Renewing fails here, so `renew_if_short` succeeds only where it saw no need to.
        let may_start_and_go_on = [30, 22, 14].map(|seconds_left| {
            *lease.certain_until.lock() = since_boot() + Duration::from_secs(seconds_left);
            (lease.renew_if_short().is_ok(), lease.check_fence().is_ok())
        });
        assert_eq!(may_start_and_go_on, [(true, true), (false, true), (false, false)]);
        assert!(lease.check().is_ok(), "an outage alone does not lose the lease");
    }
}
