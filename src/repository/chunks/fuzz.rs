//! Fuzzes the reading of tars, with the fuzzer of the test suite.

#[path = "../../../tests/suite/fuzz/engine.rs"]
mod engine;
#[path = "../../../tests/suite/fuzz/mutate.rs"]
mod mutate;
#[path = "../../../tests/suite/support/scale.rs"]
mod scale;

use std::ops::ControlFlow;

use super::{ChunkSource, read};
use crate::format::bundle::Member;
use crate::format::{ChunkHash, ContentHash, Hasher};
use crate::monitor::Monitor;
use crate::repository::testing::Fixture;
use crate::repository::{CacheMode, Error};
use scale::number_from;

fn valid_tar(hasher: &Hasher) -> Vec<u8> {
    let mut tar = Vec::new();
    for (seed, length) in [(1, 100), (0, 0), (2, 512)] {
        let mut content = vec![0; length];
        fastrand::Rng::with_seed(seed).fill(&mut content);
        let member = Member { content: hasher.hash(&content), size: length as u64 };
        tar.extend([&member.header()[..], &content, &member.padding()].concat());
    }
    tar
}

/// Gives each header a right checksum, so that its other fields are read.
fn with_checksums(tar: &[u8]) -> Vec<u8> {
    let mut tar = tar.to_vec();
    let (records, _) = tar.as_chunks_mut::<512>();
    for record in records.iter_mut().filter(|record| record[257..262] == *b"ustar") {
        let mut header = tar::Header::from_byte_slice(record).clone();
        header.set_cksum();
        *record = *header.as_bytes();
    }
    tar
}

#[test]
fn tars() {
    let fixture = Fixture::new();
    let repository = fixture.repository();
    let lock = repository.probe(&Monitor::default()).unwrap().lock_or_create(CacheMode::Uncached).unwrap();
    let hasher = lock.hasher();
    let source = ChunkSource::tar(ChunkHash([0; 32]));
    engine::fuzz("tar", vec![valid_tar(hasher)], |tar| {
        let body = zstd::bulk::compress(&with_checksums(tar), -5).unwrap();
        fixture.write(&format!("vault/{}", source.blob()), body);
        let outcome = read(&lock, source, |content| {
            let hash = content.hash;
            let mut bytes = Vec::new();
            let is_right = content.read_verified(1 << 20, |piece| bytes.extend_from_slice(piece))?;
            assert_eq!(is_right, hasher.hash::<ContentHash>(&bytes) == hash);
            Ok(ControlFlow::Continue(()))
        });
        assert!(matches!(outcome, Ok(()) | Err(Error::Damage(_))), "a bad tar is damage, and no other error");
        outcome.is_ok()
    });
}
