//! Looks at what the target has under each entry's name, and finds the content of what it lacks. It runs in parallel.

use std::io;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::format::TreeHash;
use crate::format::filetree::{FileLine, Form};
use crate::format::shard::IndexEntry;
use crate::platform::{self, Attributes, Dir, FolderCursor, Kind, Root, Stat};
use crate::repository::trees::{Entry, prefetch_trees};
use crate::repository::{Damage, Error, Index, Reader, Result};
use crate::source::reading::{ReadError, SourceFile};
use crate::steps::restore::split::comparison;

/// What the target has under an entry's name, or under a name that its file system takes for the same.
pub(super) enum TargetState {
    Absent,
    Matching(ExistingEntry),
    /// Something with another kind or content. This is its kind.
    Different(Kind),
    Unreadable(io::Error),
}

/// Something in the target that has an entry's kind and content.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct ExistingEntry {
    pub stat: Stat,
    pub has_same_attributes: bool,
    /// The sync of the whole file system does not cover it.
    pub needs_own_sync: bool,
    /// An earlier restore has left an unfinished version of it.
    pub has_leftover: bool,
}

/// Where a content is.
pub(super) enum ContentLocation {
    Known(IndexEntry),
    Lost(Damage),
    /// It is split, and this is its top piece list.
    InPieces(TreeHash),
}

pub(super) struct InspectedEntry {
    pub entry: Entry,
    pub state: TargetState,
    /// It is looked up only for a file that the target lacks.
    pub location: Option<ContentLocation>,
}

enum CompareError {
    /// It concerns this one entry.
    Unreadable(io::Error),
    Failed(Error),
}

impl From<ReadError> for CompareError {
    fn from(error: ReadError) -> Self {
        match error {
            ReadError::Unreadable(error) => Self::Unreadable(error),
            ReadError::Stopped(stopped) => Self::Failed(stopped.into()),
        }
    }
}

pub(super) struct Inspector {
    pub reader: Arc<Reader>,
    pub index: Index,
    /// `None` if the target does not exist yet.
    pub root: Option<Root>,
}

impl Inspector {
    pub(crate) fn inspect_batch(&self, batch: Vec<Entry>) -> Result<Vec<InspectedEntry>> {
        let mut cursor = self.root.clone().map(FolderCursor::new);
        let mut inspected = Vec::with_capacity(batch.len());
        for entry in batch {
            let state = match &mut cursor {
                Some(cursor) if !self.is_top(&entry) => self.target_state(cursor, &entry)?,
                _ => TargetState::Absent,
            };
            let location = match entry.file() {
                Some(file) if !matches!(state, TargetState::Matching(_)) => Some(self.locate(file)?),
                _ => None,
            };
            inspected.push(InspectedEntry { entry, state, location });
        }
        Ok(inspected)
    }

    /// Whether the entry stands for the target itself, or in place for one of a table's sources.
    pub(crate) fn is_top(&self, entry: &Entry) -> bool {
        entry.key.is_root() || matches!(&self.root, Some(Root::Named(tops)) if tops.contains_key(entry.path.as_bytes()))
    }

    pub(crate) fn locate(&self, file: FileLine) -> Result<ContentLocation> {
        if let Some(list) = file.piece_list() {
            // The planner takes one file at a time, so the lists are fetched here, where many files are at once.
            prefetch_trees(&self.reader, std::iter::once(list))?;
            return Ok(ContentLocation::InPieces(list));
        }
        match self.index.require(file.content) {
            Ok(indexed) => Ok(ContentLocation::Known(indexed)),
            Err(Error::Damage(damage)) => Ok(ContentLocation::Lost(damage)),
            Err(error) => Err(error),
        }
    }

    pub(crate) fn target_state(&self, cursor: &mut FolderCursor, entry: &Entry) -> Result<TargetState> {
        match self.compare(cursor, entry) {
            Ok(state) => Ok(state),
            // Whatever is in the way of a folder is dealt with at that folder.
            Err(CompareError::Unreadable(error)) if platform::is_absence(&error) => Ok(TargetState::Absent),
            Err(CompareError::Unreadable(error)) => Ok(TargetState::Unreadable(error)),
            // Planning the file meets the same damage to its piece lists, and reports it.
            Err(CompareError::Failed(Error::Damage(_))) => Ok(TargetState::Absent),
            Err(CompareError::Failed(error)) => Err(error),
        }
    }

    fn compare(&self, cursor: &mut FolderCursor, entry: &Entry) -> Result<TargetState, CompareError> {
        let (dir, name) = cursor.parent_of(&entry.path).map_err(CompareError::Unreadable)?;
        let stat = dir.stat(name).map_err(CompareError::Unreadable)?;
        if stat.kind != entry.kind || !self.has_same_content(&dir, name, stat, entry)? {
            return Ok(TargetState::Different(stat.kind));
        }
        let has_same_attributes = has_same_attributes(&dir, name, &stat, entry);
        let needs_own_sync = !dir.has_reliable_syncfs();
        let is_split = entry.file().is_some_and(|file| file.form == Form::Split);
        let has_leftover = is_split && dir.stat(&platform::partial_name(name)).is_ok();
        Ok(TargetState::Matching(ExistingEntry { stat, has_same_attributes, needs_own_sync, has_leftover }))
    }

    fn has_same_content(&self, dir: &Dir, name: &[u8], stat: Stat, entry: &Entry) -> Result<bool, CompareError> {
        match (entry.kind, &entry.record) {
            (Kind::File, Some(record)) if record.size != stat.size => Ok(false),
            (Kind::File, _) => {
                let Some(file) = entry.file() else { return Ok(false) };
                let existing = SourceFile::open(dir, name, stat, &self.reader.monitor)?;
                if let Some(list) = file.piece_list() {
                    return comparison::is_identical(&self.reader, list, &existing.file, stat.size)
                        .map_err(CompareError::Failed);
                }
                Ok(existing.content_hash(self.reader.hasher())? == Some(file.content))
            }
            (Kind::Symlink, Some(record)) => {
                let target = dir.read_link(name).map_err(CompareError::Unreadable)?;
                Ok(target == record.target)
            }
            // A device's number is recorded in place of a size.
            (Kind::CharacterDevice | Kind::BlockDevice, Some(record)) => Ok(record.size == stat.rdev),
            _ => Ok(true),
        }
    }
}

fn has_same_attributes(dir: &Dir, name: &[u8], stat: &Stat, entry: &Entry) -> bool {
    let Some(record) = &entry.record else { return false };
    let Ok(xattrs) = dir.xattrs_of(name) else { return false };
    Attributes::new(stat, xattrs) == record.attributes
}
