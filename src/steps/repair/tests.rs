//! The repair step, called directly.

use std::fs;

use super::{Options, run};
use crate::monitor::Monitor;
use crate::repository::testing::Fixture;
use crate::repository::{CacheMode, Error};
use crate::steps::check;
use crate::steps::testing::archive;

#[test]
fn a_lost_index_comes_back_with_every_entry() {
    let fixture = Fixture::new();
    // There are more contents than first bytes, so some shards have several entries.
    for number in 0..300 {
        fixture.write(&format!("source/{number}"), number.to_string());
    }
    let repository = fixture.repository();
    archive(&fixture, &repository);
    fs::remove_dir_all(fixture.path("vault/chunk-index")).unwrap();
    let monitor = Monitor::default();

    assert_eq!(run(&repository, &Options::default(), &monitor).unwrap().rebuilt_entries, 300);
    let checked = check::run(&repository, &check::Options { read_data: Some(1.0) }, &monitor).unwrap();
    assert!(checked.findings.is_empty(), "{:?}", checked.findings);
}

#[test]
fn a_refused_repair_is_not_left_unfinished_and_drops_nothing() {
    let fixture = Fixture::new();
    fixture.write("source/photo", "photo");
    let repository = fixture.repository();
    archive(&fixture, &repository);
    fs::remove_file(&fixture.files_in("vault/chunks")[0]).unwrap();
    let monitor = Monitor::default();

    assert!(matches!(run(&repository, &Options::default(), &monitor), Err(Error::Refused(_))));
    let reader = repository.read(CacheMode::Uncached, &monitor).unwrap();
    assert!(reader.state.unfinished_repair().unwrap().is_none());

    let report = run(&repository, &Options { drop_lost: true }, &monitor).unwrap();
    assert_eq!(report.dropped_entries, 1);
    assert_eq!(report.lost_paths, 1);
}
