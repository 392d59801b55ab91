//! The check step, called directly.

use std::fs;

use super::{Options, run};
use crate::monitor::Monitor;
use crate::repository::testing::Fixture;
use crate::steps::testing::archive;

#[test]
fn partial_checks_take_turns_and_a_damaged_chunk_stays_a_finding() {
    let fixture = Fixture::new();
    let repository = fixture.repository();
    for name in ["a", "b", "c"] {
        fixture.write(&format!("source/{name}"), name);
        archive(&fixture, &repository);
    }
    let last_chunk = fixture.files_in("vault/chunks").pop().unwrap();
    let length = fs::read(&last_chunk).unwrap().len();
    fs::remove_file(&last_chunk).unwrap();
    fs::write(&last_chunk, vec![0; length]).unwrap();
    let check = |read_data| run(&repository, &Options { read_data }, &Monitor::default()).unwrap();

    // However small the share is, each check reads one chunk.
    assert!(check(Some(0.001)).findings.is_empty());
    assert!(check(Some(0.001)).findings.is_empty());
    assert_eq!(check(Some(0.001)).findings.len(), 1);
    assert_eq!(check(None).findings[0].affected_count, 1);
}
