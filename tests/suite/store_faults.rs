//! Azure behind a proxy that fails, stalls and loses responses.

use std::io::Read;
use std::num::NonZeroU64;
use std::sync::Arc;
use std::time::Duration;

use arius_run::clock::{Clock, Stop, Stopped};
use arius_run::monitor::{Counter, Event, Monitor, Observer};
use arius_run::store::{self, Block, Condition, ErrorKind, Metadata, Store, Tier, Timeouts, UploadId, WriteOptions};
use arius_run::timetable::Timetable;
use parking_lot::Mutex;

use crate::store::{TO_HOT, body, in_tier, kind, names, noise, put, stage, when};
use crate::support::container::Container;
use crate::support::mock_azure::{MockAzure, Network};
use crate::support::proxy::{Fault, Operation, Proxy};

/// These timeouts keep pauses short, but do not mistake a busy machine for a stall.
pub const BRISK: Timeouts = Timeouts(Duration::from_secs(10));
/// For the tests that sit through a stall or a whole outage.
pub const HASTY: Timeouts = Timeouts(Duration::from_millis(300));

pub fn open(container: &Container, timeouts: Timeouts) -> (Arc<dyn Store>, Monitor) {
    let monitor = Monitor::default();
    (store::open_with(&container.options(), &monitor, timeouts).unwrap(), monitor)
}

fn on_azurite() -> (Proxy, Arc<dyn Store>) {
    let proxy = Container::on_azurite().created().proxy().like_azure();
    let (store, _) = open(&proxy, BRISK);
    (proxy, store)
}

#[derive(Default)]
struct Notices(Mutex<Vec<String>>);

impl Observer for Notices {
    fn observe(&self, event: Event<'_>) {
        if let Event::Notice(text) = event {
            self.0.lock().push(text.to_owned());
        }
    }
}

#[test]
fn passing_faults_are_retried_with_one_notice() {
    let proxy = Container::on_azurite().created().proxy();
    let notices = Arc::new(Notices::default());
    let monitor = Monitor::new(notices.clone(), Clock::default(), Stop::default());
    let store = store::open_with(&proxy.options(), &monitor, BRISK).unwrap();
    for fault in [Fault::BUSY_503, Fault::ERROR_500, Fault::Reset, Fault::Answer(400, "Md5Mismatch")] {
        proxy.once(fault, Operation::Put);
    }
    put(&*store, "a", "body");
    assert_eq!(body(&*store, "a"), b"body");
    assert_eq!((monitor.get(Counter::Retries), monitor.get(Counter::WriteRequests), proxy.fired()), (4, 5, 4));
    assert_eq!(monitor.get(Counter::BytesUploaded), 4);
    let notices = notices.0.lock();
    assert!(notices.len() == 1 && notices[0].contains("503 ServerBusy"), "{notices:?}");
}

#[test]
fn an_endless_outage_ends_in_one_clear_error() {
    let proxy = Container::in_memory().created().proxy();
    let (store, _) = open(&proxy, HASTY);
    proxy.inject(|_| Some(Fault::BUSY_503));
    let error = store.head("a").unwrap_err();
    assert_eq!(error.kind, ErrorKind::Transient);
    assert!(error.message.contains("ServerBusy") && error.message.contains("gave up after"), "{error}");
    proxy.heal();
    assert!(store.head("a").unwrap().is_none());
}

#[test]
fn a_download_resumes_where_it_was_cut() {
    let (proxy, store) = on_azurite();
    let content = noise(800_000);
    let etag = put(&*store, "a", content.clone());
    proxy.times(3, Fault::CutBody, |_| true);
    assert!(body(&*store, "a") == content);
    let gets: Vec<_> = proxy.requests().into_iter().filter(|seen| seen.operation == Operation::Get).collect();
    assert_eq!(gets.len(), 4);
    assert!(gets[3].bytes_down < gets[0].bytes_down);
    assert_eq!(gets[3].header("if-match"), Some(format!("\"{}\"", etag.0).as_str()));
}

#[test]
fn a_download_never_resumes_into_another_version() {
    let (proxy, store) = on_azurite();
    put(&*store, "a", noise(1000));
    proxy.once(Fault::CutBody, Operation::Get);
    let mut download = store.read("a", 0, None).unwrap();
    store.put("a", noise(1001), &when(Condition::Always)).unwrap();
    let error = download.body.read_to_end(&mut Vec::new()).unwrap_err();
    assert_eq!(store::Error::from_io("a", error).kind, ErrorKind::Conflict);
}

#[test]
fn stalls_are_noticed_and_retried() {
    let proxy = Container::in_memory().created().proxy();
    let (store, _) = open(&proxy, HASTY);
    store.head("a").unwrap();
    proxy.once(Fault::Stall, Operation::Put);
    proxy.once(Fault::StallBody, Operation::Get);
    proxy.once(Fault::StallBody, Operation::List);
    put(&*store, "a", noise(200_000));
    assert!(body(&*store, "a") == noise(200_000));
    assert_eq!(names(&*store, ""), ["a"]);
    assert_eq!(proxy.fired(), 3);
}

