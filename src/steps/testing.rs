//! Archives a fixture's `source` folder, for the tests of every step.

use std::time::Duration;

use super::archive::{self, OnDisk};
use crate::monitor::Monitor;
use crate::repository::Repository;
use crate::repository::testing::Fixture;
use crate::source::{Excludes, Rules, Sources};

pub(crate) const JOB: &str = "photos";

pub(crate) fn archive_options(fixture: &Fixture) -> archive::Options {
    archive::Options {
        job: JOB.to_owned(),
        host: "host".to_owned(),
        sources: Sources::single(fixture.path("source")),
        excludes: no_excludes(),
        own_folders: Vec::new(),
        own_files: Vec::new(),
        secret_variables: Vec::new(),
        fast_hash: false,
        rehash_after: Duration::from_hours(24),
        on_disk: OnDisk::Files,
        max_shrink: 0.5,
        watched_changes: None,
        allow_shrink: false,
        allow_moved_source: false,
        allow_new_repository: false,
        dry_run: false,
    }
}

pub(crate) fn archive(fixture: &Fixture, repository: &Repository) -> archive::Report {
    archive::run(repository, &archive_options(fixture), &Monitor::default()).unwrap()
}

fn no_excludes() -> Excludes {
    let rules = Rules {
        patterns: &[],
        folders: &[],
        spares_top_names: false,
        home: None,
        default_list: false,
        one_file_system: false,
    };
    Excludes::new(&rules).unwrap()
}
