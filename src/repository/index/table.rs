//! Index entries of a fixed size in a temporary file, which any thread can read by slot.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use anyhow::{Context, Result};

use crate::format::ContentHash;
use crate::format::shard::IndexEntry;

const FAILED: &str = "cannot use a temporary file in the state folder";

pub(super) struct Table {
    file: File,
    slots: AtomicU32,
}

impl Table {
    pub fn new(folder: &Path) -> Result<Self> {
        Ok(Self { file: tempfile::tempfile_in(folder).context(FAILED)?, slots: AtomicU32::new(0) })
    }

    /// Returns the first slot that the entries took.
    pub fn append(&self, packed: &[u8]) -> Result<u32> {
        let first = self.slots.fetch_add((packed.len() / IndexEntry::PACKED) as u32, Relaxed);
        self.file.write_all_at(packed, offset(first)).context(FAILED)?;
        Ok(first)
    }

    pub fn get(&self, slot: u32) -> Result<IndexEntry> {
        let mut packed = [0; IndexEntry::PACKED];
        self.file.read_exact_at(&mut packed, offset(slot)).context(FAILED)?;
        Ok(IndexEntry::unpack(&packed))
    }

    pub fn read(&self, first: u32, count: usize) -> Result<Vec<IndexEntry>> {
        let mut packed = vec![0; count * IndexEntry::PACKED];
        self.file.read_exact_at(&mut packed, offset(first)).context(FAILED)?;
        Ok(packed.as_chunks().0.iter().map(IndexEntry::unpack).collect())
    }

    /// The first of the candidate slots that holds `content`.
    pub fn find(&self, content: ContentHash, slots: impl Iterator<Item = u32>) -> Result<Option<(u32, IndexEntry)>> {
        for slot in slots {
            let entry = self.get(slot)?;
            if entry.content == content {
                return Ok(Some((slot, entry)));
            }
        }
        Ok(None)
    }
}

fn offset(slot: u32) -> u64 {
    u64::from(slot) * IndexEntry::PACKED as u64
}
