//! Looks paths up in the job's latest snapshot.

use std::sync::Arc;

use crate::format::path::{PathKey, TreePath};
use crate::repository::snapshots::StoredSnapshot;
use crate::repository::trees::{Cursor, Entry, Selection, Walk};
use crate::repository::{Reader, Result};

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

    pub(super) fn find(&mut self, key: &PathKey) -> Result<Option<Entry>> {
        let Some(stored) = self.stored else { return Ok(None) };
        let start_walk = || Walk::new(self.reader, &stored.snapshot, Selection::default());
        let cursor = match self.cursor.take() {
            Some(cursor) if *key > self.last_key => cursor,
            // A cursor cannot go back.
            Some(_) => Cursor::new(start_walk()?),
            None => Cursor::new(start_walk()?.prefetched()?),
        };
        self.last_key.clone_from(key);
        self.cursor.insert(cursor).find(key)
    }

    /// Whether damage may be why `find` has just found nothing.
    pub(super) fn is_damaged_at(&self, key: &PathKey) -> bool {
        self.cursor.as_ref().is_some_and(|cursor| cursor.damage_at(key).is_some())
    }

    /// The folders that lead to a path, the path itself, and all under it.
    pub(super) fn walk_to(&self, path: &TreePath) -> Result<Option<Walk>> {
        let Some(stored) = self.stored else { return Ok(None) };
        let walk = Walk::new(self.reader, &stored.snapshot, Selection::of(&[path.to_owned()]))?;
        Ok(Some(walk.prefetched()?))
    }
}
