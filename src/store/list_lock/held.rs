//! Holding the lock: sending heartbeats, and knowing until when it is safe to write.

use std::collections::HashMap;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use tracing::{debug, info, trace};

use super::{Entries, Entry, Timing};
use crate::platform;
use crate::store::{Error, ErrorKind, Result};

/// How many heartbeats `confirm` sends before it calls the lock lost.
const MAX_RENEWALS: usize = 5;

/// The lock, held until this is dropped.
pub(in crate::store) struct ListLock {
    pub(super) lease: Arc<Lease>,
    taken_at: Timestamp,
    heartbeat_thread: Option<HeartbeatThread>,
}

impl ListLock {
    /// Keeps a claim alive. Its put began at `claimed_at` on the boot clock, and is dated `taken_at` by the store.
    pub(super) fn hold(
        entries: Arc<dyn Entries>,
        claim: String,
        claimed_at: Duration,
        taken_at: Timestamp,
        timing: Timing,
    ) -> Result<Self> {
        let lease = Lease {
            entries,
            claim,
            timing,
            renewed_at: Mutex::new(claimed_at),
            heartbeats: Mutex::default(),
            claim_is_gone: AtomicBool::new(false),
        };
        // The lock exists before its thread, so that the claim is deleted if the thread cannot start.
        let mut lock = Self { lease: Arc::new(lease), taken_at, heartbeat_thread: None };
        lock.heartbeat_thread = Some(HeartbeatThread::start(lock.lease.clone())?);
        info!(claim = lock.claim(), "lock taken");
        Ok(lock)
    }

    /// By the store's clock.
    pub(in crate::store) fn taken_at(&self) -> Timestamp {
        self.taken_at
    }

    /// The name of the entry that stays for as long as the lock is ours.
    pub(in crate::store) fn claim(&self) -> &str {
        &self.lease.claim
    }

    /// Succeeds if a write that starts now lands inside the lease. It makes no request while heartbeats get through.
    pub(in crate::store) fn confirm(&self) -> Result<()> {
        for _ in 0..MAX_RENEWALS {
            if self.lease.is_safe() {
                return Ok(());
            }
            // After a suspend or a stall the lock is still ours, unless someone took it meanwhile.
            self.lease.renew()?;
        }
        Err(lock_lost())
    }

    /// Whether a write that starts now lands inside the lease. It never makes a request.
    pub(in crate::store) fn is_safe(&self) -> bool {
        self.lease.is_safe()
    }

    /// Fails if the lock is known to be lost. It never makes a request.
    pub(in crate::store) fn check(&self) -> Result<()> {
        self.lease.check()
    }

    /// Asks the store whether the claim is still there. If it is, no other writer has held the lock.
    pub(in crate::store) fn verify(&self) -> Result<()> {
        self.lease.find_claim(&self.lease.entries.list()?)
    }
}

impl Drop for ListLock {
    fn drop(&mut self) {
        if let Some(thread) = self.heartbeat_thread.take() {
            thread.stop();
        }
        // What cannot be deleted expires.
        let lease = &self.lease;
        for name in &lease.heartbeats.lock().undeleted {
            let _ = lease.entries.delete(name);
        }
        let _ = lease.entries.delete(&lease.claim);
        info!(claim = lease.claim, "lock released");
    }
}

struct HeartbeatThread {
    /// Nothing is ever sent. Dropping the sender ends the thread.
    running: mpsc::Sender<()>,
    handle: JoinHandle<()>,
}

impl HeartbeatThread {
    fn start(lease: Arc<Lease>) -> Result<Self> {
        let (running, receiver) = mpsc::channel();
        let spawned = thread::Builder::new().spawn(move || {
            while receiver.recv_timeout(lease.timing.heartbeat) == Err(RecvTimeoutError::Timeout) {
                // A failure lets the lease run down, and `confirm` reports it.
                if let Err(error) = lease.renew() {
                    debug!(?error, "lock not renewed");
                }
            }
        });
        let handle = spawned.map_err(|error| Error::from_io("the lock's thread", error))?;
        Ok(Self { running, handle })
    }

    fn stop(self) {
        drop(self.running);
        let _ = self.handle.join();
    }
}

pub(super) struct Lease {
    entries: Arc<dyn Entries>,
    claim: String,
    timing: Timing,
    /// When the last good heartbeat was begun, on the boot clock, which counts suspend.
    renewed_at: Mutex<Duration>,
    heartbeats: Mutex<Heartbeats>,
    claim_is_gone: AtomicBool,
}

#[derive(Default)]
struct Heartbeats {
    count: u64,
    undeleted: Vec<String>,
    /// The entries of other writers, each with when it was first listed, on the boot clock.
    others: HashMap<String, Duration>,
}

impl Lease {
    pub(super) fn is_safe(&self) -> bool {
        let renewed_at = *self.renewed_at.lock();
        platform::since_boot() < renewed_at + self.timing.safe_period()
    }

    fn check(&self) -> Result<()> {
        if self.claim_is_gone.load(Relaxed) { Err(lock_lost()) } else { Ok(()) }
    }

    fn find_claim(&self, listed: &[Entry]) -> Result<()> {
        if !listed.iter().any(|entry| entry.name == self.claim) {
            info!(claim = self.claim, "lock lost");
            self.claim_is_gone.store(true, Relaxed);
        }
        self.check()
    }

    /// Puts a new heartbeat, deletes the older ones, and checks that the claim is still there.
    pub(super) fn renew(&self) -> Result<()> {
        let mut heartbeats = self.heartbeats.lock();
        self.check()?;
        let started = platform::since_boot();
        heartbeats.count += 1;
        let name = format!("{}.{}", self.claim, heartbeats.count);
        self.entries.put(&name)?;
        let older = mem::take(&mut heartbeats.undeleted);
        heartbeats.undeleted.push(name);
        for name in older {
            if self.entries.delete(&name).is_err() {
                heartbeats.undeleted.push(name);
            }
        }

        let was_in_time = self.is_safe();
        let listed = self.entries.list()?;
        self.find_claim(&listed)?;
        // After a late heartbeat, another writer that is there may already have judged us dead.
        let is_alone = listed.iter().all(|entry| entry.name.starts_with(&self.claim));
        if was_in_time || is_alone {
            *self.renewed_at.lock() = started;
            trace!(claim = self.claim, "lock renewed");
        }
        self.delete_abandoned(&mut heartbeats.others, listed);
        Ok(())
    }

    /// A waiter's claim lasts for a moment. One that a killed waiter has left would make every late heartbeat fail.
    fn delete_abandoned(&self, others: &mut HashMap<String, Duration>, listed: Vec<Entry>) {
        let now = platform::since_boot();
        let earlier = mem::take(others);
        for Entry { name, .. } in listed {
            if name.starts_with(&self.claim) {
                continue;
            }
            let first_listed = earlier.get(&name).copied().unwrap_or(now);
            if now >= first_listed + self.timing.lease {
                // The next heartbeat tries again.
                let _ = self.entries.delete(&name);
            }
            others.insert(name, first_listed);
        }
    }
}

fn lock_lost() -> Error {
    Error::new(ErrorKind::LockLost, "the lock was lost", "this run stood still for too long, and another took over")
}
