//! Which blobs are known to be gone or damaged, so that an archive stores their content again.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use bytes::Bytes;
use jiff::Timestamp;
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};

use super::catalog::Chunk;
use super::{Index, Repository, survive};
use crate::format::shard::IndexEntry;
use crate::format::{ChunkHash, ContentHash, Malformed, layout};
use crate::store::{Condition, WriteOptions};

/// A job's list of losses names at most this many files.
pub const MOST_LOSSES: usize = 100_000;
const LOSSES_LIMIT: u64 = 64 << 20;
/// One page of a listing.
const MANY_THIN_CHUNKS: usize = 5000;
const WEEK_HOURS: i64 = 7 * 24;
/// Names in the cache, for the time of the last listing that found every chunk.
const LISTING: &str = "last-listing";
const LONG_LISTING: &str = "last-long-listing";

/// The blobs that are known to be damaged. Each stays in place, for what can still be got out of it, until a good
/// one replaces it or nothing needs it.
pub struct Tombstones(RwLock<HashSet<String>>);

impl Tombstones {
    pub fn load(repository: &Repository) -> Result<Self> {
        let names =
            repository.store.list(layout::DAMAGED).map(|blob| Ok(blob?.name[layout::DAMAGED.len()..].to_owned()));
        Ok(Self(RwLock::new(names.collect::<Result<_>>()?)))
    }

    pub fn has(&self, blob: &str) -> bool {
        self.0.read().contains(blob)
    }

    pub fn has_chunk(&self, chunk: ChunkHash) -> bool {
        let names = self.0.read();
        !names.is_empty() && names.contains(&layout::chunk(chunk))
    }

    pub fn names(&self) -> Vec<String> {
        self.0.read().iter().cloned().collect()
    }

    pub fn add(&self, repository: &Repository, blob: &str) -> Result<()> {
        let options = WriteOptions { condition: Condition::Always, ..WriteOptions::default() };
        repository.store.put(&format!("{}{blob}", layout::DAMAGED), Bytes::new(), &options)?;
        self.0.write().insert(blob.to_owned());
        Ok(())
    }

    /// For this run alone. The next one finds out again, and so notices a chunk that has been put back.
    pub fn note_chunk(&self, chunk: ChunkHash) {
        self.0.write().insert(layout::chunk(chunk));
    }

    /// Call once the blob has been replaced or deleted, durably.
    pub fn clear(&self, repository: &Repository, blob: &str) -> Result<()> {
        if self.has(blob) {
            repository.delete_all([format!("{}{blob}", layout::DAMAGED)])?;
            self.0.write().remove(blob);
        }
        Ok(())
    }
}

/// When a run may go without listing the chunks.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ListChunks {
    /// Unless thin chunks make the listing long, and there was one this week.
    EveryRun,
    Weekly,
}

/// The chunks that hold data and have the length that they were committed with, where that is recorded.
pub struct ChunkListing {
    chunks: HashMap<ChunkHash, Chunk>,
    is_long: bool,
    when: ListChunks,
}

impl Repository {
    /// `None` if no listing is due.
    pub fn list_chunks_if_due(&self, when: ListChunks) -> Result<Option<ChunkListing>> {
        if self.was_listed_this_week(LONG_LISTING) || when == ListChunks::Weekly && self.was_listed_this_week(LISTING) {
            return Ok(None);
        }
        let mut chunks = HashMap::new();
        let mut thin_chunks = 0;
        for chunk in self.list_chunks()? {
            let chunk = chunk?;
            if !chunk.holds_data() {
                thin_chunks += 1;
            } else if !chunk.is_cut_or_grown() {
                chunks.insert(chunk.hash, chunk);
            }
        }
        Ok(Some(ChunkListing { chunks, is_long: thin_chunks > MANY_THIN_CHUNKS, when }))
    }

    fn was_listed_this_week(&self, note: &str) -> bool {
        let listed = self.cache.get_any(note).and_then(|(time, _)| time.parse::<Timestamp>().ok());
        listed
            .is_some_and(|listed| (0..WEEK_HOURS).contains(&self.monitor.clock.now().duration_since(listed).as_hours()))
    }

    /// The chunks that the index leads to, and that the listing lacks or that were found damaged on this machine.
    pub fn bad_chunks(&self, index: &Index, listing: Option<&ChunkListing>) -> Result<HashSet<ChunkHash>> {
        let suspects = self.state.suspects();
        let mut bad = HashSet::new();
        if listing.is_none() && suspects.is_empty() {
            return Ok(bad);
        }
        index.for_each(|_, entry| {
            if suspects.contains(&entry.chunk) || listing.is_some_and(|listing| !listing.confirms(&entry)) {
                bad.insert(entry.chunk);
            }
            Ok(())
        })?;
        // While anything is amiss, every run looks again.
        if let Some(listing) = listing.filter(|_| bad.is_empty()) {
            let now = self.monitor.clock.now().to_string();
            if listing.is_long {
                self.cache.put(LONG_LISTING, &now, b"");
            } else if listing.when == ListChunks::Weekly {
                self.cache.put(LISTING, &now, b"");
            }
        }
        Ok(bad)
    }
}

impl ChunkListing {
    fn confirms(&self, entry: &IndexEntry) -> bool {
        let chunk = self.chunks.get(&entry.chunk);
        chunk.is_some_and(|chunk| chunk.committed_size().is_some() || chunk.size == entry.stored_size)
    }
}

/// A file, folder or stretch of attributes that some snapshots cannot restore.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Loss {
    /// Escaped for display.
    pub path: String,
    pub missing: Missing,
    /// The first few of the snapshots that need it.
    pub snapshots: Vec<String>,
    pub snapshot_count: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Missing {
    Content(ContentHash),
    /// A filetree or an attribute segment.
    Blob(String),
}

impl Loss {
    pub fn affected_snapshots(&self) -> String {
        let more = self.snapshot_count - (self.snapshots.len() as u64).min(self.snapshot_count);
        let plural = if self.snapshot_count == 1 { "" } else { "s" };
        let rest = if more == 0 { String::new() } else { format!(" and {more} more") };
        format!("snapshot{plural} {}{rest}", self.snapshots.join(", "))
    }
}

impl Repository {
    fn losses_name(&self, job: &str) -> String {
        format!("{}{}", layout::LOST, self.hasher().hash::<ContentHash>(format!("job {job}").as_bytes()))
    }

    pub fn write_losses(&self, job: &str, losses: &[Loss]) -> Result<()> {
        let options = self.write_options(Condition::Always);
        self.write_blob(&self.losses_name(job), serde_json::to_vec(losses)?, &options).map(drop)
    }

    /// A list that cannot be read is an empty one: `check` can always tell what is lost.
    pub fn read_losses(&self, job: &str) -> Result<Option<Vec<Loss>>> {
        let parse = |text: Vec<u8>| serde_json::from_slice(&text).map_err(Malformed::new);
        Ok(match survive(self.read_blob(&self.losses_name(job), LOSSES_LIMIT, parse))? {
            Ok((losses, _)) => Some(losses),
            Err(damage) => damage.cause.map(|_| Vec::new()),
        })
    }

    pub fn delete_losses(&self, job: &str) -> Result<()> {
        self.delete_all([self.losses_name(job)])
    }
}
