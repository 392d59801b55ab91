//! Index entries of a fixed size, which any thread can read by slot. All but the first lie in a temporary file.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, Result};
use parking_lot::RwLock;

use crate::format::ContentHash;
use crate::format::shard::IndexEntry;
use crate::spool::in_scratch;

const IN_MEMORY: usize = 12 << 20;

pub(super) struct Table {
    file: File,
    filled: RwLock<Filled>,
}

#[derive(Default)]
struct Filled {
    head: Vec<u8>,
    /// Of the head and the file together.
    length: usize,
}

impl Table {
    pub fn new(folder: &Path) -> Result<Self> {
        Ok(Self { file: tempfile::tempfile_in(folder).map_err(in_scratch)?, filled: RwLock::default() })
    }

    /// Returns the first slot that the entries took. They lie all in memory, or all in the file.
    pub fn append(&self, packed: &[u8]) -> Result<u32> {
        let mut filled = self.filled.write();
        let start = filled.length;
        filled.length += packed.len();
        if filled.length <= IN_MEMORY {
            filled.head.reserve_exact(IN_MEMORY - start);
            filled.head.extend_from_slice(packed);
        } else {
            let offset = (start - filled.head.len()) as u64;
            drop(filled);
            self.file.write_all_at(packed, offset).map_err(in_scratch)?;
        }
        u32::try_from(start / IndexEntry::PACKED).context("the index has over four billion entries")
    }

    pub fn get(&self, slot: u32) -> Result<IndexEntry> {
        let mut packed = [0; IndexEntry::PACKED];
        self.fill(slot, &mut packed)?;
        Ok(IndexEntry::unpack(&packed))
    }

    /// Of entries that were appended together.
    pub fn read(&self, first: u32, count: usize) -> Result<Vec<IndexEntry>> {
        let mut packed = vec![0; count * IndexEntry::PACKED];
        self.fill(first, &mut packed)?;
        Ok(packed.as_chunks().0.iter().map(IndexEntry::unpack).collect())
    }

    fn fill(&self, slot: u32, packed: &mut [u8]) -> Result<()> {
        let (filled, start) = (self.filled.read(), slot as usize * IndexEntry::PACKED);
        match start.checked_sub(filled.head.len()) {
            None => packed.copy_from_slice(&filled.head[start..][..packed.len()]),
            Some(offset) => self.file.read_exact_at(packed, offset as u64).map_err(in_scratch)?,
        }
        Ok(())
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
