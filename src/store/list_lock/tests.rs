//! The lock, raced and suspended on a store in memory.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;

use parking_lot::Mutex;

use super::*;
use crate::store::ErrorKind;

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
fn a_holder_that_was_suspended_outlasts_the_claim_of_a_killed_waiter() {
    let store = Arc::new(Memory::default());
    let lock = try_once(&store, SUSPENDED).unwrap();
    store.put("other.1").unwrap();
    lock.lease.renew().unwrap();
    thread::sleep(QUICK.lease);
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
