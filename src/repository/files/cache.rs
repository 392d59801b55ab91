//! The chunks that were read last, within a bound on disk space.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};

use super::cached_chunk::CachedChunk;
use crate::format::ChunkHash;
use crate::format::shard::IndexEntry;
use crate::platform;
use crate::repository::{Reader, Result};

/// Each download takes a thread, and some megabytes of memory.
const MAX_DOWNLOADS: usize = 8;

pub(super) struct ChunkCache {
    reader: Arc<Reader>,
    /// In bytes on disk.
    capacity: u64,
    slots: Mutex<Slots>,
}

#[derive(Default)]
struct Slots {
    by_chunk: HashMap<ChunkHash, Slot>,
    /// Counts every use of any chunk.
    uses: u64,
}

struct Slot {
    chunk: Arc<CachedChunk>,
    last_use: u64,
}

impl ChunkCache {
    pub(super) fn new(reader: &Arc<Reader>, capacity: u64) -> Self {
        Self { reader: reader.clone(), capacity, slots: Mutex::default() }
    }

    /// The chunk that holds this content. Its download may only just have begun.
    pub(super) fn get(&self, indexed: IndexEntry) -> Result<Arc<CachedChunk>> {
        let mut slots = self.slots.lock();
        loop {
            slots.uses += 1;
            let last_use = slots.uses;
            if let Some(slot) = slots.by_chunk.get_mut(&indexed.chunk)
                && !slot.chunk.needs_retry_for(indexed.content)
            {
                slot.last_use = last_use;
                return Ok(slot.chunk.clone());
            }
            if let Some(download) = slots.download_to_wait_for() {
                MutexGuard::unlocked(&mut slots, || download.wait_for_end());
                continue;
            }
            let chunk = CachedChunk::download(&self.reader, indexed)?;
            slots.by_chunk.insert(indexed.chunk, Slot { chunk: chunk.clone(), last_use });
            slots.evict_down_to(self.capacity);
            return Ok(chunk);
        }
    }
}

impl Slots {
    /// `None` if there is room for another download.
    fn download_to_wait_for(&self) -> Option<Arc<CachedChunk>> {
        let downloads: Vec<_> = self.by_chunk.values().filter(|slot| slot.chunk.is_downloading()).collect();
        if downloads.len() < MAX_DOWNLOADS {
            return None;
        }
        let oldest = downloads.into_iter().min_by_key(|slot| slot.last_use)?;
        Some(oldest.chunk.clone())
    }

    /// The chunk that was used last always stays. One that is being read is freed when that read ends.
    fn evict_down_to(&mut self, capacity: u64) {
        // Each chunk holds a file open.
        let max_chunks = platform::open_file_limit() / 4;
        let mut newest_first: Vec<_> = self.by_chunk.drain().collect();
        newest_first.sort_unstable_by_key(|(_, slot)| std::cmp::Reverse(slot.last_use));
        let mut weight = 0;
        for (hash, slot) in newest_first.into_iter().take(max_chunks) {
            weight += slot.chunk.weight();
            if weight > capacity && !self.by_chunk.is_empty() {
                break;
            }
            self.by_chunk.insert(hash, slot);
        }
    }
}
