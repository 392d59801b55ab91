//! The writer's lock: a [`ListLock`], which asks no server to honour a condition.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use jiff::Timestamp;
use parking_lot::Mutex;
use reqwest::Method;

use super::caller::Caller;
use super::list;
use super::request::Request;
use crate::clock::Stop;
use crate::monitor::printable;
use crate::platform;
use crate::store::list_lock::{Entries, Entry, ListLock, Timing, Waiter};
use crate::store::{Error, ErrorKind, Result, Timeouts};

/// The lock's entries are the store's own, and no listing shows them.
pub(super) const ENTRY_PREFIX: &str = ".arius-run/lock.";
/// A heartbeat that stalls must leave time for another one within the lease.
const MAX_SILENCE: Duration = Duration::from_secs(8);
const MAX_HOST_CHARS: usize = 64;

pub(super) struct Lock {
    caller: Caller,
    timing: Timing,
    /// It names this one store, and so is never another writer's.
    holder: String,
    waiter: Mutex<Waiter>,
    held: Mutex<Option<Arc<Held>>>,
}

struct Held {
    list_lock: ListLock,
    /// Ends the lock's own requests, which the operation's stop signal must not.
    stop: Stop,
}

impl Lock {
    pub(super) fn new(operation: &Caller) -> Self {
        let timeouts = operation.transport.timeouts;
        let mut caller = operation.clone();
        caller.transport.timeouts = Timeouts(timeouts.silence().min(MAX_SILENCE));
        let host = platform::host_name().replace(|each: char| !each.is_ascii_alphanumeric(), "-");
        let nonce = hex::encode(platform::random::<8>());
        Self {
            caller,
            timing: Timing::with_heartbeat(timeouts.lease_renewal()),
            holder: format!("{host:.MAX_HOST_CHARS$}_{}_{nonce}", std::process::id()),
            waiter: Mutex::default(),
            held: Mutex::default(),
        }
    }

    pub(super) fn acquire(&self) -> Result<Timestamp> {
        let mut waiter = self.waiter.lock();
        let entries = Arc::new(EntryObjects { caller: self.caller.detached(), holder: self.holder.clone() });
        if self.held().is_some() {
            return Err(self.locked(&entries));
        }
        let Some(list_lock) = waiter.try_lock(entries.clone(), self.timing)? else { return Err(self.locked(&entries)) };
        let taken_at = list_lock.taken_at();
        *self.held.lock() = Some(Arc::new(Held { list_lock, stop: entries.caller.stop.clone() }));
        Ok(taken_at)
    }

    pub(super) fn release(&self) {
        let _not_acquiring = self.waiter.lock();
        let held = self.held.lock().take();
        if let Some(held) = held {
            // The stop's grace is the time that the release may take.
            held.stop.request();
        }
    }

    pub(super) fn confirm(&self) -> Result<()> {
        let not_held = || Error::new(ErrorKind::LockLost, &self.caller.client.location, "the lock is not held");
        self.held().ok_or_else(not_held)?.list_lock.verify()
    }

    /// Asks the store whether the lock is still ours, if it was taken.
    pub(super) fn verify(&self) -> Result<()> {
        self.held().map_or(Ok(()), |held| held.list_lock.verify())
    }

    /// Fails if the lock was taken and is known to be lost.
    pub(super) fn check(&self) -> Result<()> {
        self.held().map_or(Ok(()), |held| held.list_lock.check())
    }

    /// Also fails while a write might land after the lease. The next heartbeat mends that, or shows the lock lost.
    pub(super) fn check_fence(&self) -> Result<()> {
        let Some(held) = self.held() else { return Ok(()) };
        held.list_lock.check()?;
        if !held.list_lock.is_safe() {
            return Err(Error::new(ErrorKind::Transient, &self.caller.client.location, "the lock's renewal is late"));
        }
        Ok(())
    }

    fn held(&self) -> Option<Arc<Held>> {
        self.held.lock().clone()
    }

    /// The error for a lock that another writer has. It names that writer if it can.
    fn locked(&self, entries: &EntryObjects) -> Error {
        let oldest = entries.list().unwrap_or_default().into_iter().min_by_key(|entry| entry.modified);
        let name = oldest.map(|entry| entry.name).unwrap_or_default();
        let cause = match name.split('_').collect::<Vec<_>>()[..] {
            [host, process, _nonce] => printable(format!("locked by process {process} on {host}")),
            _ => "locked by another writer".to_owned(),
        };
        Error::new(ErrorKind::Locked, &self.caller.client.location, cause)
    }
}

/// The entries of the list lock are empty objects.
struct EntryObjects {
    caller: Caller,
    holder: String,
}

impl Entries for EntryObjects {
    fn put(&self, name: &str) -> Result<()> {
        self.caller.send(Request::on_object(Method::PUT, &format!("{ENTRY_PREFIX}{name}")).body(Bytes::new()))?;
        Ok(())
    }

    fn list(&self) -> Result<Vec<Entry>> {
        let mut entries = Vec::new();
        let mut marker = None;
        loop {
            let page = list::page(&self.caller, ENTRY_PREFIX, marker.as_deref())?;
            for blob in page.blobs {
                entries.push(Entry { name: blob.name[ENTRY_PREFIX.len()..].to_owned(), modified: blob.modified });
            }
            marker = page.next;
            if marker.is_none() {
                return Ok(entries);
            }
        }
    }

    fn delete(&self, name: &str) -> Result<()> {
        match self.caller.send(Request::on_object(Method::DELETE, &format!("{ENTRY_PREFIX}{name}"))) {
            Err(failure) if failure.error.kind != ErrorKind::NotFound => Err(failure.error),
            _ => Ok(()),
        }
    }

    fn holder(&self) -> String {
        self.holder.clone()
    }

    /// Only what an earlier try of our own has left. A process that is gone may still have a request on its way.
    fn has_died(&self, holder: &str, _silent: Duration) -> bool {
        holder == self.holder
    }
}
