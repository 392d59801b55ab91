//! The empty blobs that exist for Arius's sake: thin chunks, and the marker that stops its repair.
//!
//! Arius rebuilds its index from thin chunks, one for each member of a tar. Each is a billed request, so they are
//! written only where Arius needs them. Elsewhere the marker keeps Arius's repair from emptying the index.

use bytes::Bytes;

use super::catalog;
use crate::format::config::{SPLIT_FORMAT, SecretKind};
use crate::format::layout::{self, ChunkKind, ChunkMetadata};
use crate::format::shard::IndexEntry;
use crate::format::{ContentHash, Hasher};
use crate::repository::{BlobId, Reader, Result, Writer};
use crate::store::{Condition, ErrorKind, WriteOptions};

/// This bit is set in a masked length, and in no true one.
const MASKED: u64 = 1 << 62;
/// Arius's repair stops at a large chunk that states no size.
const MARKER_KIND: ChunkKind = ChunkKind::Large { size: None };

/// Points a tar member's thin chunk at its tar, and returns whether it had to. That is durable after a flush.
pub(crate) fn write_thin_chunk(writer: &Writer, entry: &IndexEntry) -> Result<bool> {
    let store = writer.store()?;
    let hash = entry.content.own_chunk();
    let name = BlobId::Chunk(hash).to_string();
    let kind = ChunkKind::Thin { parent: entry.chunk, size: stated_size(writer, entry) };
    let mut options = WriteOptions { deferred: true, ..empty_blob(kind, Some(entry.stored_size)) };
    match store.put(&name, Bytes::new(), &options) {
        Ok(_) => return Ok(true),
        Err(error) if error.kind == ErrorKind::Conflict => {}
        Err(error) => return Err(error.into()),
    }
    match catalog::head(writer, hash)? {
        // A body under this name stays, even without metadata: it may be a large chunk that lost its own.
        Some(existing) if existing.holds_data() || existing.kind() == Some(kind) => return Ok(false),
        // An archived blob cannot be overwritten. This one holds no data, so deleting it loses nothing.
        Some(existing) if !existing.tier.is_online() => store.delete(&name)?,
        _ => options.condition = Condition::Always,
    }
    store.put(&name, Bytes::new(), &options)?;
    Ok(true)
}

/// Metadata is not encrypted, and any content may be a piece, whose length must not be seen. So the length is masked
/// where there can be pieces. Arius's repair would need it, but a recovery key keeps that out anyway.
fn stated_size(reader: &Reader, entry: &IndexEntry) -> u64 {
    let config = reader.config();
    if config.format < SPLIT_FORMAT || config.secret != SecretKind::Random {
        return entry.size;
    }
    entry.size ^ size_mask(reader, entry.content)
}

/// The length of a content, from what its thin chunk states.
pub(crate) fn true_size(reader: &Reader, content: ContentHash, stated: u64) -> u64 {
    if stated & MASKED == 0 { stated } else { stated ^ size_mask(reader, content) }
}

fn size_mask(reader: &Reader, content: ContentHash) -> u64 {
    let hash: [u8; 32] = Hasher::new(&content.0).hash(reader.identity.secret.expose().as_bytes());
    let random = u64::from_le_bytes(*hash.first_chunk().expect("a hash has 32 bytes"));
    MASKED | (random % MASKED)
}

/// Without thin chunks, or without the key, Arius's own repair would ruin the index.
pub(crate) fn needs_marker(reader: &Reader) -> bool {
    !reader.settings.thin_chunks || reader.config().secret == SecretKind::Random
}

/// It is the marker's metadata that stops Arius, so the blob alone does not count.
pub(crate) fn has_marker(reader: &Reader) -> Result<bool> {
    let Some(blob) = reader.store.head(layout::MARKER)? else { return Ok(false) };
    Ok(ChunkMetadata::parse(&blob.metadata).is_some_and(|metadata| metadata.kind == MARKER_KIND))
}

/// Stores the marker if it is needed and missing, and returns whether it did.
pub(crate) fn write_marker(writer: &Writer) -> Result<bool> {
    if !needs_marker(writer) || has_marker(writer)? {
        return Ok(false);
    }
    let options = WriteOptions { condition: Condition::Always, ..empty_blob(MARKER_KIND, None) };
    writer.store()?.put(layout::MARKER, Bytes::new(), &options)?;
    Ok(true)
}

fn empty_blob(kind: ChunkKind, stored_size: Option<u64>) -> WriteOptions {
    WriteOptions {
        condition: Condition::Absent,
        content_type: layout::EMPTY_CONTENT_TYPE,
        metadata: ChunkMetadata { kind, stored_size }.to_map(),
        ..WriteOptions::default()
    }
}
