//! Replacing a chunk in a store where an archived blob can be deleted but not overwritten.
//!
//! A damaged chunk may be all that is left of a file. So its replacement is first committed under another name, and
//! only then does the store copy it into the place of the old one.

use std::time::Duration;

use super::{ChunkWriter, rehydrator};
use crate::cost::{Priority, Tier};
use crate::format::layout::{ChunkKind, ChunkMetadata, REPLACEMENTS};
use crate::format::shard::IndexEntry;
use crate::format::{ChunkHash, ContentHash};
use crate::platform;
use crate::repository::{BlobId, Result, Writer, refuse};
use crate::store::{Blob, Metadata, Rehydration};

const COPY_POLL: Duration = Duration::from_secs(1);

/// Its name is random, so that nothing that an earlier run left can be in the way.
pub(super) fn temporary_blob(chunk: ChunkHash) -> BlobId {
    BlobId::Other(format!("{REPLACEMENTS}{chunk}-{}", hex::encode(platform::random::<8>())))
}

/// Moves the committed blob `temporary` to its chunk's name. It can be repeated after a crash at any point.
pub(super) fn install(chunks: &ChunkWriter, temporary: &BlobId, entry: IndexEntry, metadata: &Metadata) -> Result<()> {
    let writer = &chunks.writer;
    let store = writer.store()?;
    let chunk = BlobId::Chunk(entry.chunk);
    writer.delete(&chunk)?;
    let destination = Rehydration { tier: entry.tier, priority: Priority::Standard };
    store.copy(&temporary.to_string(), &chunk.to_string(), destination, metadata)?;
    // A store that discards its writes makes no copy to wait for.
    if !store.discards_writes() && !wait_for_copy(writer, &chunk, entry.stored_size)? {
        refuse!("the store failed to copy {temporary} to {chunk}; the next run tries again");
    }
    // A rehydrated copy has the old, damaged bytes, and a restore would read those.
    rehydrator::delete_copy_unless_pending(&**store, entry.chunk)?;
    chunks.damage_flags.remove(writer, &chunk)?;
    chunks.add_to_index(&[entry])?;
    writer.delete(temporary)
}

/// Returns whether the copy ended with the right length.
fn wait_for_copy(writer: &Writer, blob: &BlobId, size: u64) -> Result<bool> {
    loop {
        match writer.store()?.head(&blob.to_string())? {
            Some(copy) if copy.pending => writer.monitor.stop.sleep(COPY_POLL)?,
            Some(copy) => return Ok(!copy.copy_failed && copy.size == size),
            None => return Ok(false),
        }
    }
}

/// Installs the replacements that an interrupted run committed.
pub(super) fn finish_interrupted(chunks: &ChunkWriter) -> Result<()> {
    let writer = &chunks.writer;
    if writer.profile.overwrites_archived {
        return Ok(());
    }
    for blob in writer.store()?.list(REPLACEMENTS) {
        let blob = blob?;
        if let Some(entry) = entry_for(&blob, writer.settings.tier) {
            install(chunks, &BlobId::Other(blob.name), entry, &blob.metadata)?;
        }
    }
    Ok(())
}

/// `None` unless the replacement is whole and can be read.
fn entry_for(replacement: &Blob, tier: Tier) -> Option<IndexEntry> {
    let (hash, _random) = replacement.name.strip_prefix(REPLACEMENTS)?.split_once('-')?;
    let content = ContentHash::parse(hash)?;
    let metadata = ChunkMetadata::parse(&replacement.metadata)?;
    let ChunkKind::Large { size: Some(size) } = metadata.kind else { return None };
    if !replacement.tier.is_online() || metadata.stored_size != Some(replacement.size) {
        return None;
    }
    Some(IndexEntry { content, chunk: content.own_chunk(), size, stored_size: replacement.size, tier })
}
