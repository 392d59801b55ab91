//! Faults that users have met, and the guards of the lock and of the order of writes, each at an exact moment.

use std::sync::mpsc;
use std::time::{Duration, Instant};

use arius_run::format::layout::{self, CHUNKS, SHARDS, SNAPSHOTS};
use arius_run::store::folder::FolderStore;
use arius_run::store::{Condition, Store, Tier, WriteOptions};

use super::disks::Disk;
use super::inject::{finish, spawn};
use super::world::{Place, Step, World};
use crate::support::container::Container;
use crate::support::forge::plain_hash;
use crate::support::proxy::{Fault, LoggedRequest, Operation, Proxy};
use crate::support::sandbox::{Sandbox, noise};

/// A source with one large chunk and one tar.
fn on(container: &Container, tier: &str, job: &str) -> (Sandbox, Proxy) {
    let proxy = container.proxy().like_azure();
    let settings = format!("tier = '{tier}'\nencrypt = false\nbundle-below = '8KiB'\ntrash-for = '0s'");
    let sandbox = Sandbox::with(&(proxy.toml() + &settings), job);
    sandbox.write("large", noise(1, 20_000));
    sandbox.write("folder/small", "small");
    (sandbox, proxy)
}

fn puts(prefix: &'static str) -> impl Fn(&LoggedRequest) -> bool + Copy {
    move |seen| seen.operation == Operation::Put && seen.blob.starts_with(prefix)
}

fn count(container: &Container, prefix: &str) -> usize {
    container.store().list(prefix).map(Result::unwrap).count()
}

/// Kills an archive run while its first such request waits, which then never arrives.
fn kill_at(sandbox: &Sandbox, proxy: &Proxy, matches: impl Fn(&LoggedRequest) -> bool + Send + 'static) {
    let (reached, wait) = mpsc::channel();
    proxy.inject(move |seen| {
        if !matches(seen) {
            return None;
        }
        let _ = reached.send(());
        Some(Fault::Stall)
    });
    let mut child = spawn(&mut sandbox.command("plan.toml"));
    let reached = wait.recv_timeout(Duration::from_secs(120));
    child.kill().unwrap();
    assert_eq!((reached, child.wait().unwrap().code()), (Ok(()), None));
    proxy.heal();
    proxy.forget_requests();
}

#[test]
fn a_response_lost_after_each_write_has_landed_is_no_failure() {
    let container = Container::on_azurite();
    let (sandbox, proxy) = on(&container, "archive", "");
    let mut written = std::collections::HashSet::new();
    proxy.inject(move |seen| (puts("")(seen) && written.insert(seen.blob.clone())).then_some(Fault::LoseResponse));
    assert_eq!(sandbox.archive()["report"]["chunks"], 2);
    assert!(proxy.fired() >= 10);
    assert_eq!(count(&container, SNAPSHOTS), 1);
    sandbox.run("check plan.toml").ok();
}

#[test]
fn a_spell_of_503s_is_ridden_out() {
    let (sandbox, proxy) = on(&Container::in_memory(), "hot", "");
    proxy.times(4, Fault::BUSY_503, puts(CHUNKS));
    let ran = sandbox.run("plan.toml --json").ok().says("trying again");
    assert!(ran.first_step()["counts"]["retries"].as_u64().unwrap() >= 4);
    sandbox.assert_restores_source();
}

#[test]
fn endless_503s_or_stalls_end_in_one_clear_error() {
    for fault in [Fault::BUSY_503, Fault::Stall] {
        let container = Container::in_memory();
        let (sandbox, proxy) = on(&container, "hot", "");
        proxy.times(usize::MAX, fault, puts(SNAPSHOTS));
        let ran = finish(spawn(sandbox.command("plan.toml").env("ARIUS_RUN_PATIENCE", "300ms")));
        assert_ne!(ran.code, Some(0));
        assert_eq!(ran.stderr.matches("gave up after").count(), 1, "{ran:#?}");
        proxy.heal();
        container.break_lease();
        sandbox.archive();
        sandbox.assert_restores_source();
    }
}

#[test]
fn a_stalled_socket_is_given_up_and_tried_again() {
    let (sandbox, proxy) = on(&Container::in_memory(), "hot", "");
    proxy.times(1, Fault::Stall, puts(CHUNKS));
    finish(spawn(sandbox.command("plan.toml").env("ARIUS_RUN_PATIENCE", "1s"))).ok();
    assert_eq!(proxy.fired(), 1);
    sandbox.assert_restores_source();
}

#[test]
fn chunks_that_a_crash_left_in_archive_are_not_sent_again() {
    let container = Container::on_azurite();
    let (sandbox, proxy) = on(&container, "archive", "");
    kill_at(&sandbox, &proxy, puts(SHARDS));
    container.break_lease();
    sandbox.lose_state();
    sandbox.archive();
    assert_eq!(proxy.count(Operation::Put, CHUNKS) + proxy.count(Operation::Get, CHUNKS), 0);
    sandbox.run("check plan.toml").ok();
}

