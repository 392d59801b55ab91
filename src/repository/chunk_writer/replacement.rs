//! Replacing a chunk in the Archive tier, where a blob can be deleted but not overwritten.
//!
//! A damaged chunk may be all that is left of a file. So its replacement is first committed under another name, and
//! only then does the store copy it into the place of the old one.

use std::time::Duration;

use anyhow::{Result, ensure};

use super::ChunkWriter;
use crate::cost::Priority;
use crate::format::layout::{self, ChunkKind, ChunkMetadata};
use crate::format::shard::IndexEntry;
use crate::format::{ChunkHash, ContentHash};
use crate::platform;
use crate::store::{Blob, Metadata, Rehydration};

const REPLACEMENTS: &str = "arius-run/replacements/";
const COPY_POLL: Duration = Duration::from_secs(1);

/// Random, so that nothing that an earlier run left can be in the way.
pub(super) fn temporary_name(chunk: ChunkHash) -> String {
    format!("{REPLACEMENTS}{chunk}-{}", hex::encode(platform::random::<8>()))
}

impl ChunkWriter {
    /// Moves the committed blob `temporary` to its chunk's name. It can be repeated after a crash at any point.
    pub(super) fn install_replacement(&self, temporary: &str, entry: IndexEntry, metadata: &Metadata) -> Result<()> {
        let repository = &self.repository;
        let name = layout::chunk(entry.chunk);
        repository.store.delete(&name)?;
        let destination = Rehydration { tier: entry.tier, priority: Priority::Standard };
        repository.store.copy(temporary, &name, destination, metadata)?;
        let is_whole = loop {
            match repository.store.head(&name)? {
                Some(copy) if copy.pending => repository.monitor.stop.sleep(COPY_POLL)?,
                Some(copy) => break !copy.copy_failed && copy.size == entry.stored_size,
                None => break false,
            }
        };
        ensure!(is_whole, "the store failed to copy {temporary} to {name}; the next run tries again");
        // A rehydrated copy has the old, damaged bytes, and a restore would read those.
        repository.delete_finished_copy(entry.chunk)?;
        self.tombstones.clear(repository, &name)?;
        self.index_committed(&[entry])?;
        Ok(repository.store.delete(temporary)?)
    }

    /// Installs the replacements that an interrupted run committed.
    pub(super) fn finish_replacements(&self) -> Result<()> {
        if self.dry_run || !self.repository.profile.remote {
            return Ok(());
        }
        for blob in self.repository.store.list(REPLACEMENTS) {
            let blob = blob?;
            if let Some(entry) = self.entry_of_replacement(&blob) {
                self.install_replacement(&blob.name, entry, &blob.metadata)?;
            }
        }
        Ok(())
    }

    /// `None` unless the blob is whole and can be read.
    fn entry_of_replacement(&self, blob: &Blob) -> Option<IndexEntry> {
        let (hash, _) = blob.name.strip_prefix(REPLACEMENTS)?.split_once('-')?;
        let content = ContentHash::parse(hash)?;
        let metadata = ChunkMetadata::parse(&blob.metadata)?;
        let ChunkKind::Large { size: Some(size) } = metadata.kind else { return None };
        if !blob.tier.is_online() || metadata.stored_size != Some(blob.size) {
            return None;
        }
        let tier = self.repository.settings.tier;
        Some(IndexEntry { content, chunk: content.own_chunk(), size, stored_size: blob.size, tier })
    }
}
