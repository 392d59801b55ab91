//! Looks paths up in a snapshot.

use super::{Entry, Walk, WalkItem};
use crate::format::path::PathKey;
use crate::repository::{Damage, Result};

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

    /// What cannot be read is not found: ask [`Cursor::damage_at`] before calling it absent.
    pub(crate) fn find(&mut self, key: &PathKey) -> Result<Option<Entry>> {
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

    /// The damage, if any, that may be why `find` did not find this key.
    pub(crate) fn damage_at(&self, key: &PathKey) -> Option<&Damage> {
        self.walk.damage_at(key)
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
