//! What every store promises, checked on the folder, Azurite, the stand-in, moto and SeaweedFS alike.

use std::io::Read;
use std::sync::Arc;

use arius_run::monitor::{Counter, Monitor};
use arius_run::store::{
    self, Block, Condition, ETag, ErrorKind, Location, Metadata, Priority, Rehydration, Store, StoreOptions, Tier,
    UploadId, WriteOptions,
};
use bytes::Bytes;
use tempfile::TempDir;

use crate::support::container::{Container, LOCK_BLOB, Protocol};
use crate::support::vault::with_metadata;

pub const TO_HOT: Rehydration = Rehydration { tier: Tier::Hot, priority: Priority::Standard };

pub fn noise(length: usize) -> Bytes {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(length as u64).fill(&mut bytes);
    bytes.into()
}

pub fn when(condition: Condition) -> WriteOptions {
    WriteOptions { condition, ..WriteOptions::default() }
}

pub fn in_tier(tier: Tier) -> WriteOptions {
    WriteOptions { tier: Some(tier), ..WriteOptions::default() }
}

pub fn put(store: &dyn Store, name: &str, body: impl Into<Bytes>) -> ETag {
    store.put(name, body.into(), &WriteOptions::default()).unwrap()
}

pub fn body(store: &dyn Store, name: &str) -> Vec<u8> {
    store.get(name, u64::MAX).unwrap().0
}

pub fn names(store: &dyn Store, prefix: &str) -> Vec<String> {
    store.list(prefix).map(|blob| blob.unwrap().name).collect()
}

/// Stages `body` last block first, and returns the number of blocks.
pub fn stage(store: &dyn Store, name: &str, upload: UploadId, body: &Bytes, block_size: usize) -> u32 {
    store.begin_upload(name, upload, &WriteOptions::default()).unwrap();
    stage_blocks(store, name, upload, body, block_size)
}

fn stage_blocks(store: &dyn Store, name: &str, upload: UploadId, body: &Bytes, block_size: usize) -> u32 {
    for (index, block) in body.chunks(block_size).enumerate().rev() {
        let place = Block { upload, index: index as u32, offset: (index * block_size) as u64 };
        store.stage(name, place, body.slice_ref(block)).unwrap();
    }
    body.len().div_ceil(block_size) as u32
}

#[track_caller]
pub fn kind<T>(outcome: store::Result<T>) -> ErrorKind {
    outcome.err().expect("the call should have failed").kind
}

/// A store that does not exist yet.
struct Place {
    options: StoreOptions,
    /// The least that a block but the last must hold.
    least_block: usize,
    is_created_by_a_write: bool,
    _home: (Option<TempDir>, Option<Container>),
}

impl Place {
    fn folder() -> Self {
        let parent = TempDir::new().unwrap();
        let location = Location::Folder(parent.path().join("store"));
        let options = StoreOptions { location, upload_limit: Default::default(), download_limit: Default::default() };
        Self { options, least_block: 100, is_created_by_a_write: false, _home: (Some(parent), None) }
    }

    fn azurite() -> Self {
        Self::remote(Container::on_azurite())
    }

    fn stand_in() -> Self {
        Self::remote(Container::in_memory())
    }

    fn moto() -> Self {
        Self::remote(Container::on_moto())
    }

    fn seaweedfs() -> Self {
        Self { is_created_by_a_write: true, ..Self::remote(Container::on_seaweedfs()) }
    }

    fn remote(container: Container) -> Self {
        let least_block = if container.protocol == Protocol::S3 { 5 << 20 } else { 100 };
        Self { options: container.options(), least_block, is_created_by_a_write: false, _home: (None, Some(container)) }
    }

    fn open(&self, monitor: &Monitor) -> Arc<dyn Store> {
        store::open(&self.options, monitor).unwrap()
    }

    fn created(&self) -> Arc<dyn Store> {
        let store = self.open(&Monitor::default());
        store.create().unwrap();
        store
    }
}

