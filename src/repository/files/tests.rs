//! The content reader, over contents that are stored directly.

use std::fs;
use std::ops::Range;
use std::sync::Arc;

use super::{ContentReader, StoredFile};
use crate::format::filetree::{FileLine, Form};
use crate::monitor::{Counter, Monitor};
use crate::platform::FileTime;
use crate::repository::testing::Fixture;
use crate::repository::{CacheMode, Error, Options, Reader, Repository, Result};
use crate::steps::testing::archive;

const MIB: usize = 1 << 20;

fn noise(seed: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

/// Each content gets an archive run, and so a chunk, of its own.
fn store(fixture: &Fixture, repository: &Repository, contents: &[Vec<u8>]) -> Arc<Reader> {
    for content in contents {
        fixture.write(&format!("source/{}", content.len()), content);
        archive(fixture, repository);
    }
    repository.read(CacheMode::Cached, &Monitor::default()).unwrap()
}

fn file_of(reader: &Reader, bytes: &[u8]) -> StoredFile {
    let time = FileTime::default();
    let line = FileLine { content: reader.hasher().hash(bytes), form: Form::Whole, created: time, modified: time };
    StoredFile::new(line, bytes.len() as u64)
}

fn read(contents: &ContentReader, file: &StoredFile, range: Range<usize>) -> Result<Vec<u8>> {
    contents.read_to_vec(file, range.start as u64..range.end as u64)
}

fn without_tars(fixture: &Fixture) -> Repository {
    let mut options: Options = fixture.options();
    options.policy.bundle_below = Some(1);
    Repository::new(options).unwrap()
}

#[test]
fn any_range_of_an_encrypted_file_comes_from_one_download() {
    let fixture = Fixture::new();
    let parts = [noise(1, 140_000)];
    let reader = store(&fixture, &fixture.encrypted_repository("secret"), &parts);
    let contents = ContentReader::new(&reader).unwrap();
    let whole = &parts[0];
    let file = file_of(&reader, whole);
    for range in [100_000..140_000, 0..140_000, 65_535..65_537, 65_536..131_072, 70_000..70_000] {
        assert!(read(&contents, &file, range.clone()).unwrap() == whole[range]);
    }
    assert!(read(&contents, &file, 139_999..usize::MAX).unwrap() == whole[139_999..]);
    assert!(read(&contents, &file, 300_000..400_000).unwrap().is_empty());
    assert_eq!(reader.monitor.get(Counter::ChunksRead), 1);
}

#[test]
fn a_full_cache_drops_the_chunk_that_was_used_longest_ago() {
    let fixture = Fixture::new();
    let parts = [noise(1, 40_000), noise(2, 40_001), noise(3, 40_002)];
    let reader = store(&fixture, &without_tars(&fixture), &parts);
    let contents = ContentReader::with_capacity(&reader, 100_000).unwrap();
    let mut downloads = Vec::new();
    for number in [0, 1, 0, 2, 0, 1] {
        read(&contents, &file_of(&reader, &parts[number]), 0..1).unwrap();
        downloads.push(reader.monitor.get(Counter::ChunksRead));
    }
    assert_eq!(downloads, [1, 2, 2, 3, 3, 4]);
}

#[test]
fn a_content_that_outgrows_the_cache_is_read_in_any_order() {
    let fixture = Fixture::new();
    let parts = [noise(1, 9 * MIB + 7)];
    let reader = store(&fixture, &without_tars(&fixture), &parts);
    let contents = ContentReader::with_capacity(&reader, MIB as u64).unwrap();
    let file = file_of(&reader, &parts[0]);
    assert!(read(&contents, &file, 0..usize::MAX).unwrap() == parts[0]);
    assert_eq!(reader.monitor.get(Counter::ChunksRead), 2);
    assert!(read(&contents, &file, 2 * MIB - 1..2 * MIB + 1).unwrap() == parts[0][2 * MIB - 1..2 * MIB + 1]);
}

#[test]
fn two_readers_of_a_content_that_outgrows_the_cache_each_keep_their_download() {
    let fixture = Fixture::new();
    let parts = [noise(1, 14 * MIB)];
    let reader = store(&fixture, &without_tars(&fixture), &parts);
    let contents = ContentReader::with_capacity(&reader, MIB as u64).unwrap();
    let file = file_of(&reader, &parts[0]);
    for start in [8, 0, 10, 2, 12, 4].map(|mebibytes| mebibytes * MIB) {
        assert!(read(&contents, &file, start..start + 10).unwrap() == parts[0][start..start + 10]);
    }
    assert_eq!(reader.monitor.get(Counter::ChunksRead), 3);
}

#[test]
fn no_byte_of_a_swapped_chunk_is_given_out() {
    for capacity in [1000, 1_000_000] {
        let fixture = Fixture::new();
        let parts = [noise(1, 5000), noise(2, 5001)];
        let reader = store(&fixture, &without_tars(&fixture), &parts);
        let chunks = fixture.files_in("vault/chunks");
        let chunks: Vec<_> = chunks.iter().filter(|path| path.metadata().unwrap().len() > 5000).collect();
        let first = fs::read(chunks[0]).unwrap();
        fs::copy(chunks[1], chunks[0]).unwrap();
        fs::write(chunks[1], first).unwrap();

        let contents = ContentReader::with_capacity(&reader, capacity).unwrap();
        let outcome = contents.read(&file_of(&reader, &parts[0]), 0..1, |_| -> Result<()> { panic!("bytes came") });
        assert!(matches!(outcome, Err(Error::Damage(_))));
    }
}

#[test]
fn content_that_was_stored_after_the_reader_opened_is_found() {
    let fixture = Fixture::new();
    let repository = fixture.repository();
    let reader = store(&fixture, &repository, &[noise(1, 10)]);
    let contents = ContentReader::new(&reader).unwrap();
    let later = [noise(2, 20)];
    store(&fixture, &repository, &later);
    assert_eq!(read(&contents, &file_of(&reader, &later[0]), 0..20).unwrap(), later[0]);
}
