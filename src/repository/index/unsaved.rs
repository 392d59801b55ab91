//! Finds the entries that have been added and not yet saved, at about twelve bytes each.

use hashbrown::HashTable;

#[derive(Default)]
pub(super) struct Unsaved(HashTable<UnsavedEntry>);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct UnsavedEntry {
    /// The first 32 bits of its content's hash.
    leading_bits: u32,
    /// Where the whole entry is in the table.
    pub slot: u32,
}

impl UnsavedEntry {
    /// How many leading bits the two hashes are known to share.
    pub(super) fn bits_in_common_with(&self, other: &Self) -> usize {
        (self.leading_bits ^ other.leading_bits).leading_zeros() as usize
    }
}

impl Unsaved {
    pub(super) fn count(&self) -> usize {
        self.0.len()
    }

    pub(super) fn insert(&mut self, leading_bits: u32, slot: u32) {
        let entry = UnsavedEntry { leading_bits, slot };
        self.0.insert_unique(table_hash(leading_bits), entry, |entry| table_hash(entry.leading_bits));
    }

    /// The slots of the entries whose hashes start with these bits, the latest first.
    pub(super) fn slots(&self, leading_bits: u32) -> impl Iterator<Item = u32> {
        let candidates = self.0.iter_hash(table_hash(leading_bits));
        let matching = candidates.filter(|entry| entry.leading_bits == leading_bits);
        let mut slots: Vec<_> = matching.map(|entry| entry.slot).collect();
        slots.sort_unstable();
        slots.into_iter().rev()
    }

    pub(super) fn sorted(&self) -> Vec<UnsavedEntry> {
        let mut entries: Vec<_> = self.0.iter().copied().collect();
        entries.sort_unstable();
        entries
    }
}

/// The hash table uses both the highest and the lowest bits of a hash, so the 32 bits go into both halves.
fn table_hash(leading_bits: u32) -> u64 {
    let bits = u64::from(leading_bits);
    (bits << 32) | bits
}