#[test]
fn a_slow_transfer_is_no_stall() {
    let mock = MockAzure::behind(Network { bits_per_second: Some(16_000_000), ..Network::default() });
    let (store, monitor) = open(&Container::on(&mock).created(), Timeouts(Duration::from_secs(1)));
    put(&*store, "a", noise(2_500_000));
    assert!(body(&*store, "a") == noise(2_500_000));
    assert_eq!(monitor.get(Counter::Retries), 0);
    let traffic = mock.take_traffic();
    assert_eq!((traffic.bytes_up, traffic.bytes_down, traffic.requests[&Operation::Put]), (2_500_000, 2_500_000, 1));
}

#[test]
fn a_put_whose_response_was_lost_succeeds() {
    let (proxy, store) = on_azurite();
    let lost = |name: &str, content: &'static str, options: WriteOptions| {
        proxy.once(Fault::LoseResponse, Operation::Put);
        let etag = store.put(name, content.into(), &options).unwrap();
        assert_eq!(store.head(name).unwrap().unwrap().etag, etag);
        etag
    };
    let etag = lost("online", "one", when(Condition::Absent));
    lost("online", "two", when(Condition::Matches(etag)));
    lost("archived", "one", in_tier(Tier::Archive));
    lost("forced", "one", WriteOptions { condition: Condition::Always, ..in_tier(Tier::Archive) });
    assert_eq!(proxy.fired(), 4);
    assert_eq!(kind(store.put("archived", "one".into(), &in_tier(Tier::Archive))), ErrorKind::Conflict);
}

#[test]
fn a_rivals_write_is_not_taken_for_our_own() {
    let (proxy, store) = on_azurite();
    let blocks = stage(&*store, "b", UploadId(1), &noise(10), 5);
    let rival_blocks = stage(&*store, "b", UploadId(2), &noise(10), 5);
    store.commit("b", UploadId(2), rival_blocks, &WriteOptions::default()).unwrap();
    put(&*store, "a", "theirs");
    proxy.once(Fault::LoseResponse, Operation::Put);
    proxy.once(Fault::LoseResponse, Operation::PutBlockList);
    assert_eq!(kind(store.put("a", "ours!!".into(), &WriteOptions::default())), ErrorKind::Conflict);
    assert_eq!(kind(store.commit("b", UploadId(1), blocks, &WriteOptions::default())), ErrorKind::Conflict);
    assert_eq!(proxy.fired(), 2);
}

#[test]
fn a_commit_or_copy_whose_response_was_lost_succeeds() {
    let (proxy, store) = on_azurite();
    for (name, options) in [("archived", in_tier(Tier::Archive)), ("forced", when(Condition::Always))] {
        let blocks = stage(&*store, name, UploadId(7), &noise(10), 5);
        proxy.once(Fault::LoseResponse, Operation::PutBlockList);
        let etag = store.commit(name, UploadId(7), blocks, &options).unwrap();
        assert_eq!(store.head(name).unwrap().unwrap().etag, etag);
    }
    proxy.once(Fault::LoseResponse, Operation::Copy);
    store.copy("archived", "copy", TO_HOT, &Metadata::new()).unwrap();
    assert_eq!((proxy.fired(), proxy.pending()), (3, vec!["copy".to_owned()]));
}

#[test]
fn a_damaged_upload_is_never_stored() {
    let (proxy, store) = on_azurite();
    proxy.once(Fault::Corrupt, Operation::Put);
    proxy.once(Fault::Corrupt, Operation::PutBlock);
    // Azurite's code for a wrong checksum is not Azure's, so it is not retried.
    assert!(store.put("a", noise(100), &WriteOptions::default()).is_err());
    assert!(store.stage("b", Block { upload: UploadId(1), index: 0, offset: 0 }, noise(100)).is_err());
    assert!(names(&*store, "").is_empty());
}

#[test]
fn listings_go_on_past_empty_and_cut_pages() {
    let mock = MockAzure::start();
    mock.set_page_size(3);
    let proxy = Container::on(&mock).created().proxy();
    let (store, _) = open(&proxy, BRISK);
    let expected: Vec<_> = (0..10).map(|number| format!("chunks/{number}")).collect();
    for name in &expected {
        put(&*store, name, "x");
    }
    let mut faults = [Some(Fault::EmptyPage), Some(Fault::CutBody), None].into_iter().cycle();
    proxy.inject(move |_| faults.next().flatten());
    assert_eq!(names(&*store, "chunks/"), expected);
    assert_eq!((proxy.fired(), proxy.count(Operation::List, "chunks/")), (8, 12));
}

