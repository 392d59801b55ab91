//! Records which blobs are known to be damaged, so that an archive stores their content again.

use std::collections::HashSet;

use bytes::Bytes;
use parking_lot::RwLock;

use super::BlobId;
use crate::format::{ChunkHash, layout};
use crate::repository::{Reader, Result, Writer};
use crate::store::{Condition, WriteOptions};

/// The blobs that are known to be damaged. Each stays in place, for what can still be got out of it, until a good
/// one replaces it or nothing needs it.
pub(crate) struct DamageFlags(RwLock<HashSet<BlobId>>);

impl DamageFlags {
    pub(crate) fn load(reader: &Reader) -> Result<Self> {
        let mut blobs = HashSet::new();
        for damage_flag in reader.store.list(layout::DAMAGED) {
            let name = damage_flag?.name;
            blobs.insert(BlobId::parse(&name[layout::DAMAGED.len()..]));
        }
        Ok(Self(RwLock::new(blobs)))
    }

    pub(crate) fn contains(&self, blob: &BlobId) -> bool {
        self.0.read().contains(blob)
    }

    pub(crate) fn contains_chunk(&self, chunk: ChunkHash) -> bool {
        self.contains(&BlobId::Chunk(chunk))
    }

    pub(crate) fn blobs(&self) -> Vec<BlobId> {
        self.0.read().iter().cloned().collect()
    }

    pub(crate) fn add(&self, writer: &Writer, blob: &BlobId) -> Result<()> {
        let options = WriteOptions { condition: Condition::Always, ..WriteOptions::default() };
        writer.store()?.put(&damage_flag_of(blob).to_string(), Bytes::new(), &options)?;
        self.0.write().insert(blob.clone());
        Ok(())
    }

    /// Stores nothing. The next run finds out again, and so notices a chunk that has been put back.
    pub(crate) fn add_for_this_run(&self, chunk: ChunkHash) {
        self.0.write().insert(BlobId::Chunk(chunk));
    }

    /// Call once the blob has been replaced or deleted, durably.
    pub(crate) fn remove(&self, writer: &Writer, blob: &BlobId) -> Result<()> {
        if self.contains(blob) {
            writer.delete_all([damage_flag_of(blob)])?;
            self.0.write().remove(blob);
        }
        Ok(())
    }
}

pub(in crate::repository) fn damage_flag_of(blob: &BlobId) -> BlobId {
    BlobId::Other(format!("{}{blob}", layout::DAMAGED))
}
