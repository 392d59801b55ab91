//! `--read-data`: decodes and hashes online chunks.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ops::ControlFlow;

use parking_lot::Mutex;

use super::chunks::{ChunkCheck, IndexedChunk};
use crate::bits::BitSet;
use crate::cost::Volume;
use crate::format::ChunkHash;
use crate::monitor::Counter;
use crate::parallel::in_flight;
use crate::platform;
use crate::repository::chunks::{self, ChunkSource};
use crate::repository::index::Lookup;
use crate::repository::{BlobId, Damage, Error, Index, Reader, Result};

/// Which chunks a pass reads.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum ChunksToRead {
    Nothing,
    /// Those that were found damaged before.
    Suspects,
    /// This share of the online chunks, from 0 to 1, and the suspects.
    Share(f64),
}

/// What reading chunks has shown, in this check or an earlier one.
#[derive(Default)]
pub(super) struct DataCheck {
    pub read: Volume,
    /// The index entries whose content was read and had the right hash.
    pub verified_slots: BitSet,
    pub damage: BTreeMap<ChunkHash, Damage>,
}

/// Reads the chunks that `to_read` names.
///
/// What is found damaged is noted in the state folder for `repair --drop-lost`, and stays a finding until then.
pub(super) fn check(reader: &Reader, index: &Index, chunks: &ChunkCheck, to_read: ChunksToRead) -> Result<DataCheck> {
    let suspects = reader.state.suspect_chunks()?;
    let mut check = DataCheck::default();
    for &suspect in &suspects {
        if chunks.indexed.contains_key(&suspect) {
            check.damage.insert(suspect, Damage::corrupt(BlobId::Chunk(suspect), "an earlier check found it so"));
        }
    }
    if to_read == ChunksToRead::Nothing {
        return Ok(check);
    }

    let online = online_chunks_in_turn(chunks, reader.state.last_chunk_read()?);
    let due_count = match to_read {
        ChunksToRead::Share(share) => count_due(&online, share),
        ChunksToRead::Nothing | ChunksToRead::Suspects => 0,
    };
    let (due, not_due) = online.split_at(due_count);
    let mut chosen = due.to_vec();
    chosen.extend(not_due.iter().filter(|indexed| suspects.contains(&indexed.chunk.hash)));
    read_chunks(reader, index, chosen, &mut check)?;

    let damaged: BTreeSet<ChunkHash> = check.damage.keys().copied().collect();
    if damaged != suspects {
        reader.state.set_suspect_chunks(&damaged)?;
    }
    if let Some(last) = due.last()
        && !not_due.is_empty()
    {
        reader.state.set_last_chunk_read(last.chunk.hash)?;
    }
    Ok(check)
}

/// In the order of their names, from after the last one that the previous check read, and round to it again.
fn online_chunks_in_turn(chunks: &ChunkCheck, last_read: Option<ChunkHash>) -> Vec<&IndexedChunk> {
    let mut online: Vec<_> = chunks.indexed.values().filter(|indexed| indexed.chunk.tier.is_online()).collect();
    if let Some(last_read) = last_read {
        let start = online.partition_point(|indexed| indexed.chunk.hash <= last_read);
        online.rotate_left(start);
    }
    online
}

/// How many of the first chunks it takes to reach `share` of all their bytes.
fn count_due(chunks: &[&IndexedChunk], share: f64) -> usize {
    if share >= 1.0 {
        return chunks.len();
    }
    let total_bytes: f64 = chunks.iter().map(|indexed| indexed.chunk.size as f64).sum();
    let mut bytes_left = total_bytes * share;
    let mut count = 0;
    while count < chunks.len() && bytes_left > 0.0 {
        bytes_left -= chunks[count].chunk.size as f64;
        count += 1;
    }
    count
}

fn read_chunks(reader: &Reader, index: &Index, mut chosen: Vec<&IndexedChunk>, check: &mut DataCheck) -> Result<()> {
    // The biggest go first, so that no thread is left with one at the end.
    chosen.sort_by_key(|indexed| Reverse(indexed.chunk.size));
    reader.monitor.set(Counter::BytesTotal, chosen.iter().map(|indexed| indexed.chunk.size).sum());
    tracing::debug!(chunks = chosen.len(), "reading chunks");

    let threads = if reader.profile.remote { reader.profile.large_requests } else { platform::cores() };
    let check = Mutex::new(check);
    in_flight(threads, chosen, |indexed| {
        let hash = indexed.chunk.hash;
        let mut verified_slots = HashSet::new();
        let outcome = verify(reader, index, indexed, &mut verified_slots);

        let mut check = check.lock();
        for slot in verified_slots {
            check.verified_slots.insert(slot);
        }
        match outcome {
            Ok(()) => check.damage.remove(&hash),
            // It has been archived since the listing.
            Err(Error::Offline(_)) => return Ok(()),
            Err(Error::Damage(damage)) => check.damage.insert(hash, damage),
            // The store works, but cannot give this chunk.
            Err(error @ Error::Store(_)) if !error.is_fatal() => {
                check.damage.insert(hash, Damage::corrupt(BlobId::Chunk(hash), error))
            }
            // Any other failure, such as one on this machine, says nothing about the chunk.
            Err(error) => return Err(error),
        };
        check.read.add(indexed.chunk.size);
        reader.monitor.add(Counter::BytesDone, indexed.chunk.size);
        Ok(())
    })
}

/// Fails unless the chunk has every content that the index places in it. Those that it has are noted either way.
fn verify(reader: &Reader, index: &Index, indexed: &IndexedChunk, verified_slots: &mut HashSet<u32>) -> Result<()> {
    let hash = indexed.chunk.hash;
    let source = ChunkSource { hash, is_large: indexed.is_large, from_copy: false };
    chunks::read(reader, source, |content| {
        match index.look_up(content.hash)? {
            Lookup::Found { slot, entry } if entry.chunk == hash => {
                let limit = content.size.unwrap_or(entry.size_bound());
                if content.read_verified(limit, |_piece| {})? {
                    verified_slots.insert(slot);
                }
            }
            Lookup::Found { .. } | Lookup::Absent => {}
            // A damaged shard is a finding of its own, and its entries are not counted in `indexed.entries` either.
            Lookup::Unknown(_) => {}
        }
        Ok(ControlFlow::Continue(()))
    })?;

    let bad_contents = indexed.entries.saturating_sub(verified_slots.len() as u64);
    if bad_contents == 0 {
        return Ok(());
    }
    let cause = if indexed.is_large {
        "its content has the wrong hash".to_owned()
    } else {
        format!("{bad_contents} of its members are missing or have the wrong hash")
    };
    Err(Damage::corrupt(source.blob(), cause).into())
}