#[test]
fn many_threads_ride_out_random_faults() {
    let proxy = Container::in_memory().created().proxy();
    let store = &*open(&proxy, BRISK).0;
    store.try_lock().unwrap();
    proxy.at_random(1, 0.2, Fault::TRANSIENT);
    std::thread::scope(|scope| {
        for size in 1..=128 {
            scope.spawn(move || {
                let small = format!("small/{size}");
                let big = format!("big/{size}");
                let content = noise(size * 10);
                put(store, &small, content.clone());
                let blocks = stage(store, &big, UploadId(size as u128), &content, 500);
                store.commit(&big, UploadId(size as u128), blocks, &WriteOptions::default()).unwrap();
                assert!(body(store, &small) == content && body(store, &big) == content);
                store.delete(&small).unwrap();
            });
        }
    });
    assert_eq!((names(store, "small/").len(), names(store, "big/").len()), (0, 128));
    store.confirm_lock().unwrap();
    assert!(proxy.fired() > 100);
}

#[test]
fn rehydration_is_pending_until_azure_ends_it() {
    let (proxy, store) = on_azurite();
    store.put("a", "frozen".into(), &in_tier(Tier::Archive)).unwrap();
    assert_eq!(
        kind(store.stage("a", Block { upload: UploadId(1), index: 0, offset: 0 }, noise(1))),
        ErrorKind::Archived
    );
    store.copy("a", "good", TO_HOT, &Metadata::new()).unwrap();
    store.copy("a", "bad", TO_HOT, &Metadata::new()).unwrap();
    store.rehydrate("a", TO_HOT).unwrap();
    store.rehydrate("a", TO_HOT).unwrap();
    let state = |name: &str| {
        let blobs = [store.head(name).unwrap().unwrap(), store.list(name).next().unwrap().unwrap()];
        let [headed, listed] = blobs.map(|blob| (blob.tier.is_online(), blob.pending, blob.copy_failed, blob.size));
        assert_eq!(headed, listed);
        headed
    };
    assert_eq!(["a", "good", "bad"].map(state), [(false, true, false, 6); 3]);
    assert_eq!(kind(store.read("good", 0, None)), ErrorKind::Archived);

    assert_eq!((proxy.fail_copies("bad"), proxy.release("good")), (1, 1));
    assert_eq!(["good", "bad"].map(state), [(true, false, false, 6), (true, false, true, 0)]);
    assert_eq!(proxy.release("a"), 1);
    store.copy("a", "bad", TO_HOT, &Metadata::new()).unwrap();
    assert_eq!(["a", "bad"].map(state), [(true, false, false, 6); 2]);
}

#[test]
fn a_stop_ends_requests_pauses_and_downloads_but_not_unlock() {
    let container = Container::in_memory().created();
    put(&*container.store(), "a", noise(1000));
    let proxy = container.proxy();
    let monitor = Monitor::default();
    let mut options = proxy.options();
    options.upload_limit = limit(1);
    let store = store::open_with(&options, &monitor, Timeouts::default()).unwrap();
    store.try_lock().unwrap();
    proxy.once(Fault::StallBody, Operation::Get);
    proxy.once(Fault::Stall, Operation::Head);
    proxy.inject(|seen| (seen.operation == Operation::List).then_some(Fault::BUSY_503));
    monitor.stop.request();
    let kinds = std::thread::scope(|scope| {
        let calls = [
            scope.spawn(|| kind(store.get("a", 1000))),
            scope.spawn(|| kind(store.head("a"))),
            scope.spawn(|| kind(store.list_page("", None))),
            scope.spawn(|| kind(store.put("b", noise(100_000), &WriteOptions::default()))),
            scope.spawn(|| kind(store.put("c", noise(100_000), &WriteOptions::default()))),
        ];
        calls.map(|call| call.join().unwrap())
    });
    assert_eq!(kinds, [ErrorKind::Stopped(Stopped::Requested); 5]);
    assert_eq!(kind(store.flush()), ErrorKind::Stopped(Stopped::Requested));
    store.unlock();
    container.store().try_lock().unwrap();
}

fn limit(bytes_a_second: u64) -> Timetable {
    Timetable([(jiff::civil::Time::MIN, NonZeroU64::new(bytes_a_second))].into())
}

#[test]
fn waiting_for_the_throttle_misses_no_deadline() {
    let container = Container::in_memory().created();
    let monitor = Monitor::default();
    let mut options = container.options();
    options.upload_limit = limit(100_000);
    options.download_limit = limit(1_000_000);
    let store = &*store::open_with(&options, &monitor, Timeouts(Duration::from_secs(1))).unwrap();
    std::thread::scope(|scope| {
        for (name, size) in [("a", 150_000), ("b", 20_000), ("c", 20_000)] {
            scope.spawn(move || put(store, name, noise(size)));
        }
    });
    assert_eq!(monitor.get(Counter::Retries), 0);
    let first_read = store.read("a", 0, None).unwrap().body.read(&mut vec![0; 150_000]).unwrap();
    assert!(first_read <= 50_000, "a limited download moves in small pieces");
    assert!(body(store, "a") == noise(150_000));
}
