//! Looks paths up in a snapshot.

use super::{Entry, Walk, WalkItem};
use crate::format::path::PathKey;
use crate::repository::{Damage, Result};

/// What a snapshot has at one path.
#[allow(clippy::large_enum_variant, reason = "it is matched at once, and never kept")]
pub(crate) enum PathLookup {
    Found(Entry),
    Absent,
    /// A filetree or segment that covers the path is damaged. The other may still give a part of an entry.
    Damaged {
        partial: Option<Entry>,
        damage: Damage,
    },
}

/// It must be asked in the order of the keys, and reads only the folders that lead to them.
pub(crate) struct Cursor {
    walk: Walk,
    /// The first entry after the last key that was asked for.
    ahead: Option<Entry>,
}

impl Cursor {
    pub(crate) fn new(walk: Walk) -> Self {
        Self { walk, ahead: None }
    }

    pub(crate) fn find(&mut self, key: &PathKey) -> Result<PathLookup> {
        let entry = self.advance_to(key)?;
        if let Some(damage) = self.walk.damage_at(key) {
            return Ok(PathLookup::Damaged { partial: entry, damage: damage.clone() });
        }
        Ok(match entry {
            Some(entry) => PathLookup::Found(entry),
            None => PathLookup::Absent,
        })
    }

    fn advance_to(&mut self, key: &PathKey) -> Result<Option<Entry>> {
        while let Some(entry) = self.next_entry()? {
            if entry.key == *key {
                return Ok(Some(entry));
            }
            if entry.key > *key {
                self.ahead = Some(entry);
                break;
            }
            if !entry.key.contains(key) {
                self.walk.skip_folder();
            }
        }
        Ok(None)
    }

    fn next_entry(&mut self) -> Result<Option<Entry>> {
        if let Some(entry) = self.ahead.take() {
            return Ok(Some(entry));
        }
        while let Some(item) = self.walk.next_item()? {
            if let WalkItem::Entry(entry) = item {
                return Ok(Some(entry));
            }
        }
        Ok(None)
    }
}
