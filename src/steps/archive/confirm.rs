//! Has the store confirm that it holds a content, before the last other copy of it is removed.

use std::collections::{HashMap, HashSet};
use std::ops::ControlFlow;
use std::path::Path;

use anyhow::Result;

use crate::format::layout::{self, ChunkKind};
use crate::format::shard::IndexEntry;
use crate::format::{ChunkHash, ContentHash};
use crate::parallel::map_in_flight;
use crate::platform;
use crate::repository::{ChunkWriter, survive};
use crate::store::folder::drop_from_page_cache;

/// What the store has shown of one chunk.
enum Evidence {
    /// It is there, of the right kind and length. Reading it back would be billed, or is not possible.
    Present,
    /// These contents were read back from the disk, and had the right hash.
    ReadBack(HashSet<ContentHash>),
    Absent,
}

pub struct Confirmations<'a> {
    writer: &'a ChunkWriter,
    /// Where the repository is, if it is a folder.
    folder: Option<&'a Path>,
    /// For the chunks of the latest batch. The next batch often starts in the same tar.
    evidence: HashMap<ChunkHash, Evidence>,
}

impl<'a> Confirmations<'a> {
    pub fn new(writer: &'a ChunkWriter, folder: Option<&'a Path>) -> Self {
        Self { writer, folder, evidence: HashMap::new() }
    }

    /// Returns those of the contents that the store confirms.
    pub fn confirm(&mut self, contents: impl Iterator<Item = ContentHash>) -> Result<HashSet<ContentHash>> {
        let mut entries = Vec::new();
        for content in contents {
            entries.extend(self.writer.entry(content)?);
        }
        let mut chunks: HashMap<_, _> = entries.iter().map(|entry| (entry.chunk, entry)).collect();
        self.evidence.retain(|chunk, _| chunks.remove(chunk).is_some());
        let threads =
            if self.folder.is_some() { platform::cores() } else { self.writer.repository.profile.small_requests };
        let found = map_in_flight(threads, chunks, |(chunk, entry)| self.examine(entry).map(|found| (chunk, found)))?;
        self.evidence.extend(found);

        let mut confirmed = HashSet::new();
        let mut damaged = HashSet::new();
        for entry in entries {
            match &self.evidence[&entry.chunk] {
                Evidence::Present => confirmed.insert(entry.content),
                Evidence::ReadBack(good) if good.contains(&entry.content) => confirmed.insert(entry.content),
                Evidence::ReadBack(_) => damaged.insert(entry.chunk),
                Evidence::Absent => false,
            };
        }
        if !damaged.is_empty() {
            // The next run then stores their contents again.
            let state = &self.writer.repository.state;
            let mut suspects = state.suspects();
            suspects.extend(damaged);
            state.set_suspects(suspects.iter())?;
        }
        Ok(confirmed)
    }

    fn examine(&self, entry: &IndexEntry) -> Result<Evidence> {
        let Some(chunk) = self.writer.repository.head_chunk(entry.chunk)? else { return Ok(Evidence::Absent) };
        let is_right_kind = match chunk.kind() {
            Some(ChunkKind::Large { .. }) => entry.is_large(),
            Some(ChunkKind::Tar { .. }) => !entry.is_large(),
            Some(_) => false,
            None => true,
        };
        let is_whole = is_right_kind && chunk.holds_data() && chunk.size == entry.stored_size;
        if !is_whole || !self.writer.is_verified(entry)? {
            return Ok(Evidence::Absent);
        }
        match self.folder {
            Some(folder) => self.read_back(folder, entry),
            None => Ok(Evidence::Present),
        }
    }

    fn read_back(&self, folder: &Path, entry: &IndexEntry) -> Result<Evidence> {
        let name = layout::chunk(entry.chunk);
        if drop_from_page_cache(folder, &name).is_err() {
            return Ok(Evidence::Absent);
        }
        let mut good = HashSet::new();
        let read = self.writer.repository.read_chunk(entry.chunk, &name, entry.is_large(), |content| {
            let hash = content.hash;
            let limit = content.size.unwrap_or(entry.size_bound());
            if content.pour(limit, |_| {})? {
                good.insert(hash);
            }
            Ok(ControlFlow::Continue(()))
        });
        // A chunk with damage anywhere is no place for an only copy.
        if survive(read)?.is_err() {
            good.clear();
        }
        Ok(Evidence::ReadBack(good))
    }
}
