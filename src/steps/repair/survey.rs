//! Gathers the location hints for a new index: the listing of the chunks, the old shards and the bundle manifests.

use std::collections::{BTreeSet, HashMap, HashSet};

use parking_lot::Mutex;

use super::hints::{HintTable, LocationHint};
use crate::format::ChunkHash;
use crate::format::layout::ChunkKind;
use crate::parallel::in_flight;
use crate::repository::chunks::{Chunk, ChunkWriter, bundles, catalog, for_arius};
use crate::repository::{Error, Reader, Result};

const MAX_MANIFESTS_IN_FLIGHT: usize = 16;

/// Only the tars are held in memory.
pub(super) struct Survey {
    pub hints: HintTable,
    /// Tars, and chunks whose metadata does not say what they hold, which may be tars.
    pub possible_tars: HashMap<ChunkHash, Chunk>,
    /// Where one of those does not record its length, the length that the old index gives it.
    pub old_sizes: HashMap<ChunkHash, u64>,
    pub wrong_length: BTreeSet<ChunkHash>,
    /// The tars whose bundle manifest could be read.
    pub with_manifest: HashSet<ChunkHash>,
    pub listed_chunks: u64,
    /// How many chunks are empty and not thin.
    empty_chunks: u64,
}

impl Survey {
    /// Lists the chunks once, and reads the old shards once.
    pub(super) fn take(chunks: &ChunkWriter) -> Result<Self> {
        let mut survey = Self {
            hints: HintTable::new()?,
            possible_tars: HashMap::new(),
            old_sizes: HashMap::new(),
            wrong_length: BTreeSet::new(),
            with_manifest: HashSet::new(),
            listed_chunks: 0,
            empty_chunks: 0,
        };
        for chunk in catalog::list_with_metadata(&chunks.writer, &chunks.index)? {
            survey.add_chunk(&chunks.writer, chunk?)?;
        }
        survey.add_old_index(chunks)?;
        tracing::debug!(survey.listed_chunks, wrong_length = survey.wrong_length.len(), "surveyed the chunks");
        Ok(survey)
    }

    /// A manifest counts only if its tar exists.
    pub(super) fn add_bundle_manifests(&mut self, reader: &Reader) -> Result<()> {
        let mut tars = bundles::list(reader)?;
        tars.retain(|tar| self.possible_tars.contains_key(tar));
        let with_manifest = Mutex::new(HashSet::new());
        in_flight(reader.profile.small_requests.min(MAX_MANIFESTS_IN_FLIGHT), tars, |tar| {
            let members = match bundles::read(reader, tar) {
                Ok(members) => members,
                // The manifest is written again from the other hints.
                Err(Error::Damage(_)) => return Ok(()),
                Err(error) => return Err(error),
            };
            with_manifest.lock().insert(tar);
            let rows =
                members.iter().map(|member| (member.content, LocationHint::BundleManifest { tar, size: member.size }));
            self.hints.add_all(rows)
        })?;
        self.with_manifest = with_manifest.into_inner();
        Ok(())
    }

    /// How many chunks are empty, or have nothing that says what they hold.
    pub(super) fn skipped_chunks(&self) -> u64 {
        let mut skipped = self.empty_chunks;
        for (hash, chunk) in &self.possible_tars {
            let is_tar = matches!(chunk.kind(), Some(ChunkKind::Tar { .. }));
            if !is_tar && !self.old_sizes.contains_key(hash) && !self.with_manifest.contains(hash) {
                skipped += 1;
            }
        }
        skipped
    }

    fn add_chunk(&mut self, reader: &Reader, chunk: Chunk) -> Result<()> {
        self.listed_chunks += 1;
        if chunk.holds_data() && chunk.has_wrong_length() {
            self.wrong_length.insert(chunk.hash);
        }
        let content = chunk.hash.own_content();
        match chunk.kind() {
            Some(ChunkKind::Thin { parent, size }) => {
                let size = for_arius::true_size(reader, content, size);
                self.hints.add(content, LocationHint::ThinChunk { tar: parent, size })?;
            }
            _ if !chunk.holds_data() => self.empty_chunks += 1,
            Some(ChunkKind::Large { size: Some(size) }) => {
                self.hints.add(content, LocationHint::LargeChunk(chunk.entry(content, size)))?;
            }
            _ => {
                self.possible_tars.insert(chunk.hash, chunk);
            }
        }
        Ok(())
    }

    fn add_old_index(&mut self, chunks: &ChunkWriter) -> Result<()> {
        let old_sizes = Mutex::new(HashMap::new());
        chunks.index.read_every_shard(|shard| {
            let entries = match shard {
                Ok(entries) => entries,
                Err(damage) => {
                    chunks.writer.monitor.notice(format!("{damage}; it is rebuilt"));
                    return Ok(());
                }
            };
            for entry in &entries {
                if self.possible_tars.get(&entry.chunk).is_some_and(|chunk| chunk.committed_size().is_none()) {
                    old_sizes.lock().insert(entry.chunk, entry.stored_size);
                }
            }
            let rows = entries
                .iter()
                .map(|entry| (entry.content, LocationHint::OldIndex { chunk: entry.chunk, size: entry.size }));
            self.hints.add_all(rows)
        })?;

        self.old_sizes = old_sizes.into_inner();
        for (hash, old_size) in &self.old_sizes {
            if self.possible_tars[hash].size != *old_size {
                self.wrong_length.insert(*hash);
            }
        }
        Ok(())
    }
}