macro_rules! run_on {
    ($place:ident: $($(#[$attribute:meta])* $check:ident)*) => {
        mod $place {
            $(#[test]
            $(#[$attribute])*
            fn $check() {
                super::$check(&super::Place::$place());
            })*
        }
    };
}

macro_rules! conformance {
    (everywhere: [$($all:ident),* $(,)?], on_azure: [$($azure:ident),* $(,)?], on_moto: [$($moto:ident),* $(,)?]) => {
        run_on!(folder: $($all)*);
        run_on!(azurite: $($all)* $($azure)*);
        run_on!(stand_in: $($all)* $($azure)*);
        run_on!(moto: $(#[ignore = "needs moto"] $all)* $(#[ignore = "needs moto"] $moto)*);
        run_on!(seaweedfs: $(#[ignore = "needs SeaweedFS"] $all)*);
    };
}

conformance!(
    everywhere: [
        nothing_works_before_create,
        a_blob_comes_back_as_it_was_put,
        conditions_guard_writes,
        reads_start_anywhere_and_notice_a_replacement,
        listings_are_ordered_and_bounded_by_prefix,
        blocks_are_invisible_until_committed,
        rival_uploads_never_mix,
        leftover_blocks_do_not_block_a_put,
        one_of_many_racing_writers_wins,
        deleting_twice_succeeds,
        the_lock_admits_one_writer,
        requests_and_bytes_are_counted,
    ],
    on_azure: [an_archived_blob_is_listed_but_offline, rehydration_brings_a_blob_back, too_many_blocks_are_refused],
    on_moto: [an_archived_object_gets_a_copy_under_its_own_name]
);

fn nothing_works_before_create(place: &Place) {
    let store = place.open(&Monitor::default());
    assert_eq!(kind(store.list_page("", None)), ErrorKind::NoContainer);
    assert_eq!(kind(store.read("a", 0, None)), ErrorKind::NoContainer);
    if !place.is_created_by_a_write {
        assert_eq!(kind(store.put("a", noise(1), &WriteOptions::default())), ErrorKind::NoContainer);
        assert_eq!(kind(store.try_lock()), ErrorKind::NoContainer);
    }
    store.create().unwrap();
    store.create().unwrap();
    assert!(store.head("a").unwrap().is_none());
    assert_eq!(kind(store.read("a", 0, None)), ErrorKind::NotFound);
    assert!(names(&*store, "").is_empty());
}

fn a_blob_comes_back_as_it_was_put(place: &Place) {
    let store = place.created();
    let pairs = [("a1", "x"), ("a_b", "two words & <more>"), ("arius_type", "large")];
    let metadata: Metadata = pairs.map(|(key, value)| (key.into(), value.into())).into();
    let options = WriteOptions { metadata: metadata.clone(), deferred: true, ..WriteOptions::default() };
    for (name, size) in [("empty", 0), ("odd/a b+c%41&é?#:", 1), ("chunks/large", 5 << 20)] {
        let etag = store.put(name, noise(size), &options).unwrap();
        store.flush().unwrap();
        assert!(store.get(name, u64::MAX).unwrap() == (noise(size).to_vec(), etag.clone()));
        for blob in
            [store.head(name).unwrap().unwrap(), with_metadata(&*store, store.list(name).next().unwrap().unwrap())]
        {
            assert_eq!((blob.name.as_str(), blob.size, &blob.etag), (name, size as u64, &etag));
            assert_eq!(blob.metadata, metadata);
            assert!(blob.tier.is_online() && !blob.pending && !blob.copy_failed && blob.settled >= blob.modified);
        }
    }
    assert_eq!(kind(store.get("chunks/large", 1000)), ErrorKind::TooLarge);
}

fn conditions_guard_writes(place: &Place) {
    let store = place.created();
    let first = put(&*store, "a", "one");
    assert_eq!(kind(store.put("a", "one".into(), &when(Condition::Absent))), ErrorKind::Conflict);
    assert_eq!(kind(store.put("b", "two".into(), &when(Condition::Matches(first.clone())))), ErrorKind::Conflict);
    let second = store.put("a", "two".into(), &when(Condition::Matches(first.clone()))).unwrap();
    assert_ne!(first, second);
    assert_eq!(kind(store.put("a", "two".into(), &when(Condition::Matches(first)))), ErrorKind::Conflict);
    store.put("a", "three".into(), &when(Condition::Always)).unwrap();
    assert_eq!(body(&*store, "a"), b"three");
    assert_eq!(names(&*store, ""), ["a"]);
}

fn reads_start_anywhere_and_notice_a_replacement(place: &Place) {
    let store = place.created();
    let etag = put(&*store, "a", "0123456789");
    for (offset, rest) in [(0, "0123456789"), (7, "789"), (10, "")] {
        let mut download = store.read("a", offset, Some(&etag)).unwrap();
        let mut text = String::new();
        download.body.read_to_string(&mut text).unwrap();
        assert_eq!((text.as_str(), download.size), (rest, 10));
    }
    store.put("a", "replaced".into(), &when(Condition::Always)).unwrap();
    assert_eq!(kind(store.read("a", 3, Some(&etag))), ErrorKind::Conflict);
}

fn listings_are_ordered_and_bounded_by_prefix(place: &Place) {
    let store = place.created();
    for name in ["chunks/b", "chunks-rehydrated/a", "chunks/ab", "chunks/aa", "snapshots/a"] {
        put(&*store, name, "x");
    }
    assert_eq!(names(&*store, "chunks/"), ["chunks/aa", "chunks/ab", "chunks/b"]);
    assert_eq!(names(&*store, "chunks/a"), ["chunks/aa", "chunks/ab"]);
    let mut all = names(&*store, "");
    all.sort();
    assert_eq!(all, ["chunks-rehydrated/a", "chunks/aa", "chunks/ab", "chunks/b", "snapshots/a"]);
    assert!(names(&*store, "filetrees/").is_empty());
}

fn blocks_are_invisible_until_committed(place: &Place) {
    let store = place.created();
    let content = noise(place.least_block + 1_200_000);
    let options = WriteOptions { metadata: [("kind".into(), "tar".into())].into(), ..WriteOptions::default() };
    store.begin_upload("big", UploadId(1), &options).unwrap();
    let blocks = stage_blocks(&*store, "big", UploadId(1), &content, place.least_block.max(100_001));
    assert!(store.head("big").unwrap().is_none() && names(&*store, "").is_empty());
    let etag = store.commit("big", UploadId(1), blocks, &options).unwrap();
    assert!(store.get("big", u64::MAX).unwrap() == (content.to_vec(), etag));
    assert_eq!(store.head("big").unwrap().unwrap().metadata, options.metadata);
    assert_eq!(with_metadata(&*store, store.list("").next().unwrap().unwrap()).metadata, options.metadata);
}

fn rival_uploads_never_mix(place: &Place) {
    let store = place.created();
    let winner = noise(place.least_block + 200);
    let loser = noise(place.least_block + 201);
    let blocks =
        [(1, &winner), (2, &loser)].map(|(id, content)| stage(&*store, "a", UploadId(id), content, place.least_block));
    store.commit("a", UploadId(1), blocks[0], &WriteOptions::default()).unwrap();
    assert_eq!(kind(store.commit("a", UploadId(2), blocks[1], &WriteOptions::default())), ErrorKind::Conflict);
    store.abandon(UploadId(2));
    assert!(body(&*store, "a") == winner);
}

fn leftover_blocks_do_not_block_a_put(place: &Place) {
    let store = place.created();
    for (id, name, content) in [(1, "a", "whole"), (2, "b", "")] {
        stage(&*store, name, UploadId(id), &noise(10), 5);
        put(&*store, name, content);
        assert_eq!(body(&*store, name), content.as_bytes());
    }
}

fn one_of_many_racing_writers_wins(place: &Place) {
    let store = &*place.created();
    let outcomes: Vec<_> = std::thread::scope(|scope| {
        let race = |size| scope.spawn(move || store.put("a", noise(size), &WriteOptions::default()).map(|_| size));
        (1..=16).map(race).collect::<Vec<_>>().into_iter().map(|writer| writer.join().unwrap()).collect()
    });
    let winners: Vec<_> = outcomes.iter().flatten().collect();
    assert_eq!(winners.len(), 1);
    assert_eq!(body(store, "a"), noise(*winners[0]));
    assert!(outcomes.iter().filter_map(|outcome| outcome.as_ref().err()).all(|e| e.kind == ErrorKind::Conflict));
}

fn deleting_twice_succeeds(place: &Place) {
    let store = place.created();
    put(&*store, "chunks/a", "x");
    store.delete("chunks/a").unwrap();
    store.delete("chunks/a").unwrap();
    store.flush().unwrap();
    assert!(store.head("chunks/a").unwrap().is_none());
}

fn the_lock_admits_one_writer(place: &Place) {
    let first = place.created();
    let second = place.created();
    assert_eq!(kind(first.confirm_lock()), ErrorKind::LockLost);
    let now = first.try_lock().unwrap();
    assert!(now.duration_since(jiff::Timestamp::now()).abs().as_hours() == 0);
    assert_eq!(kind(second.try_lock()), ErrorKind::Locked);
    assert_eq!(kind(first.try_lock()), ErrorKind::Locked);
    first.put("a", "x".into(), &WriteOptions { fenced: true, ..WriteOptions::default() }).unwrap();
    assert_eq!(body(&*second, "a"), b"x");
    first.delete("a").unwrap();
    first.confirm_lock().unwrap();
    first.unlock();
    second.try_lock().unwrap();
    assert_eq!(kind(first.confirm_lock()), ErrorKind::LockLost);
    assert!(names(&*second, "").iter().all(|name| name == LOCK_BLOB));
}

fn requests_and_bytes_are_counted(place: &Place) {
    let monitor = Monitor::default();
    let store = place.open(&monitor);
    store.create().unwrap();
    store.try_lock().unwrap();
    put(&*store, "a", noise(1000));
    store.head("a").unwrap();
    store.read("a", 300, None).unwrap().body.read_to_end(&mut Vec::new()).unwrap();
    store.list_page("", None).unwrap();
    store.delete("a").unwrap();
    use Counter::{DeleteRequests, HeadRequests, ListRequests, ReadRequests, WriteRequests};
    assert_eq!(
        [WriteRequests, HeadRequests, ReadRequests, ListRequests, DeleteRequests].map(|c| monitor.get(c)),
        [1; 5]
    );
    assert_eq!([Counter::BytesUploaded, Counter::BytesDownloaded].map(|counter| monitor.get(counter)), [1000, 700]);
}

fn an_archived_blob_is_listed_but_offline(place: &Place) {
    let store = place.created();
    for tier in [Tier::Hot, Tier::Cool, Tier::Cold, Tier::Archive] {
        let name = tier.to_string();
        store.put(&name, "x".into(), &in_tier(tier)).unwrap();
        assert_eq!(store.head(&name).unwrap().unwrap().tier, tier);
        assert_eq!(store.list(&name).next().unwrap().unwrap().tier, tier);
    }
    assert_eq!(kind(store.read("archive", 0, None)), ErrorKind::Archived);
    assert_eq!(kind(store.put("archive", "y".into(), &in_tier(Tier::Archive))), ErrorKind::Conflict);
    store.delete("archive").unwrap();
}

fn rehydration_brings_a_blob_back(place: &Place) {
    let store = place.created();
    let options = WriteOptions { metadata: [("old".into(), "1".into())].into(), ..in_tier(Tier::Archive) };
    store.put("chunks/a", "frozen".into(), &options).unwrap();
    for (target, metadata) in
        [("copies/a", Metadata::from([("new".into(), "2".into())])), ("copies/b", Metadata::new())]
    {
        store.copy("chunks/a", target, TO_HOT, &metadata).unwrap();
        assert_eq!(body(&*store, target), b"frozen");
        assert_eq!(store.head(target).unwrap().unwrap().metadata, metadata);
    }
    assert_eq!(store.head("chunks/a").unwrap().unwrap().tier, Tier::Archive);
    assert_eq!(kind(store.copy("chunks/none", "copies/c", TO_HOT, &Metadata::new())), ErrorKind::NotFound);
    store.rehydrate("chunks/a", TO_HOT).unwrap();
    assert_eq!(body(&*store, "chunks/a"), b"frozen");
}

fn an_archived_object_gets_a_copy_under_its_own_name(place: &Place) {
    let store = place.created();
    for tier in [Tier::Standard, Tier::Infrequent, Tier::GlacierInstant, Tier::Glacier, Tier::DeepArchive] {
        let name = format!("{tier}/blob");
        store.put(&name, "x".into(), &in_tier(tier)).unwrap();
        assert_eq!(store.list(&name).next().unwrap().unwrap().tier, tier);
        assert_eq!(store.head(&name).unwrap().unwrap().is_readable(), tier.is_online());
        if !tier.is_online() {
            assert_eq!(kind(store.read(&name, 0, None)), ErrorKind::Archived);
            store.request_online_copy(&name, "copy", TO_HOT, &Metadata::new()).unwrap();
        }
        let blob = store.head(&name).unwrap().unwrap();
        assert!(blob.is_readable() && blob.tier == tier);
        assert_eq!(body(&*store, &name), b"x");
    }
    assert!(store.head("copy").unwrap().is_none());
}

fn too_many_blocks_are_refused(place: &Place) {
    let store = place.created();
    store.stage("a", Block { upload: UploadId(1), index: 49_999, offset: 0 }, noise(1)).unwrap();
    assert_eq!(
        kind(store.stage("a", Block { upload: UploadId(1), index: 50_000, offset: 0 }, noise(1))),
        ErrorKind::TooLarge
    );
}
