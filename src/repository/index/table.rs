//! Index entries of a fixed size, which any thread can read by slot. Beyond 12 MiB, they spill to a temporary file.

use std::fs::File;
use std::path::Path;

use parking_lot::RwLock;

use crate::format::ContentHash;
use crate::format::shard::IndexEntry;
use crate::platform::FileExt;
use crate::repository::{Result, refuse};
use crate::spool::scratch_error;

const IN_MEMORY: usize = 12 << 20;

pub(super) struct Table {
    file: File,
    memory: RwLock<Memory>,
}

#[derive(Default)]
struct Memory {
    /// The first entries.
    bytes: Vec<u8>,
    /// Of those and the file together.
    total_length: usize,
}

impl Table {
    pub(super) fn new(folder: &Path) -> Result<Self> {
        let file = tempfile::tempfile_in(folder).map_err(scratch_error)?;
        Ok(Self { file, memory: RwLock::default() })
    }

    /// Returns the first slot that the entries took. They lie all in memory, or all in the file.
    pub(super) fn append(&self, packed: &[u8]) -> Result<u32> {
        let mut memory = self.memory.write();
        let start = memory.total_length;
        let Ok(first_slot) = u32::try_from(start / IndexEntry::PACKED) else {
            refuse!("the index has over four billion entries");
        };
        memory.total_length += packed.len();
        if memory.total_length <= IN_MEMORY {
            memory.bytes.reserve_exact(IN_MEMORY - start);
            memory.bytes.extend_from_slice(packed);
            return Ok(first_slot);
        }
        let offset = (start - memory.bytes.len()) as u64;
        drop(memory);
        self.file.write_all_at(packed, offset).map_err(scratch_error)?;
        Ok(first_slot)
    }

    pub(super) fn get(&self, slot: u32) -> Result<IndexEntry> {
        let mut packed = [0; IndexEntry::PACKED];
        self.read_packed(slot, &mut packed)?;
        Ok(IndexEntry::unpack(&packed))
    }

    /// For entries that were appended together.
    pub(super) fn read(&self, first_slot: u32, count: usize) -> Result<Vec<IndexEntry>> {
        let mut packed = vec![0; count * IndexEntry::PACKED];
        self.read_packed(first_slot, &mut packed)?;
        let (entries, _) = packed.as_chunks();
        Ok(entries.iter().map(IndexEntry::unpack).collect())
    }

    fn read_packed(&self, slot: u32, packed: &mut [u8]) -> Result<()> {
        let memory = self.memory.read();
        let start = slot as usize * IndexEntry::PACKED;
        if start < memory.bytes.len() {
            packed.copy_from_slice(&memory.bytes[start..start + packed.len()]);
        } else {
            let offset = (start - memory.bytes.len()) as u64;
            self.file.read_exact_at(packed, offset).map_err(scratch_error)?;
        }
        Ok(())
    }

    /// The first of the candidate slots that holds `content`, with its entry.
    pub(super) fn find(
        &self,
        content: ContentHash,
        slots: impl Iterator<Item = u32>,
    ) -> Result<Option<(u32, IndexEntry)>> {
        for slot in slots {
            let entry = self.get(slot)?;
            if entry.content == content {
                return Ok(Some((slot, entry)));
            }
        }
        Ok(None)
    }
}
