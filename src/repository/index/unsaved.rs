//! Finds the entries that have been added and not yet saved, at about twelve bytes each.

use hashbrown::HashTable;

/// The start of each hash, and its slot in the table.
#[derive(Default)]
pub(super) struct Unsaved(HashTable<(u32, u32)>);

impl Unsaved {
    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn insert(&mut self, start: u32, slot: u32) {
        self.0.insert_unique(spread(start), (start, slot), |(start, _)| spread(*start));
    }

    /// The slots of the hashes that start so, the latest first.
    pub fn slots(&self, start: u32) -> impl Iterator<Item = u32> {
        let alike = self.0.iter_hash(spread(start)).filter(|(other, _)| *other == start);
        let mut slots: Vec<_> = alike.map(|(_, slot)| *slot).collect();
        slots.sort_unstable();
        slots.into_iter().rev()
    }

    pub fn sorted(&self) -> Vec<(u32, u32)> {
        let mut all: Vec<_> = self.0.iter().copied().collect();
        all.sort_unstable();
        all
    }
}

/// The table looks at both ends of a hash.
fn spread(start: u32) -> u64 {
    u64::from(start) << 32 | u64::from(start)
}
