//! The browsing steps, called directly.

use std::fs;
use std::ops::ControlFlow;

use super::diff::{self, Change};
use super::find::{self, Pattern};
use super::list;
use crate::format::path::TreePath;
use crate::monitor::Monitor;
use crate::platform::Kind;
use crate::repository::testing::Fixture;
use crate::steps::testing::archive;

fn list_everything() -> list::Options {
    list::Options { job: None, snapshot: "latest".into(), path: None, depth: None, source: None }
}

#[test]
fn a_listing_ends_quietly_when_its_receiver_wants_no_more() {
    let fixture = Fixture::new();
    // These are more rows than one batch has.
    for number in 0..600 {
        fixture.write(&format!("source/{number}"), "photo");
    }
    let repository = fixture.repository();
    archive(&fixture, &repository);
    let mut rows = 0;
    let mut take_one = |_row| {
        rows += 1;
        ControlFlow::Break(())
    };
    list::run(&repository, &list_everything(), &Monitor::default(), &mut take_one).unwrap();
    assert_eq!(rows, 1);
}

#[test]
fn a_lost_index_makes_a_file_unknown_and_not_absent() {
    let fixture = Fixture::new();
    fixture.write("source/photo", "photo");
    let repository = fixture.repository();
    archive(&fixture, &repository);
    for shard in fixture.files_in("vault/chunk-index") {
        fs::remove_file(shard).unwrap();
    }
    let monitor = Monitor::default();
    let mut answers = Vec::new();
    let mut collect = |row: list::Row| {
        answers.push(row.in_repository);
        ControlFlow::Continue(())
    };
    list::run(&repository, &list_everything(), &monitor, &mut collect).unwrap();
    assert_eq!(answers, [None]);
    assert_eq!(monitor.problems().count, 1);
}

#[test]
fn a_file_that_became_a_folder_is_removed_and_added() {
    let fixture = Fixture::new();
    fixture.write("source/photos", "a file");
    let repository = fixture.repository();
    archive(&fixture, &repository);
    fs::remove_file(fixture.path("source/photos")).unwrap();
    fixture.write("source/photos/beach", "beach");
    archive(&fixture, &repository);

    let mut changes = Vec::new();
    let mut collect = |row: diff::Row| {
        if row.path.0 == b"photos" {
            changes.push((row.change, row.kind));
        }
        ControlFlow::Continue(())
    };
    let options = diff::Options { job: None, from: None, to: diff::Newer::Snapshot("latest".into()) };
    diff::run(&repository, &options, &Monitor::default(), &mut collect).unwrap();
    assert_eq!(changes, [(Change::Removed, Kind::File), (Change::Added, Kind::Folder)]);
}

#[test]
fn a_version_that_comes_back_is_found_once() {
    let fixture = Fixture::new();
    let repository = fixture.repository();
    for version in ["first", "the second", "first"] {
        fixture.write("source/notes.txt", version);
        archive(&fixture, &repository);
    }
    let mut sizes = Vec::new();
    let mut collect = |row: find::Row| {
        sizes.push(row.size);
        ControlFlow::Continue(())
    };
    let pattern = Pattern::new("*.txt", false).unwrap();
    find::run(&repository, None, &pattern, &Monitor::default(), &mut collect).unwrap();
    assert_eq!(sizes, [Some(5), Some(10)]);
}

#[test]
fn a_pattern_matches_an_accent_in_either_form_and_case() {
    let decomposed = TreePath::new("trips/CAFE\u{301}.jpg".as_bytes());
    assert!(Pattern::new("caf\u{e9}.*", true).unwrap().matches(decomposed));
    assert!(!Pattern::new("caf\u{e9}.*", false).unwrap().matches(decomposed));
    assert!(!Pattern::new("/*.jpg", false).unwrap().matches(decomposed));
}
