//! A writer's lock that needs only put, list and delete.
//!
//! A writer puts an empty *claim* under a name of its own, and then lists. It holds the lock if no other live claim is
//! there. Of two writers, at least one sees the other. The holder then puts a new *heartbeat* every few seconds.
//!
//! A claim whose heartbeat stands still for a whole lease, by the waiter's own clock, is dead. No two hosts' clocks are
//! ever compared. A writer deletes dead claims before it goes on, so a claim that is still there was never overruled.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;

use super::{Error, ErrorKind, Result};
use crate::platform;

/// How a store keeps the lock's entries. A listing must show every put and delete that ended before our last put began.
pub trait Entries: Send + Sync + 'static {
    fn put(&self, name: &str) -> Result<()>;

    fn list(&self) -> Result<Vec<Entry>>;

    /// Succeeds if the entry is already gone.
    fn delete(&self, name: &str) -> Result<()>;

    /// What to record about this process, for [`Entries::has_died`]. It holds no dot.
    fn holder(&self) -> String;

    /// Whether there is proof that a holder is dead. It has been `silent` for so long, by the store's clock.
    fn has_died(&self, holder: &str, silent: Duration) -> bool;
}

pub struct Entry {
    pub name: String,
    /// By the store's clock.
    pub modified: Timestamp,
}

#[derive(Clone, Copy)]
pub struct Timing {
    pub lease: Duration,
    pub heartbeat: Duration,
}

impl Timing {
    pub const DEFAULT: Self = Self { lease: Duration::from_secs(30), heartbeat: Duration::from_secs(2) };

    /// For how long after a heartbeat the holder may start a write. The rest of the lease lets that write land.
    fn safe_period(self) -> Duration {
        self.lease / 2
    }
}

/// One writer's claim and heartbeats, which are named `HOLDER.NONCE` and `HOLDER.NONCE.COUNT`.
struct Rival {
    /// Sorted, so the claim is first.
    names: Vec<String>,
    last_modified: Timestamp,
}

/// What a waiting writer remembers from one try to the next.
#[derive(Default)]
pub struct Waiter {
    /// For each claim, its entries, and since when they have been the same.
    seen: HashMap<String, (Vec<String>, Duration)>,
}

enum Verdict {
    Free(Timestamp),
    Taken,
    /// A second look, after this pause, may settle it.
    Unclear(Duration),
}

impl Waiter {
    /// Takes the lock, or answers `None` if another writer has it.
    pub fn try_lock(&mut self, entries: Arc<dyn Entries>, timing: Timing) -> Result<Option<ListLock>> {
        const LOOKS: usize = 4;
        for _ in 0..LOOKS {
            let claim = format!("{}.{}", entries.holder(), hex::encode(platform::random::<8>()));
            let started = platform::since_boot();
            let verdict = entries.put(&claim).and_then(|()| self.judge(&*entries, &claim, timing));
            if let Ok(Verdict::Free(taken_at)) = verdict {
                self.seen.clear();
                return ListLock::hold(entries, claim, started, taken_at, timing).map(Some);
            }
            let withdrawn = entries.delete(&claim);
            let verdict = verdict?;
            withdrawn?;
            match verdict {
                Verdict::Unclear(pause) => thread::sleep(pause),
                _ => break,
            }
        }
        Ok(None)
    }

    fn judge(&mut self, entries: &dyn Entries, claim: &str, timing: Timing) -> Result<Verdict> {
        let before_listing = platform::since_boot();
        let mut rivals = by_claim(entries.list()?);
        let after_listing = platform::since_boot();
        let Some(own) = rivals.remove(claim) else {
            return Ok(Verdict::Taken);
        };
        self.seen.retain(|claim, (names, _)| rivals.get(claim).is_some_and(|rival| rival.names == *names));

        let mut verdict = Verdict::Free(own.last_modified);
        for (claim, rival) in rivals {
            let holder = claim.split('.').next().unwrap_or_default();
            let silent = Duration::try_from(own.last_modified.duration_since(rival.last_modified)).unwrap_or_default();
            let is_new = !self.seen.contains_key(&claim);
            let (_, since) = self.seen.entry(claim.clone()).or_insert((rival.names.clone(), after_listing));
            let watched = before_listing.saturating_sub(*since);
            // A claim that the store calls old needs only a short watch, in case the store's clock has jumped.
            let looks_old = silent >= timing.lease;
            let watch = if looks_old { timing.heartbeat * 2 } else { timing.lease };

            if watched >= watch || entries.has_died(holder, silent) {
                for name in &rival.names {
                    entries.delete(name)?;
                }
            } else if looks_old {
                verdict = Verdict::Unclear(watch - watched);
            } else if is_new && matches!(verdict, Verdict::Free(_)) {
                // It may be a writer that started together with us, and is backing off too.
                verdict = Verdict::Unclear(Duration::from_millis(u64::from(platform::random::<1>()[0] / 8)));
            } else if matches!(verdict, Verdict::Free(_)) {
                verdict = Verdict::Taken;
            }
        }
        Ok(verdict)
    }
}

