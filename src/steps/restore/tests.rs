//! The restore step, called directly.

use std::fs;
use std::path::PathBuf;

use super::{ConsentAnswer, Options, Report, Target, run};
use crate::cost::Priority;
use crate::monitor::Monitor;
use crate::platform::FileId;
use crate::repository::testing::Fixture;
use crate::repository::{Error, Repository, Result};
use crate::steps::testing::archive;

fn options(fixture: &Fixture) -> Options {
    Options {
        job: None,
        snapshot: "latest".into(),
        paths: Vec::new(),
        excludes: Vec::new(),
        target: Target::Folder(fixture.path("target")),
        overwrite: false,
        overwrite_agreed_at: None,
        write_pointers: false,
        dry_run: false,
        priority: Priority::Standard,
        wait: false,
    }
}

fn restore(repository: &Repository, options: &Options) -> Result<Report> {
    run(repository, options, &|_quote| ConsentAnswer::Accepted, &Monitor::default())
}

fn archived(fixture: &Fixture) -> Repository {
    let repository = fixture.repository();
    archive(fixture, &repository);
    repository
}

fn text_of(fixture: &Fixture, path: &str) -> String {
    fs::read_to_string(fixture.path(path)).unwrap()
}

#[test]
fn a_content_with_two_full_pages_of_paths_reaches_every_one() {
    let fixture = Fixture::new();
    for number in 0..512 {
        fixture.write(&format!("source/{number}"), "the same");
    }
    let report = restore(&archived(&fixture), &options(&fixture)).unwrap();
    assert_eq!(report.restored.count, 512);
    assert_eq!(fixture.files_in("target").len(), 512);
    assert_eq!(text_of(&fixture, "target/511"), "the same");
}

#[test]
fn a_content_too_big_for_memory_is_copied_to_its_other_paths() {
    let fixture = Fixture::new();
    let content: Vec<u8> = (0..(2 << 20) + 1).map(|position| (position % 251) as u8).collect();
    fixture.write("source/first", &content);
    fixture.write("source/second", &content);
    restore(&archived(&fixture), &options(&fixture)).unwrap();
    for path in ["target/first", "target/second"] {
        assert!(fs::read(fixture.path(path)).unwrap() == content, "{path}");
    }
}

#[test]
fn a_dry_run_predicts_an_overwrite_and_changes_nothing() {
    let fixture = Fixture::new();
    fixture.write("source/changed", "archived");
    fixture.write("source/folder/absent", "absent");
    fixture.write("source/same", "same");
    fixture.write("target/changed", "edited");
    fixture.write("target/same", "same");
    let repository = archived(&fixture);
    let real = Options { overwrite: true, ..options(&fixture) };

    let predicted = restore(&repository, &Options { dry_run: true, ..real.clone() }).unwrap();
    assert_eq!(text_of(&fixture, "target/changed"), "edited");
    assert!(!fixture.path("target/folder").exists());

    let done = restore(&repository, &real).unwrap();
    assert_eq!(predicted.planned.count, 2);
    assert_eq!(predicted.planned.bytes, done.restored.bytes);
    assert_eq!(predicted.identical, 1);
    assert_eq!(done.identical, 1);
    assert_eq!(text_of(&fixture, "target/changed"), "archived");
}

#[test]
fn a_file_in_the_place_of_a_folder_costs_only_what_lies_under_it() {
    let fixture = Fixture::new();
    fixture.write("source/photos/2019/beach", "beach");
    fixture.write("source/photos-old/lake", "lake");
    fixture.write("target/photos", "in the way");
    let report = restore(&archived(&fixture), &options(&fixture)).unwrap();
    assert_eq!(report.kept, 1);
    assert_eq!(report.left_out, 2);
    assert_eq!(text_of(&fixture, "target/photos"), "in the way");
    assert_eq!(text_of(&fixture, "target/photos-old/lake"), "lake");
}

#[test]
fn hard_links_that_are_restored_one_at_a_time_share_their_file() {
    let fixture = Fixture::new();
    fixture.write("source/first", "linked");
    fs::hard_link(fixture.path("source/first"), fixture.path("source/second")).unwrap();
    let repository = archived(&fixture);
    for name in ["second", "first"] {
        restore(&repository, &Options { paths: vec![PathBuf::from(name)], ..options(&fixture) }).unwrap();
    }
    let id_of = |path| FileId::from_metadata(&fs::metadata(fixture.path(path)).unwrap());
    assert_eq!(id_of("target/first"), id_of("target/second"));
}

#[test]
fn a_missing_chunk_fails_each_of_its_files_and_their_hard_links() {
    let fixture = Fixture::new();
    fixture.write("source/first", "linked");
    fs::hard_link(fixture.path("source/first"), fixture.path("source/second")).unwrap();
    let repository = archived(&fixture);
    for chunk in fixture.files_in("vault/chunks") {
        fs::remove_file(chunk).unwrap();
    }
    let report = restore(&repository, &options(&fixture)).unwrap();
    assert_eq!(report.failed, 2);
    assert!(fixture.files_in("target").is_empty());
}

#[test]
fn a_path_that_is_not_in_the_snapshot_is_refused_before_the_target_is_made() {
    let fixture = Fixture::new();
    fixture.write("source/photo", "photo");
    let repository = archived(&fixture);
    for path in ["phot", "photo/inside", "../source/photo"] {
        let paths = vec![PathBuf::from("photo"), PathBuf::from(path)];
        let outcome = restore(&repository, &Options { paths, ..options(&fixture) });
        assert!(matches!(outcome, Err(Error::Refused(_))), "{path}");
    }
    assert!(!fixture.path("target").exists());
}

#[test]
fn a_target_that_another_restore_holds_is_refused() {
    let fixture = Fixture::new();
    fixture.write("source/photo", "photo");
    let repository = archived(&fixture);
    let _held = Target::Folder(fixture.path("target")).create_and_lock().unwrap();
    assert!(matches!(restore(&repository, &options(&fixture)), Err(Error::Refused(_))));
    assert!(fixture.files_in("target").is_empty());
}
