//! Finds the chunks that are gone or damaged before an archive relies on them, so that it stores their content again.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use jiff::Timestamp;

use super::{Chunk, ChunkWriter, Deduplicate, catalog};
use crate::format::ChunkHash;
use crate::format::shard::IndexEntry;
use crate::parallel::join;
use crate::repository::{Index, Reader, Result, Writer};

/// One page of a listing.
const MANY_THIN_CHUNKS: usize = 5000;
const WEEK_HOURS: i64 = 7 * 24;
/// Names in the cache, for the time of the last listing that found every chunk.
const LAST_LISTING: &str = "last-listing";
const LAST_LONG_LISTING: &str = "last-long-listing";

/// How often a job lists the chunks. Where thin chunks make the listing long, it is weekly in any case.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ListingInterval {
    EveryRun,
    Weekly,
}

/// The chunks that hold data and have the length that they were committed with, where that is recorded.
pub(crate) struct ChunkListing {
    whole_chunks: HashMap<ChunkHash, Chunk>,
    is_long: bool,
    interval: ListingInterval,
}

impl ChunkListing {
    /// `None` if no listing is due.
    pub(crate) fn take_if_due(reader: &Reader, interval: ListingInterval) -> Result<Option<Self>> {
        if is_within_a_week(reader, LAST_LONG_LISTING) {
            return Ok(None);
        }
        if interval == ListingInterval::Weekly && is_within_a_week(reader, LAST_LISTING) {
            return Ok(None);
        }
        let mut whole_chunks = HashMap::new();
        let mut thin_chunks = 0;
        for chunk in catalog::list(reader)? {
            let chunk = chunk?;
            if !chunk.holds_data() {
                thin_chunks += 1;
            } else if !chunk.has_wrong_length() {
                whole_chunks.insert(chunk.hash, chunk);
            }
        }
        Ok(Some(Self { whole_chunks, is_long: thin_chunks > MANY_THIN_CHUNKS, interval }))
    }

    fn confirms(&self, entry: &IndexEntry) -> bool {
        let Some(chunk) = self.whole_chunks.get(&entry.chunk) else { return false };
        chunk.committed_size().is_some() || chunk.size == entry.stored_size
    }

    fn note_all_found(&self, reader: &Reader) {
        let now = reader.monitor.clock.now().to_string();
        if self.is_long {
            reader.cache.put(LAST_LONG_LISTING, &now, b"");
        } else if self.interval == ListingInterval::Weekly {
            reader.cache.put(LAST_LISTING, &now, b"");
        }
    }
}

fn is_within_a_week(reader: &Reader, cache_key: &str) -> bool {
    let Some(entry) = reader.cache.get_any_version(cache_key) else { return false };
    let Ok(listed) = entry.version.parse::<Timestamp>() else { return false };
    let hours = reader.monitor.clock.now().duration_since(listed).as_hours();
    (0..WEEK_HOURS).contains(&hours)
}

/// The chunks that the index leads to, and that the listing lacks or that were found damaged on this machine.
pub(crate) fn bad_chunks(reader: &Reader, index: &Index, listing: Option<&ChunkListing>) -> Result<HashSet<ChunkHash>> {
    let suspects = reader.state.suspect_chunks()?;
    let mut bad = HashSet::new();
    if listing.is_none() && suspects.is_empty() {
        return Ok(bad);
    }
    index.for_each_readable(|_slot, entry| {
        let is_unlisted = listing.is_some_and(|listing| !listing.confirms(&entry));
        if is_unlisted || suspects.contains(&entry.chunk) {
            bad.insert(entry.chunk);
        }
        Ok(())
    })?;
    // While anything is amiss, every run looks again.
    if let Some(listing) = listing
        && bad.is_empty()
    {
        listing.note_all_found(reader);
    }
    Ok(bad)
}

/// A chunk writer that knows which chunks are gone or damaged, so that it stores their contents again.
pub(crate) struct CheckedWriter {
    pub chunks: Arc<ChunkWriter>,
    pub bad_chunks: u64,
}

pub(crate) fn open_writer(
    writer: &Arc<Writer>,
    interval: ListingInterval,
    deduplicate: Deduplicate,
) -> Result<CheckedWriter> {
    let open = || -> Result<_> {
        let index = Index::open(writer)?;
        index.require_all()?;
        ChunkWriter::new(writer, index, deduplicate)
    };
    let (listing, chunks) = join(|| ChunkListing::take_if_due(writer, interval), open);
    let chunks = chunks?;
    let bad = bad_chunks(writer, &chunks.index, listing?.as_ref())?;
    for chunk in &bad {
        chunks.damage_flags.add_for_this_run(*chunk);
    }
    Ok(CheckedWriter { chunks, bad_chunks: bad.len() as u64 })
}

/// A large chunk that was stored again has the name of the damaged one, and is no longer a suspect.
pub(crate) fn forget_replaced_suspects(chunks: &ChunkWriter) -> Result<()> {
    let state = &chunks.writer.state;
    let mut suspects = state.suspect_chunks()?;
    let count_before = suspects.len();
    suspects.retain(|chunk| chunks.damage_flags.contains_chunk(*chunk));
    if suspects.len() < count_before {
        state.set_suspect_chunks(&suspects)?;
    }
    Ok(())
}
