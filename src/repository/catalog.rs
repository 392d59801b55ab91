//! What the store says about chunks and bundle manifests, without reading a chunk.

use std::collections::{HashMap, HashSet};
use std::hash::Hash;

use anyhow::Result;
use bytes::Bytes;
use jiff::Timestamp;

use super::Repository;
use crate::cost::Tier;
use crate::format::bundle::{self, Member};
use crate::format::layout::{self, ChunkKind, ChunkMetadata};
use crate::format::shard::IndexEntry;
use crate::format::{ChunkHash, ContentHash};
use crate::store::{Blob, Condition, ErrorKind, WriteOptions};

/// A blob under `chunks/` that is named by a hash.
#[derive(Clone, Copy, Debug)]
pub struct Chunk {
    pub hash: ChunkHash,
    pub size: u64,
    /// As it is now.
    pub tier: Tier,
    pub being_rehydrated: bool,
    /// When it was written or last changed tier, by the store's clock.
    pub settled: Timestamp,
    /// Its own, or else its sidecar's.
    pub metadata: Option<ChunkMetadata>,
}

impl Chunk {
    fn new(hash: ChunkHash, blob: &Blob, sidecar: impl FnOnce() -> Result<Option<ChunkMetadata>>) -> Result<Self> {
        let metadata = match ChunkMetadata::parse(&blob.metadata) {
            None => sidecar()?,
            own => own,
        };
        Ok(Self {
            hash,
            size: blob.size,
            tier: blob.tier,
            being_rehydrated: blob.pending,
            settled: blob.settled,
            metadata,
        })
    }

    pub fn kind(&self) -> Option<ChunkKind> {
        self.metadata.map(|metadata| metadata.kind)
    }

    /// A thin chunk holds none, even where its metadata has been lost.
    pub fn holds_data(&self) -> bool {
        self.size > 0 && !matches!(self.kind(), Some(ChunkKind::Thin { .. }))
    }

    /// Its length when it was committed.
    pub fn committed_size(&self) -> Option<u64> {
        self.metadata?.stored_size
    }

    pub fn is_cut_or_grown(&self) -> bool {
        self.committed_size().is_some_and(|size| size != self.size)
    }

    pub fn entry(&self, content: ContentHash, size: u64) -> IndexEntry {
        IndexEntry {
            content,
            chunk: self.hash,
            size,
            stored_size: self.committed_size().unwrap_or(self.size),
            tier: self.tier,
        }
    }
}

impl Repository {
    /// One listing of the sidecars, then one of the chunks.
    pub fn list_chunks(&self) -> Result<impl Iterator<Item = Result<Chunk>>> {
        let sidecars: HashMap<ChunkHash, _> = self
            .list_hashes(layout::SIDECARS)
            .map(|listed| listed.map(|(hash, blob)| (hash, ChunkMetadata::parse(&blob.metadata))))
            .collect::<Result<_>>()?;
        Ok(self.list_hashes(layout::CHUNKS).map(move |listed| {
            let (hash, blob) = listed?;
            Chunk::new(hash, &blob, || Ok(sidecars.get(&hash).copied().flatten()))
        }))
    }

    /// The chunks that hold data, by name.
    pub fn data_chunks(&self) -> Result<HashMap<ChunkHash, Chunk>> {
        let chunks = self.list_chunks()?.filter(|chunk| chunk.as_ref().map_or(true, Chunk::holds_data));
        chunks.map(|chunk| chunk.map(|chunk| (chunk.hash, chunk))).collect()
    }

    pub fn head_chunk(&self, hash: ChunkHash) -> Result<Option<Chunk>> {
        let Some(blob) = self.store.head(&layout::chunk(hash))? else { return Ok(None) };
        let sidecar = || Ok(self.store.head(&format!("{}{hash}", layout::SIDECARS))?);
        Chunk::new(hash, &blob, || sidecar().map(|blob| ChunkMetadata::parse(&blob?.metadata))).map(Some)
    }

    /// The blobs under `prefix` that are named by a hash.
    pub fn list_hashes<H: From<[u8; 32]>>(&self, prefix: &'static str) -> impl Iterator<Item = Result<(H, Blob)>> {
        self.store.list(prefix).filter_map(move |blob| match blob {
            Ok(blob) => layout::hash_in(&blob.name, prefix).map(|hash| Ok((hash, blob))),
            Err(error) => Some(Err(error.into())),
        })
    }

    pub fn hashes_under<H: From<[u8; 32]> + Eq + Hash>(&self, prefix: &'static str) -> Result<HashSet<H>> {
        self.list_hashes(prefix).map(|listed| Ok(listed?.0)).collect()
    }

    pub fn read_bundle(&self, tar: ChunkHash) -> Result<Vec<Member>> {
        Ok(self.read_blob(&layout::bundle(tar), bundle::MANIFEST_LIMIT, |text| bundle::parse_manifest(tar, &text))?.0)
    }

    pub fn write_bundle(&self, tar: ChunkHash, members: &[Member]) -> Result<()> {
        let options = self.write_options(Condition::Always);
        self.write_blob(&layout::bundle(tar), bundle::write_manifest(tar, members), &options).map(drop)
    }

    /// Points a tar member's thin chunk at its tar, and says whether it wrote. It is durable after a flush.
    pub fn write_thin(&self, entry: &IndexEntry) -> Result<bool> {
        let hash = entry.content.own_chunk();
        let kind = ChunkKind::Thin { parent: entry.chunk, size: entry.size };
        let write = |condition| {
            let options = WriteOptions { condition, deferred: true, ..empty_blob(kind, Some(entry.stored_size)) };
            self.store.put(&layout::chunk(hash), Bytes::new(), &options).map(|_| true)
        };
        match write(Condition::Absent) {
            Err(error) if error.kind == ErrorKind::Conflict => {}
            other => return Ok(other?),
        }
        match self.head_chunk(hash)? {
            // A body under this name stays, even without metadata: it may be a large chunk that lost it.
            Some(taken) if taken.holds_data() || taken.kind() == Some(kind) => Ok(false),
            // It cannot be overwritten. It holds no data, and the tar that it is to name is already committed.
            Some(taken) if !taken.tier.is_online() => {
                self.store.delete(&layout::chunk(hash))?;
                Ok(write(Condition::Absent)?)
            }
            _ => Ok(write(Condition::Always)?),
        }
    }

    /// It is the marker's metadata that stops Arius, so the blob alone does not count.
    pub fn has_marker(&self) -> Result<bool> {
        let metadata = self.store.head(layout::MARKER)?.and_then(|blob| ChunkMetadata::parse(&blob.metadata));
        Ok(metadata.is_some_and(|metadata| metadata.kind == ChunkKind::Large { size: None }))
    }

    /// Stores the marker if it is needed and missing, and says whether it did.
    pub fn write_marker(&self) -> Result<bool> {
        if !self.needs_marker() || self.has_marker()? {
            return Ok(false);
        }
        let options =
            WriteOptions { condition: Condition::Always, ..empty_blob(ChunkKind::Large { size: None }, None) };
        self.store.put(layout::MARKER, Bytes::new(), &options)?;
        Ok(true)
    }
}

fn empty_blob(kind: ChunkKind, stored_size: Option<u64>) -> WriteOptions {
    let metadata = ChunkMetadata { kind, stored_size }.to_map();
    WriteOptions { content_type: layout::EMPTY_CONTENT_TYPE, metadata, ..WriteOptions::default() }
}
