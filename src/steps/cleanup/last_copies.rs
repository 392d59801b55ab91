//! Finds the files that would exist nowhere once a snapshot is gone.
//!
//! Only a later snapshot counts as another holder. An earlier one may have the file as an ordinary one that was
//! still in the source, and nothing would then stop it from expiring in its turn.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::Result;

use crate::format::ContentHash;
use crate::format::attributes::Mark;
use crate::format::path::PathKey;
use crate::repository::Repository;
use crate::repository::history::Stored;
use crate::repository::holdings::Holdings;
use crate::repository::walk::{Entry, Selection, Step, Walk};

pub struct File {
    pub path: Vec<u8>,
    pub content: ContentHash,
}

/// What one snapshot holds and no later one does.
#[derive(Default)]
pub struct Holding {
    /// Files that were removed from the source.
    pub only_copies: Vec<File>,
    /// Files that later runs could not read.
    pub last_versions: Vec<File>,
    /// Part of the snapshot cannot be read, so there may be more.
    pub is_partial: bool,
}

impl Holding {
    /// Why the snapshot must stay, if it must.
    pub fn reason(&self) -> Option<&'static str> {
        if !self.only_copies.is_empty() {
            Some("holds a file's only copy")
        } else if !self.last_versions.is_empty() {
            Some("holds the last version of a file that could not be read")
        } else if self.is_partial {
            Some("is damaged, and may hold a file's only copy")
        } else {
            None
        }
    }
}

/// Takes one job's snapshots, newest first.
pub struct LastCopies<'a> {
    repository: &'a Arc<Repository>,
    held: Holdings,
    /// Snapshots that stay and are not in `held` yet. Most cleanups never need to read them.
    unread: Vec<&'a Stored>,
    /// The paths that the newest snapshot lacks altogether.
    left_out: HashSet<PathKey>,
}

impl<'a> LastCopies<'a> {
    pub fn new(repository: &'a Arc<Repository>, newest: Option<&Stored>) -> Result<Self> {
        let left_out = match newest {
            Some(newest) => left_out(repository, newest)?,
            None => HashSet::new(),
        };
        Ok(Self { repository, held: Holdings::default(), unread: Vec::new(), left_out })
    }

    pub fn note_staying(&mut self, stored: &'a Stored) {
        self.unread.push(stored);
    }

    pub fn holding_of(&mut self, stored: &Stored) -> Result<Holding> {
        let mut holding = Holding::default();
        let has_only_copies = stored.origin().is_some_and(|origin| origin.only_copy);
        let has_marks = stored.origin().is_some_and(|origin| origin.marked > 0);
        if !has_only_copies && !has_marks && self.left_out.is_empty() {
            return Ok(holding);
        }
        for later in self.unread.drain(..) {
            self.held.add(self.repository, later)?;
        }
        // Version 0.1.0 did not say which files were the only copies, so there any file may be one.
        let any_may_be_only_copy = has_only_copies && !names_only_copies(self.repository, stored)?;
        let mut walk = Walk::new(self.repository, &stored.snapshot, Selection::default())?;
        while let Some(step) = walk.next() {
            let Step::Entry(entry) = step? else {
                holding.is_partial = true;
                continue;
            };
            if self.held.has_folder(&entry) {
                walk.skip_folder();
            }
            let Some(line) = entry.file() else { continue };
            if self.held.has_content(line.content) {
                continue;
            }
            if any_may_be_only_copy || is_only_copy(&entry) {
                holding.only_copies.push(File { path: entry.path, content: line.content });
            } else if self.could_not_be_read(&entry) && !self.held.has_path(&entry.key) {
                holding.last_versions.push(File { path: entry.path, content: line.content });
            }
        }
        Ok(holding)
    }

    fn could_not_be_read(&self, entry: &Entry) -> bool {
        matches!(entry.mark(), Some(Mark::CarriedOver { .. }))
            || entry.key.lineage().any(|key| self.left_out.contains(&key))
    }
}

fn is_only_copy(entry: &Entry) -> bool {
    entry.record.as_ref().is_some_and(|record| record.only_copy)
}

fn names_only_copies(repository: &Arc<Repository>, stored: &Stored) -> Result<bool> {
    for step in Walk::new(repository, &stored.snapshot, Selection::default())? {
        if matches!(step?, Step::Entry(entry) if is_only_copy(&entry)) {
            return Ok(true);
        }
    }
    Ok(false)
}

fn left_out(repository: &Arc<Repository>, stored: &Stored) -> Result<HashSet<PathKey>> {
    let mut keys = HashSet::new();
    let Some(origin) = stored.origin().filter(|origin| !origin.complete) else { return Ok(keys) };
    if origin.marked == 0 {
        // Version 0.1.0 did not say what it left out, so it may be anything under the root.
        keys.insert(PathKey::default());
        return Ok(keys);
    }
    for step in Walk::new(repository, &stored.snapshot, Selection::default())? {
        if let Step::Entry(entry) = step?
            && entry.is_left_out()
        {
            keys.insert(entry.key);
        }
    }
    Ok(keys)
}
