//! The archive step, called directly.

use std::fs;
use std::time::Duration;

use super::{OnDisk, Options, run};
use crate::monitor::{Counter, Monitor};
use crate::repository::chunks::{bundles, catalog};
use crate::repository::testing::Fixture;
use crate::repository::{CacheMode, Error};
use crate::steps::testing::{archive, archive_options};

#[test]
fn small_groups_fill_one_tar_in_path_order() {
    let fixture = Fixture::new();
    // A group has at most 256 entries, so these make several.
    let names: Vec<_> = (0..1000).map(|number| format!("{number:04}")).collect();
    for name in &names {
        fixture.write(&format!("source/{name}"), name);
    }
    let repository = fixture.repository();
    assert_eq!(archive(&fixture, &repository).chunks, 1);

    let reader = repository.read(CacheMode::Uncached, &Monitor::default()).unwrap();
    let tar = catalog::data_chunks(&reader).unwrap().into_keys().next().unwrap();
    let packed: Vec<_> = bundles::read(&reader, tar).unwrap().iter().map(|member| member.content).collect();
    let expected: Vec<_> = names.iter().map(|name| reader.hasher().hash(name.as_bytes())).collect();
    assert!(packed == expected);
}

#[test]
fn a_content_in_many_groups_is_stored_once() {
    let fixture = Fixture::new();
    for number in 0..600 {
        fixture.write(&format!("source/{number}"), "the same");
    }
    let report = archive(&fixture, &fixture.repository());
    assert_eq!(report.files, 600);
    assert_eq!(report.new_files, 1);
}

#[test]
fn a_dry_run_predicts_the_real_one_and_changes_nothing() {
    let fixture = Fixture::new();
    fixture.write("source/small", "small");
    fixture.write("source/large", vec![7; 17 << 20]);
    let repository = fixture.repository();
    let real = Options { on_disk: OnDisk::Pointers { remove_after: Duration::ZERO }, ..archive_options(&fixture) };
    let dry = Options { dry_run: true, ..real.clone() };

    let monitor = Monitor::default();
    let predicted = run(&repository, &dry, &monitor).unwrap();
    assert_eq!(predicted.snapshot, None);
    assert_eq!(monitor.get(Counter::SourceBytesRead), predicted.bytes, "no file is read twice");
    assert_eq!(monitor.get(Counter::ChunksCommitted), 0);
    assert_eq!(fixture.files_in("source").len(), 2);
    assert!(!fixture.path("vault").exists());

    let done = run(&repository, &real, &Monitor::default()).unwrap();
    assert_eq!(predicted.new_bytes, done.new_bytes);
    assert_eq!(predicted.chunks, done.chunks);
    assert_eq!(predicted.pointers_written, done.pointers_written);
}

#[test]
fn a_source_that_has_become_empty_is_refused() {
    let fixture = Fixture::new();
    fixture.write("source/photo", "photo");
    let repository = fixture.repository();
    archive(&fixture, &repository);
    fs::remove_file(fixture.path("source/photo")).unwrap();

    let outcome = run(&repository, &archive_options(&fixture), &Monitor::default());
    assert!(matches!(outcome, Err(Error::Refused(message)) if message.contains("is it mounted?")));
    assert_eq!(fixture.files_in("vault/snapshots").len(), 1);
}

#[test]
fn a_stopped_run_says_so_and_publishes_nothing() {
    let fixture = Fixture::new();
    fixture.write("source/photo", "photo");
    let monitor = Monitor::default();
    monitor.stop.request();

    let outcome = run(&fixture.repository(), &archive_options(&fixture), &monitor);
    assert!(matches!(outcome, Err(Error::Stopped(_))));
    assert!(fixture.files_in("vault/snapshots").is_empty());
}
