//! One repository that stays open and serves many operations.

use std::sync::Arc;

use super::{CacheMode, Repository, keys};
use crate::format::snapshot::Snapshot;
use crate::format::{ChunkHash, TreeHash};
use crate::monitor::{Counter, Monitor};
use crate::repository::chunks::bundles;
use crate::repository::snapshots::{self, History};
use crate::repository::testing::Fixture;
use crate::repository::{BlobId, Damage, Error, Lock};
use crate::store::{ErrorKind, Secret};

const TAR: ChunkHash = ChunkHash([1; 32]);

fn create(repository: &Repository) -> Lock {
    repository.probe(&Monitor::default()).unwrap().lock_or_create(CacheMode::Cached).unwrap()
}

fn publish_empty_snapshot(lock: &Lock) {
    let snapshot = Snapshot {
        timestamp: jiff::Timestamp::UNIX_EPOCH,
        root_hash: TreeHash([0; 32]),
        file_count: 0,
        original_size: 0,
        arius_version: "test".to_owned(),
        arius_run: None,
    };
    snapshots::publish(lock, &History::load(lock).unwrap(), snapshot).unwrap();
}

#[test]
fn it_sees_what_another_process_publishes() {
    let fixture = Fixture::new();
    let repository = fixture.repository();
    drop(create(&repository));
    let reader = repository.read(CacheMode::Cached, &Monitor::default()).unwrap();
    assert_eq!(History::load(&reader).unwrap().snapshots.len(), 0);

    publish_empty_snapshot(&create(&fixture.repository()));
    assert_eq!(History::load(&reader).unwrap().snapshots.len(), 1);
}

#[test]
fn operations_at_once_have_their_own_counts_and_their_own_stop() {
    let fixture = Fixture::new();
    let repository = fixture.repository();
    publish_empty_snapshot(&create(&repository));
    let stopped = Monitor::default();
    let running = Monitor::default();
    let stopped_reader = repository.read(CacheMode::Uncached, &stopped).unwrap();
    let running_reader = repository.read(CacheMode::Uncached, &running).unwrap();
    let lists_before = stopped.get(Counter::ListRequests);

    stopped.stop.request();
    std::thread::scope(|scope| {
        let other = scope.spawn(|| History::load(&running_reader).unwrap().snapshots.len());
        let tree = crate::repository::trees::read_segment_list(&stopped_reader, [0; 32].into());
        assert!(matches!(tree, Err(Error::Stopped(_))));
        assert_eq!(other.join().unwrap(), 1);
    });
    assert_eq!(stopped.get(Counter::ListRequests), lists_before);
    assert!(running.get(Counter::ListRequests) > lists_before);
}

#[test]
fn two_operations_of_one_process_exclude_each_other_from_the_lock() {
    let fixture = Fixture::new();
    let repository = fixture.repository();
    let first = create(&repository);
    let second = repository.lock(CacheMode::Cached, &Monitor::default());
    assert!(matches!(second, Err(Error::Store(error)) if error.kind == ErrorKind::Locked));
    drop(first);
    repository.lock(CacheMode::Cached, &Monitor::default()).unwrap();
}

#[test]
fn a_writer_that_outlives_its_lock_writes_nothing() {
    let fixture = Fixture::new();
    let repository = fixture.repository();
    let lock = create(&repository);
    let writer = Arc::clone(&lock);
    drop(lock);
    let outcome = bundles::write(&writer, TAR, &[]);
    assert!(matches!(outcome, Err(Error::Store(error)) if error.kind == ErrorKind::LockLost));
    assert!(fixture.files_in("vault/arius-run/bundles").is_empty());
}

#[test]
fn the_key_is_derived_once_and_a_passphrase_that_was_changed_elsewhere_stops_working() {
    let fixture = Fixture::new();
    drop(create(&fixture.encrypted_repository("old")));
    let repository = fixture.encrypted_repository("old");
    for _ in 0..3 {
        repository.read(CacheMode::Cached, &Monitor::default()).unwrap();
    }
    let lock = repository.lock(CacheMode::Cached, &Monitor::default()).unwrap();
    assert_eq!(repository.keys.derivations(), 1);

    keys::change_passphrase(&lock, &Secret::new("new")).unwrap();
    let refusal = repository.read(CacheMode::Cached, &Monitor::default());
    assert!(matches!(refusal, Err(Error::Passphrase(_))));
}

#[test]
fn a_missing_blob_and_a_corrupt_one_are_different_cases() {
    let fixture = Fixture::new();
    let repository = fixture.repository();
    let lock = create(&repository);
    let blob = BlobId::BundleManifest(TAR);
    assert!(matches!(bundles::read(&lock, TAR), Err(Error::Damage(Damage::Missing(missing))) if missing == blob));
    fixture.write(&format!("vault/{blob}"), "not zstd");
    assert!(matches!(bundles::read(&lock, TAR), Err(Error::Damage(Damage::Corrupt { .. }))));
}

#[test]
fn a_dry_run_creates_neither_the_repository_nor_the_state_folder() {
    let fixture = Fixture::new();
    let repository = fixture.repository();
    let monitor = Monitor::default();
    let lock = repository.probe_for_dry_run(&monitor).unwrap().lock_or_create(CacheMode::Cached).unwrap();
    publish_empty_snapshot(&lock);
    assert!(lock.created_repository());
    assert_eq!(monitor.get(Counter::WriteRequests), 0);
    assert!(!fixture.path("vault").exists());
    assert!(!fixture.path("state").exists());
}
