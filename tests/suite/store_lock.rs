//! The lease: kept, lost, and outlived.

use std::time::Duration;

use arius_run::store::{Block, ErrorKind, Metadata, Rehydration, Tier, UploadId, WriteOptions};

use crate::store::{TO_HOT, kind, names, put};
use crate::store_faults::{BRISK, HASTY, open};
use crate::support::container::{Container, LOCK_BLOB};
use crate::support::mock_azure::MockAzure;
use crate::support::proxy::{Fault, Operation, Proxy};

fn wait_until(condition: impl Fn() -> bool) {
    let came_true = (0..3000).any(|_| {
        std::thread::sleep(Duration::from_millis(10));
        condition()
    });
    assert!(came_true);
}

fn renewals(proxy: &Proxy) -> usize {
    proxy.requests().iter().filter(|seen| seen.header("x-ms-lease-action") == Some("renew")).count()
}

#[test]
fn a_rival_is_told_who_holds_the_lock() {
    let container = Container::on_azurite().created();
    let holder = container.store();
    holder.try_lock().unwrap();
    let error = container.store().try_lock().unwrap_err();
    assert!(error.message.contains(&format!("locked by process {} on ", std::process::id())), "{error}");
    assert_eq!(holder.head(LOCK_BLOB).unwrap().unwrap().tier, Tier::Hot);
}

#[test]
fn lost_responses_do_not_lock_us_out() {
    let proxy = Container::on_azurite().created().proxy();
    let (store, _) = open(&proxy, BRISK);
    proxy.once(Fault::LoseResponse, Operation::Put);
    proxy.times(2, Fault::LoseResponse, |seen| seen.operation == Operation::Lease);
    proxy.once(Fault::LoseResponse, Operation::SetMetadata);
    store.try_lock().unwrap();
    store.confirm_lock().unwrap();
    assert_eq!(proxy.fired(), 4);
}

#[test]
fn an_archived_lock_blob_is_replaced() {
    let proxy = Container::on_azurite().created().proxy().like_azure();
    let store = proxy.store();
    store.try_lock().unwrap();
    store.unlock();
    store.rehydrate(LOCK_BLOB, Rehydration { tier: Tier::Archive, ..TO_HOT }).unwrap();
    assert_eq!(store.head(LOCK_BLOB).unwrap().unwrap().tier, Tier::Archive);
    store.try_lock().unwrap();
    assert_eq!(store.head(LOCK_BLOB).unwrap().unwrap().tier, Tier::Hot);
}

#[test]
fn the_lease_is_renewed_while_a_write_is_stuck() {
    let proxy = Container::in_memory().created().proxy();
    let (store, _) = open(&proxy, HASTY);
    store.try_lock().unwrap();
    proxy.once(Fault::Stall, Operation::Put);
    proxy.once(Fault::Stall, Operation::Lease);
    put(&*store, "a", "x");
    wait_until(|| renewals(&proxy) >= 3);
    store.confirm_lock().unwrap();
}

#[test]
fn once_the_lease_is_lost_no_write_goes_out() {
    for fault in [Fault::BreakLease, Fault::StealLease] {
        let proxy = Container::on_azurite().created().proxy();
        let (store, _) = open(&proxy, BRISK);
        store.try_lock().unwrap();
        put(&*store, "a", "x");
        proxy.once(fault, Operation::Lease);
        assert_eq!(kind(store.confirm_lock()), ErrorKind::LockLost);

        proxy.forget_requests();
        let writes = [
            store.put("b", "x".into(), &WriteOptions::default()).map(drop),
            store.stage("b", Block { upload: UploadId(1), index: 0, offset: 0 }, "x".into()),
            store.commit("b", UploadId(1), 1, &WriteOptions::default()).map(drop),
            store.copy("a", "b", TO_HOT, &Metadata::new()),
            store.rehydrate("a", TO_HOT),
            store.delete("a"),
        ];
        assert_eq!(writes.map(kind), [ErrorKind::LockLost; 6]);
        assert!(proxy.requests().iter().all(|seen| seen.is_about_lock()));
        assert_eq!(names(&*store, ""), ["a", LOCK_BLOB]);
    }
}

#[test]
fn a_loss_is_noticed_in_the_background() {
    let container = Container::in_memory().created();
    let (store, _) = open(&container, HASTY);
    store.try_lock().unwrap();
    container.break_lease();
    wait_until(|| store.delete("a").is_err_and(|error| error.kind == ErrorKind::LockLost));
}

#[test]
fn an_expired_lease_is_regained_only_if_nobody_else_held_it() {
    let mock = MockAzure::start();
    let container = Container::on(&mock).created();
    let proxy = container.proxy();
    let store = proxy.store();
    let rival = container.store();
    store.try_lock().unwrap();
    mock.expire_leases();
    store.confirm_lock().unwrap();
    assert_eq!(kind(rival.try_lock()), ErrorKind::Locked);

    proxy.inject(|_| Some(Fault::Reset));
    mock.expire_leases();
    rival.try_lock().unwrap();
    rival.unlock();
    proxy.heal();
    assert_eq!(kind(store.confirm_lock()), ErrorKind::LockLost);
}

#[test]
fn deletes_and_fenced_writes_carry_a_deadline() {
    let proxy = Container::on_azurite().created().proxy();
    let store = proxy.store();
    let fenced = WriteOptions { fenced: true, ..WriteOptions::default() };
    store.try_lock().unwrap();
    put(&*store, "plain", "x");
    store.put("fenced", "x".into(), &fenced).unwrap();
    store.stage("blocks", Block { upload: UploadId(1), index: 0, offset: 0 }, "x".into()).unwrap();
    store.commit("blocks", UploadId(1), 1, &fenced).unwrap();
    store.delete("plain").unwrap();
    let with_deadline = proxy.requests().into_iter().filter(|seen| seen.parameter("timeout") == Some("8"));
    let with_deadline: Vec<_> = with_deadline.map(|seen| format!("{:?} {}", seen.operation, seen.blob)).collect();
    assert_eq!(with_deadline, ["Put fenced", "PutBlockList blocks", "Delete plain"]);
}

/// In a time namespace the boot clock can run ahead of the monotonic one, as it does after a suspend.
#[test]
#[ignore = "needs root"]
fn the_clock_of_the_lease_counts_time_spent_suspended() {
    const SUSPENDED: u64 = 1_000_000_000;
    if std::env::var_os("WAS_SUSPENDED").is_some() {
        return assert!(arius_run::platform::since_boot().as_secs() >= SUSPENDED);
    }
    let mut again = std::process::Command::new("unshare");
    again.args(["--time", "--fork", "--boottime", &SUSPENDED.to_string()]).arg(std::env::current_exe().unwrap());
    again.args(["--ignored", "counts_time_spent_suspended"]).env("WAS_SUSPENDED", "1");
    crate::support::sandbox::RunOutput::of(&mut again).ok().says("1 passed");
}