#[test]
fn a_409_for_a_chunk_in_archive_counts_as_already_there() {
    let container = Container::on_azurite();
    let (sandbox, proxy) = on(&container, "archive", "");
    let store = container.store();
    let name = layout::chunk(plain_hash(&noise(1, 20_000)).own_chunk());
    // The same chunk, as the request of a crashed run would leave it if it landed late.
    let elsewhere = Container::in_memory();
    on(&elsewhere, "hot", "").0.archive();
    let body = bytes::Bytes::from(elsewhere.store().get(&name, u64::MAX).unwrap().0);
    let metadata = elsewhere.store().head(&name).unwrap().unwrap().metadata;
    let options = WriteOptions { tier: Some(Tier::Archive), metadata, ..WriteOptions::default() };
    let late = name.clone();
    proxy.inject(move |seen| {
        if seen.operation == Operation::Put && seen.blob == late {
            std::thread::scope(|scope| drop(scope.spawn(|| store.put(&late, body.clone(), &options).unwrap())));
        }
        None
    });
    sandbox.archive();
    assert_eq!(proxy.count(Operation::Put, &name), 1);
    sandbox.run("check plan.toml").ok();
}

#[test]
#[ignore = "needs 30 seconds"]
fn the_lease_of_a_killed_holder_frees_itself() {
    let (sandbox, proxy) = on(&Container::on_azurite(), "hot", "");
    kill_at(&sandbox, &proxy, puts(SNAPSHOTS));
    sandbox.run("plan.toml").ok().says("waiting up to");
    sandbox.assert_restores_source();
}

#[test]
#[ignore = "needs root"]
fn a_full_disk_is_named_and_harms_nothing() {
    let mut world = World::new(1, Place::Folder, true);
    let cases = [(Step::Create, Disk::Repository), (Step::Archive, Disk::State), (Step::Restore, Disk::Target)];
    for (step, disk) in cases {
        world.prepare(step);
        world.disk(disk).leave_free(0);
        // A small archive needs nothing from its state folder, so it only warns.
        let ran = finish(spawn(&mut world.command(step, "plan.toml"))).exits(if disk == Disk::State { 0 } else { 1 });
        assert!(ran.stderr.contains("No space left") || ran.stderr.contains("is full"), "{ran:#?}");
        world.disk(disk).make_room();
        world.assert_unharmed(step);
        world.recover(step);
    }
}

#[test]
fn no_snapshot_is_written_while_anything_that_it_names_is_missing() {
    for prefix in [CHUNKS, SHARDS, "filetrees/", "arius-run/attributes/", "arius-run/bundles/"] {
        let (sandbox, proxy) = on(&Container::in_memory(), "hot", "");
        sandbox.archive();
        sandbox.write("another", "another");
        proxy.forget_requests();
        // The refusal comes late, so a run that did not wait for it would get to its snapshot.
        proxy.times(3, Fault::BUSY_503, puts(prefix));
        proxy.times(usize::MAX, Fault::REFUSED, puts(prefix));
        sandbox.run("plan.toml").exits(1);
        assert_eq!(proxy.count(Operation::Put, SNAPSHOTS), 0, "{prefix}");
    }
}

#[test]
fn a_folder_publishes_its_filetrees_even_when_no_chunk_is_new() {
    let sandbox = Sandbox::with("path = 'vault'\nencrypt = false", "");
    sandbox.write("before/file", "content");
    sandbox.archive();
    std::fs::rename(sandbox.source("before"), sandbox.source("after")).unwrap();
    assert_eq!(sandbox.archive()["report"]["chunks"], 0);
    sandbox.assert_restores_source();
}

#[test]
fn a_stolen_lease_is_noticed_before_any_file_is_removed() {
    let (sandbox, proxy) = on(&Container::in_memory(), "hot", "remove-local = true\nremove-after = '0s'");
    proxy.times(1, Fault::StealLease, puts(SNAPSHOTS));
    let ran = sandbox.run("plan.toml").says("the lock was broken or taken");
    assert!(ran.code != Some(0) && sandbox.source("large").exists() && sandbox.source("folder/small").exists());
}

#[test]
fn a_lease_that_is_stolen_while_files_are_removed_is_reported() {
    let (sandbox, proxy) = on(&Container::in_memory(), "hot", "remove-local = true\nremove-after = '0s'");
    let file = sandbox.source("large");
    proxy.times(1, Fault::StealLease, move |_| !file.exists());
    assert_ne!(sandbox.run("plan.toml").says("the lock was broken or taken").code, Some(0));
}

#[test]
fn no_step_reports_success_once_its_lease_was_stolen() {
    let (sandbox, proxy) = on(&Container::in_memory(), "hot", "");
    sandbox.archive();
    for words in ["plan.toml", "repair plan.toml", "cleanup plan.toml", "forget plan.toml latest"] {
        proxy.times(1, Fault::StealLease, |seen| seen.parameter("prefix") == Some(SNAPSHOTS));
        assert_ne!(sandbox.run(words).says("the lock was broken or taken").code, Some(0), "{words}");
    }
}

