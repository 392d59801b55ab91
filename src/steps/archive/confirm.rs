//! Has the store confirm that it holds a content, before the last other copy of it is removed.

use std::collections::{HashMap, HashSet};
use std::ops::ControlFlow;
use std::path::Path;

use crate::format::layout::ChunkKind;
use crate::format::shard::IndexEntry;
use crate::format::{ChunkHash, ContentHash};
use crate::parallel::map_in_flight;
use crate::platform;
use crate::repository::chunks::{self, ChunkSource, ChunkWriter, Placement, catalog};
use crate::repository::{Error, Result};
use crate::store::Location;

/// What the store has shown of one chunk.
enum Evidence {
    /// It is there, of the right kind and length. Reading it back would be billed, or is not possible.
    Present,
    /// These contents were read back from the disk, and had the right hash.
    ReadBack(HashSet<ContentHash>),
    Unconfirmed,
}

pub(super) struct Confirmations<'a> {
    chunks: &'a ChunkWriter,
    /// Where the repository is, if it is a folder.
    folder: Option<&'a Path>,
    /// For the chunks of the latest batch. The next batch often starts in the same tar.
    evidence: HashMap<ChunkHash, Evidence>,
}

impl<'a> Confirmations<'a> {
    pub(super) fn new(chunks: &'a ChunkWriter) -> Self {
        let folder = match &chunks.writer.options.store.location {
            Location::Folder(path) => Some(path.as_path()),
            Location::Azure(_) => None,
        };
        Self { chunks, folder, evidence: HashMap::new() }
    }

    /// Returns those of the contents that the store confirms.
    pub(super) fn confirm(&mut self, contents: impl Iterator<Item = ContentHash>) -> Result<HashSet<ContentHash>> {
        let mut entries = Vec::new();
        for content in contents {
            if let Placement::Committed(entry) = self.chunks.locate(content)? {
                entries.push(entry);
            }
        }
        self.gather_evidence(&entries)?;

        let mut confirmed = HashSet::new();
        let mut damaged_chunks = HashSet::new();
        for entry in entries {
            let is_confirmed = match &self.evidence[&entry.chunk] {
                Evidence::Present => true,
                Evidence::ReadBack(good) if good.contains(&entry.content) => true,
                Evidence::ReadBack(_) => {
                    damaged_chunks.insert(entry.chunk);
                    false
                }
                Evidence::Unconfirmed => false,
            };
            if is_confirmed {
                confirmed.insert(entry.content);
            }
        }
        if !damaged_chunks.is_empty() {
            // The next run then stores their contents again.
            let state = &self.chunks.writer.state;
            let mut suspects = state.suspect_chunks();
            suspects.extend(damaged_chunks);
            state.set_suspect_chunks(&suspects)?;
        }
        Ok(confirmed)
    }

    /// Leaves `evidence` with exactly the chunks of these entries.
    fn gather_evidence(&mut self, entries: &[IndexEntry]) -> Result<()> {
        let mut wanted: HashMap<ChunkHash, &IndexEntry> = entries.iter().map(|entry| (entry.chunk, entry)).collect();
        self.evidence.retain(|chunk, _| wanted.contains_key(chunk));
        wanted.retain(|chunk, _| !self.evidence.contains_key(chunk));
        let threads = if self.folder.is_some() { platform::cores() } else { self.chunks.writer.profile.small_requests };
        let examine = |entry: &IndexEntry| self.examine(entry).map(|evidence| (entry.chunk, evidence));
        let found = map_in_flight(threads, wanted.into_values(), examine)?;
        self.evidence.extend(found);
        Ok(())
    }

    fn examine(&self, entry: &IndexEntry) -> Result<Evidence> {
        let Some(chunk) = catalog::head(&self.chunks.writer, entry.chunk)? else { return Ok(Evidence::Unconfirmed) };
        let is_right_kind = match chunk.kind() {
            Some(ChunkKind::Large { .. }) => entry.is_large(),
            Some(ChunkKind::Tar { .. }) => !entry.is_large(),
            Some(ChunkKind::Thin { .. } | ChunkKind::Unknown) => false,
            // A folder that was copied without its metadata.
            None => true,
        };
        let is_whole = is_right_kind && chunk.holds_data() && chunk.size == entry.stored_size;
        if !is_whole || !self.chunks.is_verified(entry)? {
            return Ok(Evidence::Unconfirmed);
        }
        match self.folder {
            Some(folder) => self.read_back(folder, entry),
            None => Ok(Evidence::Present),
        }
    }

    fn read_back(&self, folder: &Path, entry: &IndexEntry) -> Result<Evidence> {
        if chunks::drop_from_page_cache(folder, entry.chunk).is_err() {
            return Ok(Evidence::Unconfirmed);
        }
        let mut good = HashSet::new();
        let outcome = chunks::read(&self.chunks.writer, ChunkSource::of(entry), |content| {
            let hash = content.hash;
            let limit = content.size.unwrap_or(entry.size_bound());
            if content.read_verified(limit, |_| {})? {
                good.insert(hash);
            }
            Ok(ControlFlow::Continue(()))
        });
        match outcome {
            Ok(()) => Ok(Evidence::ReadBack(good)),
            // A chunk with damage anywhere is no place for an only copy.
            Err(Error::Damage(_)) => Ok(Evidence::ReadBack(HashSet::new())),
            Err(error) => Err(error),
        }
    }
}