fn by_claim(mut entries: Vec<Entry>) -> BTreeMap<String, Rival> {
    entries.sort_by(|a, b| a.name.cmp(&b.name));
    let mut rivals = BTreeMap::new();
    for entry in entries {
        let claim = entry.name.split('.').take(2).collect::<Vec<_>>().join(".");
        let rival = rivals.entry(claim).or_insert(Rival { names: Vec::new(), last_modified: entry.modified });
        rival.last_modified = rival.last_modified.max(entry.modified);
        rival.names.push(entry.name);
    }
    rivals
}

/// The lock, held until this is dropped.
pub struct ListLock {
    lease: Arc<Lease>,
    taken_at: Timestamp,
    /// Dropping the sender ends the thread.
    heart: Option<(mpsc::Sender<()>, JoinHandle<()>)>,
}

impl ListLock {
    fn hold(
        entries: Arc<dyn Entries>,
        claim: String,
        renewed: Duration,
        taken_at: Timestamp,
        timing: Timing,
    ) -> Result<Self> {
        let lease = Arc::new(Lease { entries, claim, timing, renewed: Mutex::new(renewed), beats: Mutex::default() });
        let mut lock = Self { lease: lease.clone(), taken_at, heart: None };
        let (stop, stopped) = mpsc::channel();
        let beat = move || {
            while stopped.recv_timeout(timing.heartbeat) == Err(RecvTimeoutError::Timeout) {
                // A failure lets the lease run down, and `confirm` reports it.
                let _ = lease.renew();
            }
        };
        let thread = thread::Builder::new().spawn(beat).map_err(|error| Error::from_io("the lock's thread", error))?;
        lock.heart = Some((stop, thread));
        Ok(lock)
    }

    /// By the store's clock.
    pub fn taken_at(&self) -> Timestamp {
        self.taken_at
    }

    /// The name of the entry that stays for as long as the lock is ours.
    pub fn claim(&self) -> &str {
        &self.lease.claim
    }

    /// Succeeds if a write that starts now lands inside the lease. It makes no request while heartbeats get through.
    pub fn confirm(&self) -> Result<()> {
        const TRIES: usize = 5;
        for _ in 0..TRIES {
            if self.lease.is_safe() {
                return Ok(());
            }
            // After a suspend or a stall the lock is still ours, unless someone took it meanwhile.
            self.lease.renew()?;
        }
        Err(lost())
    }
}

impl Drop for ListLock {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.heart.take() {
            drop(stop);
            let _ = thread.join();
        }
        // What cannot be deleted expires.
        for name in self.lease.beats.lock().names.iter().chain([&self.lease.claim]) {
            let _ = self.lease.entries.delete(name);
        }
    }
}

struct Lease {
    entries: Arc<dyn Entries>,
    claim: String,
    timing: Timing,
    /// When the last good heartbeat was begun, on a clock that counts suspend.
    renewed: Mutex<Duration>,
    beats: Mutex<Beats>,
}

#[derive(Default)]
struct Beats {
    count: u64,
    /// Those that are not yet deleted.
    names: Vec<String>,
    is_lost: bool,
}

impl Lease {
    fn is_safe(&self) -> bool {
        let renewed = *self.renewed.lock();
        platform::since_boot() < renewed + self.timing.safe_period()
    }

    fn renew(&self) -> Result<()> {
        let mut beats = self.beats.lock();
        if beats.is_lost {
            return Err(lost());
        }
        let started = platform::since_boot();
        beats.count += 1;
        let name = format!("{}.{}", self.claim, beats.count);
        self.entries.put(&name)?;
        for old in std::mem::replace(&mut beats.names, vec![name]) {
            if self.entries.delete(&old).is_err() {
                beats.names.push(old);
            }
        }

        let was_in_time = self.is_safe();
        let listed = self.entries.list()?;
        if !listed.iter().any(|entry| entry.name == self.claim) {
            beats.is_lost = true;
            return Err(lost());
        }
        // After a late heartbeat, a writer that is there may already have judged us dead.
        if was_in_time || listed.iter().all(|entry| entry.name.starts_with(&self.claim)) {
            *self.renewed.lock() = started;
        }
        Ok(())
    }
}