#[test]
fn snapshots_and_deletes_go_out_with_a_deadline() {
    let (sandbox, proxy) = on(&Container::in_memory(), "hot", "keep = { last = 1 }\nsteps = ['archive', 'cleanup']");
    sandbox.archive();
    sandbox.write("large", noise(2, 20_000));
    sandbox.archive();
    let mut fenced = proxy.requests();
    fenced.retain(|seen| puts(SNAPSHOTS)(seen) || seen.operation == Operation::Delete);
    assert!(fenced.len() >= 3 && fenced.iter().all(|seen| seen.parameter("timeout") == Some("8")), "{fenced:#?}");
}

/// Every holder changes the blob, so this proves that there was no other, whatever the server makes of the id.
#[test]
fn a_lease_is_renewed_only_on_condition_that_its_blob_is_unchanged() {
    let (sandbox, proxy) = on(&Container::in_memory(), "hot", "");
    sandbox.archive();
    let mut renewals = proxy.requests();
    renewals.retain(|seen| seen.header("x-ms-lease-action") == Some("renew"));
    assert!(!renewals.is_empty() && renewals.iter().all(|seen| seen.header("if-match").is_some()));
}

#[test]
fn no_snapshot_goes_out_on_a_lease_that_is_running_out() {
    let (sandbox, proxy) = on(&Container::in_memory(), "hot", "");
    let mut held_since = None;
    proxy.inject(move |seen| match seen.header("x-ms-lease-action") {
        Some("renew") => Some(Fault::REFUSED),
        // After 7 of its 30 seconds, a lease must be renewed before a fenced request.
        _ if puts(SHARDS)(seen) => {
            (held_since.get_or_insert_with(Instant::now).elapsed() < Duration::from_secs(7)).then_some(Fault::BUSY_503)
        }
        _ => None,
    });
    finish(spawn(sandbox.command("plan.toml").env("ARIUS_RUN_PATIENCE", "2s"))).exits(1).says("AuthorizationFailure");
    assert_eq!(proxy.count(Operation::Put, SNAPSHOTS), 0);
}

#[test]
#[ignore = "needs 30 seconds"]
fn a_snapshot_under_way_is_dropped_before_the_lease_runs_out() {
    let (sandbox, proxy) = on(&Container::in_memory(), "hot", "");
    let mut is_under_way = false;
    proxy.inject(move |seen| match seen.header("x-ms-lease-action") {
        Some("renew") if is_under_way => Some(Fault::REFUSED),
        _ if puts(SNAPSHOTS)(seen) => {
            is_under_way = true;
            Some(Fault::Stall)
        }
        _ => None,
    });
    let ran = finish(spawn(sandbox.command("plan.toml").env("ARIUS_RUN_PATIENCE", "30s")));
    ran.exits(1).says("the lock could not be renewed in time");
}

#[test]
fn a_shard_that_another_writer_has_changed_is_not_overwritten() {
    let container = Container::in_memory();
    let (sandbox, proxy) = on(&container, "hot", "");
    sandbox.archive();
    let shard_of = |text: &str| format!("{SHARDS}{:02x}", plain_hash(text.as_bytes()).0[0]);
    let neighbour = (0..).map(|number| format!("{number}")).find(|text| shard_of(text) == shard_of("small")).unwrap();
    sandbox.write("neighbour", neighbour);
    // The store is too busy for the shard until the other writer has had its turn.
    let (tell, told) = mpsc::channel();
    proxy.inject(move |seen| (puts(SHARDS)(seen) && tell.send(seen.blob.clone()).is_ok()).then_some(Fault::BUSY_503));
    let run = sandbox.in_background("plan.toml");
    let store = container.store();
    let shard = told.recv_timeout(Duration::from_secs(60)).unwrap();
    let options = WriteOptions { condition: Condition::Always, ..WriteOptions::default() };
    let theirs = store.put(&shard, store.get(&shard, u64::MAX).unwrap().0.into(), &options).unwrap();
    drop(told);
    run.wait().exits(1).says("another writer has changed it");
    assert_eq!(store.head(&shard).unwrap().unwrap().etag, theirs);
    assert_eq!(count(&container, SNAPSHOTS), 1);
}

#[test]
fn the_lock_stops_writers_and_no_reader() {
    let container = Container::in_memory();
    for (place, is_folder) in [("path = 'vault'".into(), true), (container.toml() + "tier = 'hot'", false)] {
        let sandbox = Sandbox::with(&format!("{place}\nencrypt = false\nlock-wait = '0s'"), "");
        sandbox.write("file", "content");
        sandbox.archive();
        let folder: std::sync::Arc<dyn Store> = std::sync::Arc::new(FolderStore::new(sandbox.path("vault")));
        let holder = if is_folder { folder } else { container.store() };
        holder.try_lock().unwrap();
        for writer in ["plan.toml", "repair plan.toml", "cleanup plan.toml", "forget plan.toml latest"] {
            sandbox.run(writer).exits(75).says("locked");
        }
        for reader in ["snapshots", "ls", "stats", "check", "run --dry-run", "cleanup --dry-run"] {
            sandbox.run(&format!("{reader} plan.toml")).ok();
        }
        sandbox.assert_restores_source();
        holder.unlock();
    }
}
