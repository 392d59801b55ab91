//! Indexes the chunks that a run committed before it was interrupted, so that nothing is uploaded twice.
//!
//! A tar is found by its bundle manifest. A large chunk needs no search: it is found under its content's hash when
//! that content is about to be stored.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

use super::{ChunkWriter, bundles, catalog, replacement};
use crate::format::shard::IndexEntry;
use crate::format::{ChunkHash, layout};
use crate::parallel::in_flight;
use crate::repository::{BlobId, Error, Reader, Result};

const MAX_MANIFESTS_IN_FLIGHT: usize = 8;

#[derive(Default)]
pub(super) struct Recovery {
    is_done: AtomicBool,
    running: Mutex<()>,
}

impl Recovery {
    pub(super) fn is_done(&self) -> bool {
        self.is_done.load(Ordering::Acquire)
    }
}

/// The first caller does the work, and any other waits for it.
pub(super) fn run_once(chunks: &ChunkWriter) -> Result<()> {
    let _running = chunks.recovery.running.lock();
    if chunks.recovery.is_done() {
        return Ok(());
    }
    replacement::finish_interrupted(chunks)?;

    let indexed: HashSet<String> = chunks.writer.cache.names(layout::BUNDLES).into_iter().collect();
    let mut tars: Vec<ChunkHash> = chunks.verified_tars()?.iter().copied().collect();
    tars.retain(|tar| !indexed.contains(&cache_key(*tar)) && !chunks.damage_flags.contains_chunk(*tar));
    tracing::debug!(tars = tars.len(), "comparing bundle manifests with the index");
    let limit = chunks.writer.profile.small_requests.min(MAX_MANIFESTS_IN_FLIGHT);
    in_flight(limit, tars, |tar| chunks.add_tar_to_index(tar, &unindexed_members(chunks, tar)?))?;

    chunks.recovery.is_done.store(true, Ordering::Release);
    Ok(())
}

/// Remembers that the saved index has all of a tar's members, so that no later run reads its manifest.
pub(super) fn note_indexed(reader: &Reader, tar: ChunkHash) {
    reader.cache.put(&cache_key(tar), "", b"");
}

fn cache_key(tar: ChunkHash) -> String {
    BlobId::BundleManifest(tar).to_string()
}

/// Empty unless the tar itself was committed, and is whole.
fn unindexed_members(chunks: &ChunkWriter, tar: ChunkHash) -> Result<Vec<IndexEntry>> {
    let members = match bundles::read(&chunks.writer, tar) {
        Ok(members) => members,
        // Without its manifest a tar's members are stored again, which costs only time.
        Err(Error::Damage(_)) => return Ok(Vec::new()),
        Err(error) => return Err(error),
    };
    let mut unindexed = Vec::new();
    for member in members {
        let placement = chunks.locate_without_recovery(member.content)?;
        if !chunks.is_sufficient(placement)? {
            unindexed.push(member);
        }
    }
    if unindexed.is_empty() {
        return Ok(Vec::new());
    }
    match catalog::head(&chunks.writer, tar)? {
        Some(chunk) if chunk.holds_data() && !chunk.has_wrong_length() => {
            Ok(unindexed.iter().map(|member| chunk.entry(member.content, member.size)).collect())
        }
        _ => Ok(Vec::new()),
    }
}
