//! Looks paths up in the job's latest snapshot.

use std::sync::Arc;

use anyhow::Result;

use crate::format::path::PathKey;
use crate::repository::Repository;
use crate::repository::history::Stored;
use crate::repository::walk::{Cursor, Entry, Selection, Walk};

/// It reads nothing until it is asked, and is quick only if asked in the order of the keys.
pub struct Previous<'a> {
    repository: &'a Arc<Repository>,
    pub stored: Option<&'a Stored>,
    cursor: Option<Cursor>,
    last_key: PathKey,
}

impl<'a> Previous<'a> {
    pub fn new(repository: &'a Arc<Repository>, stored: Option<&'a Stored>) -> Self {
        Self { repository, stored, cursor: None, last_key: PathKey::default() }
    }

    pub fn find(&mut self, key: &PathKey) -> Result<Option<Entry>> {
        let Some(stored) = self.stored else { return Ok(None) };
        if self.cursor.is_none() {
            let walk = Walk::new(self.repository, &stored.snapshot, Selection::default())?;
            self.cursor = Some(Cursor::new(walk.prefetched()?));
        } else if *key <= self.last_key {
            self.cursor = Some(Cursor::new(Walk::new(self.repository, &stored.snapshot, Selection::default())?));
        }
        self.last_key.clone_from(key);
        self.cursor.as_mut().map_or(Ok(None), |cursor| cursor.find(key))
    }

    /// Whether damage may be why `find` has just found nothing.
    pub fn is_damaged_at(&self, key: &PathKey) -> bool {
        self.cursor.as_ref().is_some_and(|cursor| cursor.damage_at(key).is_some())
    }

    /// The folders that lead to a path, the path itself, and all under it.
    pub fn walk_to(&self, path: &[u8]) -> Result<Option<Walk>> {
        let Some(stored) = self.stored else { return Ok(None) };
        Ok(Some(Walk::new(self.repository, &stored.snapshot, Selection::of(&[path.to_vec()]))?.prefetched()?))
    }
}
