//! Finds the files that would exist nowhere once a snapshot is gone.
//!
//! Only a later snapshot counts as another holder. An earlier one may have the file as an ordinary one that was
//! still in the source, and nothing would then stop it from expiring in its turn.

use std::collections::HashSet;
use std::sync::Arc;

use super::retention::{Decision, Reason};
use crate::format::ContentHash;
use crate::format::attributes::Mark;
use crate::format::path::{PathKey, TreePathBuf};
use crate::repository::snapshots::StoredSnapshot;
use crate::repository::trees::{Entry, HeldFiles, Selection, Walk, WalkItem};
use crate::repository::{Reader, Result};

/// Keeps each expiring snapshot that is the last to hold a file that exists nowhere else.
///
/// `snapshots` are one job's kept ones, oldest first, and `decisions` has one for each.
pub(super) fn keep_last_holders(
    reader: &Arc<Reader>,
    snapshots: &[&StoredSnapshot],
    decisions: &mut [Decision],
) -> Result<()> {
    if decisions.iter().all(|decision| decision.keep) {
        return Ok(());
    }
    let mut finder = LastCopyFinder::new(reader, snapshots.last().copied())?;
    for (stored, decision) in snapshots.iter().zip(decisions).rev() {
        if !decision.keep
            && let Some(reason) = finder.find(stored)?.reason_to_keep()
        {
            decision.keep = true;
            decision.reasons = vec![reason];
        }
        if decision.keep {
            finder.note_staying(stored);
        }
    }
    Ok(())
}

pub(super) struct LastCopy {
    pub path: TreePathBuf,
    pub content: ContentHash,
}

/// The files that one snapshot holds, and that neither a later snapshot nor the source does.
#[derive(Default)]
pub(super) struct LastCopies {
    /// Files that were removed from the source.
    only_copies: Vec<LastCopy>,
    /// Files that later runs could not read.
    last_versions: Vec<LastCopy>,
    /// Part of the snapshot cannot be read, so there may be more.
    pub is_partial: bool,
}

impl LastCopies {
    pub(super) fn into_files(self) -> impl Iterator<Item = LastCopy> {
        self.only_copies.into_iter().chain(self.last_versions)
    }

    fn reason_to_keep(&self) -> Option<Reason> {
        if !self.only_copies.is_empty() {
            Some(Reason::HoldsOnlyCopy)
        } else if !self.last_versions.is_empty() {
            Some(Reason::HoldsLastVersion)
        } else if self.is_partial {
            Some(Reason::MayHoldOnlyCopy)
        } else {
            None
        }
    }
}

/// Takes one job's snapshots, newest first.
pub(super) struct LastCopyFinder<'a> {
    reader: &'a Arc<Reader>,
    /// The files of the later snapshots that stay.
    held: HeldFiles,
    /// Snapshots that stay and are not in `held` yet. Most cleanups never need to read them.
    unread: Vec<&'a StoredSnapshot>,
    /// The paths that the newest snapshot lacks altogether, or may lack.
    left_out: HashSet<PathKey>,
}

impl<'a> LastCopyFinder<'a> {
    pub(super) fn new(reader: &'a Arc<Reader>, newest: Option<&StoredSnapshot>) -> Result<Self> {
        let left_out = match newest {
            Some(newest) => left_out_paths(reader, newest)?,
            None => HashSet::new(),
        };
        Ok(Self { reader, held: HeldFiles::default(), unread: Vec::new(), left_out })
    }

    pub(super) fn note_staying(&mut self, stored: &'a StoredSnapshot) {
        self.unread.push(stored);
    }

    pub(super) fn find(&mut self, stored: &StoredSnapshot) -> Result<LastCopies> {
        let mut found = LastCopies::default();
        let has_only_copies = stored.origin().is_some_and(|origin| origin.only_copy);
        let has_marks = stored.origin().is_some_and(|origin| origin.marked > 0);
        if !has_only_copies && !has_marks && self.left_out.is_empty() {
            return Ok(found);
        }
        for later in self.unread.drain(..) {
            self.held.add(self.reader, &later.snapshot)?;
        }
        // Version 0.1.0 did not say which files were the only copies, so there any file may be one.
        let any_may_be_only_copy = has_only_copies && !names_only_copies(self.reader, stored)?;

        let mut walk = Walk::new(self.reader, &stored.snapshot, Selection::default())?;
        while let Some(item) = walk.next_item()? {
            let WalkItem::Entry(entry) = item else {
                found.is_partial = true;
                continue;
            };
            if self.held.has_folder(&entry) {
                walk.skip_folder();
            }
            let Some(file) = entry.file() else { continue };
            if self.held.has_content(file.content) {
                continue;
            }
            if any_may_be_only_copy || is_only_copy(&entry) {
                found.only_copies.push(LastCopy { path: entry.path, content: file.content });
            } else if self.could_not_be_read(&entry) && !self.held.has_path(&entry.key) {
                found.last_versions.push(LastCopy { path: entry.path, content: file.content });
            }
        }
        Ok(found)
    }

    fn could_not_be_read(&self, entry: &Entry) -> bool {
        let is_carried_over = matches!(entry.mark(), Some(Mark::CarriedOver { .. }));
        is_carried_over || entry.key.lineage().any(|key| self.left_out.contains(&key))
    }
}

fn is_only_copy(entry: &Entry) -> bool {
    entry.record.as_ref().is_some_and(|record| record.only_copy)
}

fn names_only_copies(reader: &Arc<Reader>, stored: &StoredSnapshot) -> Result<bool> {
    let mut walk = Walk::new(reader, &stored.snapshot, Selection::default())?;
    while let Some(entry) = walk.next_entry_ignoring_damage()? {
        if is_only_copy(&entry) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// The root, which stands for all that is under it.
fn every_path() -> HashSet<PathKey> {
    HashSet::from([PathKey::default()])
}

fn left_out_paths(reader: &Arc<Reader>, stored: &StoredSnapshot) -> Result<HashSet<PathKey>> {
    let mut keys = HashSet::new();
    let Some(origin) = stored.origin() else { return Ok(keys) };
    if origin.complete || (origin.partial && origin.marked == 0) {
        return Ok(keys);
    }
    if origin.marked == 0 {
        // Version 0.1.0 did not say what it left out, so it may be anything.
        return Ok(every_path());
    }
    let mut walk = Walk::new(reader, &stored.snapshot, Selection::default())?;
    while let Some(item) = walk.next_item()? {
        match item {
            WalkItem::Entry(entry) if entry.is_left_out() => {
                keys.insert(entry.key);
            }
            WalkItem::Entry(_) => {}
            // The damage may hide marks, so anything may have been left out.
            WalkItem::Damaged { .. } => return Ok(every_path()),
        }
    }
    Ok(keys)
}
