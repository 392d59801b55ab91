//! Looks paths up in the job's latest snapshot.

use std::sync::Arc;

use crate::format::path::{PathKey, TreePath};
use crate::repository::snapshots::StoredSnapshot;
use crate::repository::trees::{Cursor, Entry, PathLookup, Selection, Walk};
use crate::repository::{Reader, Result};

/// What the latest snapshot has at one path.
pub(super) struct LastVersion {
    /// As much of it as can be read.
    pub entry: Option<Entry>,
    /// The snapshot is damaged here, so a missing entry, or a missing part of one, proves nothing.
    pub is_damaged: bool,
}

/// It reads nothing until it is asked, and is quick only if asked in the order of the keys.
pub(super) struct PreviousSnapshot<'a> {
    reader: &'a Arc<Reader>,
    /// `None` before the job's first snapshot.
    pub stored: Option<&'a StoredSnapshot>,
    cursor: Option<Cursor>,
    last_key: PathKey,
}

impl<'a> PreviousSnapshot<'a> {
    pub(super) fn new(reader: &'a Arc<Reader>, stored: Option<&'a StoredSnapshot>) -> Self {
        Self { reader, stored, cursor: None, last_key: PathKey::default() }
    }

    pub(super) fn find(&mut self, key: &PathKey) -> Result<LastVersion> {
        let Some(stored) = self.stored else { return Ok(LastVersion { entry: None, is_damaged: false }) };
        let start_walk = || Walk::new(self.reader, &stored.snapshot, Selection::default());
        let cursor = match self.cursor.take() {
            Some(cursor) if *key > self.last_key => cursor,
            // A cursor cannot go back.
            Some(_) => Cursor::new(start_walk()?),
            None => Cursor::new(start_walk()?.prefetched()?),
        };
        self.last_key.clone_from(key);
        Ok(match self.cursor.insert(cursor).find(key)? {
            PathLookup::Found(entry) => LastVersion { entry: Some(entry), is_damaged: false },
            PathLookup::Absent => LastVersion { entry: None, is_damaged: false },
            PathLookup::Damaged { partial, .. } => LastVersion { entry: partial, is_damaged: true },
        })
    }

    /// The folders that lead to a path, the path itself, and all under it.
    pub(super) fn walk_to(&self, path: &TreePath) -> Result<Option<Walk>> {
        let Some(stored) = self.stored else { return Ok(None) };
        let walk = Walk::new(self.reader, &stored.snapshot, Selection::of(&[path.to_owned()]))?;
        Ok(Some(walk.prefetched()?))
    }
}
