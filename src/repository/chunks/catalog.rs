//! What the store says about chunks, without reading one.

use std::collections::HashMap;

use jiff::Timestamp;

use crate::cost::Tier;
use crate::format::layout::{self, ChunkKind, ChunkMetadata};
use crate::format::shard::IndexEntry;
use crate::format::{ChunkHash, ContentHash};
use crate::parallel::map_in_flight;
use crate::repository::{BlobId, Index, Reader, Result};
use crate::store::Blob;

/// A blob under `chunks/` that is named by a hash.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Chunk {
    pub hash: ChunkHash,
    pub size: u64,
    /// The tier that it is in now, whatever the index says.
    pub tier: Tier,
    pub being_rehydrated: bool,
    /// It is archived, and can be read under its own name for now.
    pub has_online_copy: bool,
    /// When it was written or last changed tier, by the store's clock.
    pub settled: Timestamp,
    /// Its own, or else its sidecar's. [`list`] may leave it out, and [`list_with_metadata`] does not.
    pub metadata: Option<ChunkMetadata>,
}

impl Chunk {
    fn new(hash: ChunkHash, blob: &Blob) -> Self {
        Self {
            hash,
            size: blob.size,
            tier: blob.tier,
            being_rehydrated: blob.pending,
            has_online_copy: blob.has_online_copy,
            settled: blob.settled,
            metadata: ChunkMetadata::parse(&blob.metadata),
        }
    }

    pub(crate) fn kind(&self) -> Option<ChunkKind> {
        self.metadata.map(|metadata| metadata.kind)
    }

    /// A thin chunk holds none, even where its metadata has been lost.
    pub(crate) fn holds_data(&self) -> bool {
        self.size > 0 && !matches!(self.kind(), Some(ChunkKind::Thin { .. }))
    }

    /// Its length when it was committed, if that is recorded.
    pub(crate) fn committed_size(&self) -> Option<u64> {
        self.metadata?.stored_size
    }

    pub(crate) fn has_wrong_length(&self) -> bool {
        self.committed_size().is_some_and(|size| size != self.size)
    }

    /// The index entry for a content that this chunk holds.
    pub(crate) fn entry(&self, content: ContentHash, size: u64) -> IndexEntry {
        let stored_size = self.committed_size().unwrap_or(self.size);
        IndexEntry { content, chunk: self.hash, size, stored_size, tier: self.tier.as_indexed() }
    }
}

/// Every chunk, thin ones included. It takes one listing of the sidecars, then one of the chunks.
pub(crate) fn list(reader: &Reader) -> Result<impl Iterator<Item = Result<Chunk>>> {
    let mut sidecars = HashMap::new();
    for listed in reader.store.list_hashed::<ChunkHash>(layout::SIDECARS) {
        let (hash, sidecar) = listed?;
        if let Some(metadata) = ChunkMetadata::parse(&sidecar.metadata) {
            sidecars.insert(hash, metadata);
        }
    }
    Ok(reader.store.list_hashed(layout::CHUNKS).map(move |listed| {
        let (hash, blob) = listed?;
        let mut chunk = Chunk::new(hash, &blob);
        if chunk.metadata.is_none() {
            chunk.metadata = sidecars.get(&hash).copied();
        }
        Ok(chunk)
    }))
}

/// The same, with metadata from every store. Where listings have none, it comes from `index`, and the store is asked
/// only about the chunks that the index lacks, or has with another length.
pub(crate) fn list_with_metadata<'a>(
    reader: &'a Reader,
    index: &Index,
) -> Result<impl Iterator<Item = Result<Chunk>> + use<'a>> {
    let mut listed = None;
    let mut described = Vec::new();
    if reader.profile.lists_metadata {
        listed = Some(list(reader)?);
    } else {
        described = describe(reader, index)?;
    }
    Ok(listed.into_iter().flatten().chain(described.into_iter().map(Ok)))
}

fn describe(reader: &Reader, index: &Index) -> Result<Vec<Chunk>> {
    let mut indexed = HashMap::new();
    index.for_each_readable(|_slot, entry| {
        // Arius writes only to stores that list metadata, so every tar here is ours.
        let kind =
            if entry.is_large() { ChunkKind::Large { size: Some(entry.size) } } else { ChunkKind::Tar { ours: true } };
        indexed.insert(entry.chunk, ChunkMetadata { kind, stored_size: Some(entry.stored_size) });
        Ok(())
    })?;

    let mut chunks = Vec::new();
    let mut unexplained = Vec::new();
    for chunk in list(reader)? {
        let mut chunk = chunk?;
        chunk.metadata = indexed.get(&chunk.hash).copied();
        if chunk.committed_size() == Some(chunk.size) {
            chunks.push(chunk);
        } else {
            unexplained.push(chunk.hash);
        }
    }
    let asked = map_in_flight(reader.profile.small_requests, unexplained, |hash| head(reader, hash))?;
    for mut chunk in asked.into_iter().flatten() {
        let recorded = indexed.get(&chunk.hash).copied();
        chunk.metadata = chunk.metadata.or(recorded);
        // A chunk that went up in blocks may have no record of its length but the index.
        if let (Some(metadata), Some(recorded)) = (&mut chunk.metadata, recorded) {
            metadata.stored_size = metadata.stored_size.or(recorded.stored_size);
        }
        chunks.push(chunk);
    }
    Ok(chunks)
}

/// The chunks that hold data, by name.
pub(crate) fn data_chunks(reader: &Reader) -> Result<HashMap<ChunkHash, Chunk>> {
    let mut chunks = HashMap::new();
    for chunk in list(reader)? {
        let chunk = chunk?;
        if chunk.holds_data() {
            chunks.insert(chunk.hash, chunk);
        }
    }
    Ok(chunks)
}

/// Asks about one chunk. `None` if the store has none of that name.
pub(crate) fn head(reader: &Reader, hash: ChunkHash) -> Result<Option<Chunk>> {
    let Some(blob) = reader.store.head(&BlobId::Chunk(hash).to_string())? else { return Ok(None) };
    let mut chunk = Chunk::new(hash, &blob);
    if chunk.metadata.is_none()
        && let Some(sidecar) = reader.store.head(&BlobId::Sidecar(hash).to_string())?
    {
        chunk.metadata = ChunkMetadata::parse(&sidecar.metadata);
    }
    Ok(Some(chunk))
}