fn lost() -> Error {
    Error::new(ErrorKind::LockLost, "the lock was lost", "this run stood still for too long, and another took over")
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

    use super::*;

    const QUICK: Timing = Timing { lease: Duration::from_millis(200), heartbeat: Duration::from_millis(10) };
    /// No heartbeat comes by itself, as in a process that is suspended.
    const SUSPENDED: Timing = Timing { heartbeat: Duration::from_secs(3600), ..QUICK };

    #[derive(Default)]
    struct Memory {
        entries: Mutex<BTreeMap<String, Timestamp>>,
        clock: Mutex<Timestamp>,
        holders_are_dead: AtomicBool,
    }

    impl Entries for Memory {
        fn put(&self, name: &str) -> Result<()> {
            self.entries.lock().insert(name.to_owned(), *self.clock.lock());
            Ok(())
        }

        fn list(&self) -> Result<Vec<Entry>> {
            Ok(self.entries.lock().clone().into_iter().map(|(name, modified)| Entry { name, modified }).collect())
        }

        fn delete(&self, name: &str) -> Result<()> {
            self.entries.lock().remove(name);
            Ok(())
        }

        fn holder(&self) -> String {
            "test".to_owned()
        }

        fn has_died(&self, _: &str, _: Duration) -> bool {
            self.holders_are_dead.load(SeqCst)
        }
    }

    fn try_once(store: &Arc<Memory>, timing: Timing) -> Option<ListLock> {
        Waiter::default().try_lock(store.clone(), timing).unwrap()
    }

    fn wait_for(store: &Arc<Memory>, timing: Timing) -> ListLock {
        let mut waiter = Waiter::default();
        loop {
            if let Some(lock) = waiter.try_lock(store.clone(), timing).unwrap() {
                return lock;
            }
            thread::sleep(Duration::from_millis(1));
        }
    }

    #[test]
    fn racing_writers_take_turns_and_leave_nothing() {
        let store = Arc::new(Memory::default());
        let inside = AtomicUsize::new(0);
        thread::scope(|scope| {
            for _ in 0..6 {
                scope.spawn(|| {
                    for _ in 0..20 {
                        let _lock = wait_for(&store, Timing::DEFAULT);
                        assert_eq!(inside.fetch_add(1, SeqCst), 0);
                        thread::yield_now();
                        inside.fetch_sub(1, SeqCst);
                    }
                });
            }
        });
        assert!(store.entries.lock().is_empty());
    }

    #[test]
    fn a_silent_holder_is_overruled_on_a_store_whose_clock_stands_still_and_then_knows_it() {
        let store = Arc::new(Memory::default());
        let first = try_once(&store, SUSPENDED).unwrap();
        drop(wait_for(&store, QUICK));
        assert_eq!(first.confirm().unwrap_err().kind, ErrorKind::LockLost);
    }

    #[test]
    fn a_holder_that_was_suspended_goes_on_if_nobody_came() {
        let store = Arc::new(Memory::default());
        let lock = try_once(&store, SUSPENDED).unwrap();
        thread::sleep(QUICK.lease);
        assert!(!lock.lease.is_safe());
        lock.confirm().unwrap();
    }

    #[test]
    fn a_jump_of_the_stores_clock_does_not_overrule_a_live_holder() {
        let store = Arc::new(Memory::default());
        let holder = try_once(&store, Timing { lease: Timing::DEFAULT.lease, ..QUICK }).unwrap();
        *store.clock.lock() = Timestamp::now();
        assert!(try_once(&store, Timing { heartbeat: Duration::from_millis(500), ..Timing::DEFAULT }).is_none());
        holder.lease.renew().unwrap();
    }

    #[test]
    fn one_try_frees_a_claim_that_is_old_or_provably_dead() {
        let store = Arc::new(Memory::default());
        let timing = Timing { lease: Timing::DEFAULT.lease, ..QUICK };
        store.put("other.1").unwrap();
        assert!(try_once(&store, timing).is_none());
        *store.clock.lock() = Timestamp::now();
        assert!(try_once(&store, timing).is_some());

        store.put("other.2").unwrap();
        store.put("other.2.7").unwrap();
        store.holders_are_dead.store(true, SeqCst);
        assert!(try_once(&store, timing).is_some());
        assert!(store.entries.lock().is_empty());
    }
}
