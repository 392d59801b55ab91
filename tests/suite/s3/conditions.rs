//! Servers that ignore conditional writes, as Garage does, or refuse them, as Backblaze B2 does.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use arius_run::store::{Condition, ErrorKind, WriteOptions};

use super::vault_on;
use crate::store::{body, kind, names, put, when};
use crate::support::container::Container;
use crate::support::proxy::{Fault, Operation, Proxy};

const HABITS: [Fault; 2] = [Fault::IgnoreCondition, Fault::Answer(501, "NotImplemented")];

fn treat_conditions(proxy: &Proxy, habit: Fault) {
    proxy.times(usize::MAX, habit, |seen| seen.header("if-match").or(seen.header("if-none-match")).is_some());
}

#[test]
#[ignore = "needs moto"]
fn a_condition_holds_whatever_the_server_does_with_it() {
    for habit in HABITS {
        let proxy = Container::on_moto().created().proxy();
        treat_conditions(&proxy, habit);
        let store = proxy.store();
        let first = put(&*store, "a", "one");
        assert_eq!(kind(store.put("a", "two".into(), &when(Condition::Absent))), ErrorKind::Conflict);
        store.put("a", "two".into(), &when(Condition::Matches(first.clone()))).unwrap();
        assert_eq!(kind(store.put("a", "three".into(), &when(Condition::Matches(first)))), ErrorKind::Conflict);
        assert_eq!(body(&*store, "a"), b"two");
        assert!(proxy.fired() > 0);
    }
}

#[test]
#[ignore = "needs moto"]
fn a_second_writer_waits_whatever_the_server_does_with_conditions() {
    for habit in HABITS {
        let (vault, proxy) = vault_on(&Container::on_moto(), "lock-wait = '0s'", "");
        treat_conditions(&proxy, habit);
        vault.snapshot();
        vault.write("new.txt", "new");
        let rival = proxy.store();
        rival.try_lock().unwrap();
        vault.run("plan.toml").exits(75).says(&format!("locked by process {}", std::process::id()));
        rival.unlock();
        vault.snapshot();
        vault.assert_whole();
    }
}

#[test]
#[ignore = "needs moto"]
fn racing_writers_never_hold_the_lock_together() {
    let proxy = Container::on_moto().created().proxy();
    treat_conditions(&proxy, Fault::IgnoreCondition);
    let holders = AtomicUsize::new(0);
    let take_a_turn = || {
        let store = proxy.store();
        while let Err(error) = store.try_lock() {
            assert_eq!(error.kind, ErrorKind::Locked);
            thread::sleep(Duration::from_millis(fastrand::u64(..1000)));
        }
        assert_eq!(holders.fetch_add(1, SeqCst), 0);
        store.confirm_lock().unwrap();
        holders.fetch_sub(1, SeqCst);
        store.unlock();
    };
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(take_a_turn);
        }
    });
}

#[test]
#[ignore = "needs moto"]
fn a_writer_whose_claim_is_gone_writes_no_snapshot_and_nothing_after() {
    let bucket = Container::on_moto().created();
    let store = bucket.store();
    put(&*store, "kept", "x");
    store.try_lock().unwrap();
    bucket.break_lease();
    let fenced = WriteOptions { fenced: true, ..WriteOptions::default() };
    assert_eq!(kind(store.put("snapshot", "x".into(), &fenced)), ErrorKind::LockLost);
    assert_eq!(kind(store.put("other", "x".into(), &when(Condition::Always))), ErrorKind::LockLost);
    assert_eq!(kind(store.delete("kept")), ErrorKind::LockLost);
    assert_eq!(names(&*store, ""), ["kept"]);
}

#[test]
#[ignore = "needs moto"]
fn a_put_whose_response_was_lost_is_recognised_and_not_sent_again() {
    let proxy = Container::on_moto().created().proxy();
    for condition in [Condition::Absent, Condition::Always] {
        proxy.once(Fault::LoseResponse, Operation::Put);
        proxy.store().put("a", "one".into(), &when(condition)).unwrap();
    }
    assert_eq!([proxy.fired(), proxy.count(Operation::Put, "a")], [2, 2]);
}

#[test]
#[ignore = "needs moto"]
fn a_holder_that_cannot_renew_stops_deleting_before_another_takes_over() {
    let bucket = Container::on_moto().created();
    let proxy = bucket.proxy();
    let cut_off = proxy.store();
    put(&*cut_off, "kept", "x");
    cut_off.try_lock().unwrap();
    proxy.times(usize::MAX, Fault::ERROR_500, |seen| seen.is_about_lock());
    let next = bucket.store();
    while next.try_lock().is_err() {
        thread::sleep(Duration::from_secs(2));
    }
    thread::scope(|scope| {
        let delete = scope.spawn(|| kind(cut_off.delete("kept")));
        proxy.heal();
        assert_eq!(delete.join().unwrap(), ErrorKind::LockLost);
    });
    assert_eq!(proxy.count(Operation::Delete, "kept"), 0);
}
