//! Cleanup and `forget`, called directly.

use std::fs;
use std::time::Duration;

use super::{Options, RetentionPolicy, forget, run};
use crate::monitor::Monitor;
use crate::repository::testing::Fixture;
use crate::repository::{Error, Repository};
use crate::steps::archive::{self, OnDisk};
use crate::steps::check;
use crate::steps::testing::{JOB, archive, archive_options};

fn keep_last_one() -> Options {
    let policy = RetentionPolicy { last: 1, ..RetentionPolicy::default() };
    Options { keep: [(JOB.to_owned(), policy)].into(), dry_run: false }
}

/// Makes two snapshots. The second needs only a small member of the first one's tar.
fn archive_twice(fixture: &Fixture) -> Repository {
    let repository = fixture.repository();
    fixture.write("source/changes", vec![1; 100_000]);
    fixture.write("source/stays", "stays");
    archive(fixture, &repository);
    fixture.write("source/changes", vec![2; 100_000]);
    archive(fixture, &repository);
    repository
}

#[test]
fn a_dry_run_predicts_a_repack_that_loses_nothing() {
    let fixture = Fixture::new();
    let repository = archive_twice(&fixture);
    let monitor = Monitor::default();

    let mut predicted = run(&repository, &Options { dry_run: true, ..keep_last_one() }, &monitor).unwrap();
    let report = run(&repository, &keep_last_one(), &monitor).unwrap();
    assert_eq!(report.purged.len(), 1);
    assert_eq!(report.repacked.count, 1);
    predicted.dry_run = false;
    assert_eq!(serde_json::to_value(predicted).unwrap(), serde_json::to_value(report).unwrap());

    let checked = check::run(&repository, &check::Options { read_data: Some(1.0) }, &monitor).unwrap();
    assert!(checked.findings.is_empty(), "{:?}", checked.findings);
    assert_eq!(checked.contents.count, 2);
    assert_eq!(run(&repository, &keep_last_one(), &monitor).unwrap().freed_bytes, 0);
}

#[test]
fn a_missing_chunk_keeps_even_the_expired_snapshot() {
    let fixture = Fixture::new();
    let repository = archive_twice(&fixture);
    fs::remove_file(&fixture.files_in("vault/chunks")[0]).unwrap();

    let outcome = run(&repository, &keep_last_one(), &Monitor::default());
    assert!(matches!(outcome, Err(Error::Refused(_))));
    assert_eq!(fixture.files_in("vault/snapshots").len(), 2);
}

#[test]
fn an_only_copy_is_forgotten_only_with_consent() {
    let fixture = Fixture::new();
    fixture.write("source/photo", "photo");
    let repository = fixture.repository();
    let monitor = Monitor::default();
    let on_disk = OnDisk::Pointers { remove_after: Duration::ZERO };
    archive::run(&repository, &archive::Options { on_disk, ..archive_options(&fixture) }, &monitor).unwrap();

    let outcome = forget(&repository, None, "latest", &|_at_risk| false, &monitor);
    assert!(matches!(outcome, Err(Error::Declined(_))));
    assert_eq!(fixture.files_in("vault/snapshots").len(), 1);

    let forgotten = forget(&repository, None, "latest", &|at_risk| at_risk.paths.len() == 1, &monitor).unwrap();
    assert!(forgotten.held_only_copy);
    assert!(fixture.files_in("vault/snapshots").is_empty());
}
