//! Has the store confirm that it holds a content, before the last other copy of it is removed.

use std::collections::{HashMap, HashSet};

use crate::format::layout::ChunkKind;
use crate::format::shard::IndexEntry;
use crate::format::{ChunkHash, ContentHash};
use crate::parallel::map_in_flight;
use crate::platform;
use crate::repository::Result;
use crate::repository::chunks::{self, ChunkSource, ChunkWriter, Placement, catalog};

/// What the store has shown of one chunk.
enum ChunkStatus {
    /// It is there, of the right kind and length. Reading it back would be billed, or is not possible.
    Present,
    /// These contents were read back from the disk, and had the right hash.
    ReadBack(HashSet<ContentHash>),
    /// It is gone, or of the wrong kind or length.
    Damaged,
    /// It may be whole, but that cannot be shown.
    Unconfirmed,
}

pub(super) struct Confirmations<'a> {
    chunks: &'a ChunkWriter,
    /// For the chunks of the latest batch. The next batch often starts in the same tar.
    statuses: HashMap<ChunkHash, ChunkStatus>,
}

impl<'a> Confirmations<'a> {
    pub(super) fn new(chunks: &'a ChunkWriter) -> Self {
        Self { chunks, statuses: HashMap::new() }
    }

    /// Returns those of the contents that the store confirms.
    pub(super) fn confirm(&mut self, contents: impl Iterator<Item = ContentHash>) -> Result<HashSet<ContentHash>> {
        let mut entries = Vec::new();
        for content in contents {
            if let Placement::Committed(entry) = self.chunks.locate(content)? {
                entries.push(entry);
            }
        }
        self.update_statuses(&entries)?;

        let mut confirmed = HashSet::new();
        let mut damaged_chunks = HashSet::new();
        for entry in entries {
            let is_confirmed = match &self.statuses[&entry.chunk] {
                ChunkStatus::Present => true,
                ChunkStatus::ReadBack(good) if good.contains(&entry.content) => true,
                ChunkStatus::ReadBack(_) | ChunkStatus::Damaged => {
                    damaged_chunks.insert(entry.chunk);
                    false
                }
                ChunkStatus::Unconfirmed => false,
            };
            if is_confirmed {
                confirmed.insert(entry.content);
            }
        }
        // The next run then stores their contents again.
        if !damaged_chunks.is_empty() {
            self.chunks.writer.state.add_suspect_chunks(damaged_chunks)?;
        }
        Ok(confirmed)
    }

    /// Leaves `statuses` with exactly the chunks of these entries.
    fn update_statuses(&mut self, entries: &[IndexEntry]) -> Result<()> {
        let mut wanted: HashMap<ChunkHash, &IndexEntry> = entries.iter().map(|entry| (entry.chunk, entry)).collect();
        self.statuses.retain(|chunk, _| wanted.contains_key(chunk));
        wanted.retain(|chunk, _| !self.statuses.contains_key(chunk));
        let profile = self.chunks.writer.profile;
        let threads = if profile.remote { profile.small_requests } else { platform::cores() };
        let examine = |entry: &IndexEntry| self.examine(entry).map(|status| (entry.chunk, status));
        let found = map_in_flight(threads, wanted.into_values(), examine)?;
        self.statuses.extend(found);
        Ok(())
    }

    fn examine(&self, entry: &IndexEntry) -> Result<ChunkStatus> {
        let Some(chunk) = catalog::head(&self.chunks.writer, entry.chunk)? else { return Ok(ChunkStatus::Damaged) };
        let is_right_kind = match chunk.kind() {
            Some(ChunkKind::Large { .. }) => entry.is_large(),
            Some(ChunkKind::Tar { .. }) => !entry.is_large(),
            Some(ChunkKind::Thin { .. } | ChunkKind::Unknown) => false,
            // A folder that was copied without its metadata.
            None => true,
        };
        let is_whole = is_right_kind && chunk.holds_data() && chunk.size == entry.stored_size;
        if !is_whole {
            return Ok(ChunkStatus::Damaged);
        }
        if !self.chunks.is_verified(entry)? {
            return Ok(ChunkStatus::Unconfirmed);
        }
        let Some(folder) = self.chunks.writer.folder() else { return Ok(ChunkStatus::Present) };
        match chunks::read_back(&self.chunks.writer, folder, ChunkSource::of(entry))? {
            Some(verified) => Ok(ChunkStatus::ReadBack(verified)),
            None => Ok(ChunkStatus::Unconfirmed),
        }
    }
}
