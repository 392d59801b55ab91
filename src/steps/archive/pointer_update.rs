//! What is to be done to one file of the source once the snapshot is committed.

use serde::{Deserialize, Serialize};

use super::OnDisk;
use super::stages::HashedFile;
use crate::format::filetree::stored_time;
use crate::format::path::TreePathBuf;
use crate::format::pieces::PieceSize;
use crate::format::{ContentHash, pointer};
use crate::platform::{Attributes, Stat};
use crate::source::pointers::PointerFile;
use crate::source::scan::EntryLocation;

#[derive(Serialize, Deserialize)]
pub(super) struct PointerUpdate {
    pub pointer_path: TreePathBuf,
    /// What the pointer that is there names.
    pub old_content: Option<ContentHash>,
    pub content: ContentHash,
    pub attributes: Attributes,
    /// The pointer is missing or out of date.
    pub is_pointer_stale: bool,
    pub to_remove: Option<ArchivedFile>,
}

/// A file as the snapshot has it.
#[derive(Serialize, Deserialize)]
pub(super) struct ArchivedFile {
    pub path: TreePathBuf,
    pub pointer_name: Vec<u8>,
    pub stat: Stat,
    pub length: u64,
    pub content: ContentHash,
    /// `None` if it is stored whole.
    pub piece_size: Option<PieceSize>,
}

impl PointerUpdate {
    /// `None` if there is nothing to do. `pointer` is the one that lies beside the file.
    pub(super) fn for_file(
        location: &EntryLocation,
        file: HashedFile,
        pointer: Option<&PointerFile>,
        on_disk: OnDisk,
        may_remove: bool,
    ) -> Option<Self> {
        let stat = file.row.stat;
        let content = file.row.content;
        let attributes = file.record.attributes;
        if on_disk == OnDisk::Files {
            let legacy = pointer.filter(|pointer| pointer.legacy)?;
            return Some(Self::upgrade_pointer(location, Attributes { mtime: legacy.mtime, ..attributes }, legacy));
        }
        let is_pointer_stale = pointer.is_none_or(|pointer| !is_current(pointer, content, &stat));
        let mut to_remove = None;
        if may_remove && matches!(on_disk, OnDisk::Pointers { .. }) {
            let pointer_name = PointerFile::name_for(location.name(), pointer);
            let length = file.record.size;
            to_remove = Some(ArchivedFile {
                path: location.path.clone(),
                pointer_name,
                stat,
                length,
                content,
                piece_size: file.piece_size,
            });
        }
        if !is_pointer_stale && to_remove.is_none() {
            return None;
        }
        Some(Self {
            pointer_path: PointerFile::name_for(&location.path, pointer).into(),
            old_content: pointer.map(|pointer| pointer.content),
            content,
            attributes,
            is_pointer_stale,
            to_remove,
        })
    }

    /// Rewrites a pointer of Arius 5 in today's form, with the same meaning.
    pub(super) fn upgrade_pointer(location: &EntryLocation, attributes: Attributes, pointer: &PointerFile) -> Self {
        Self {
            pointer_path: PointerFile::name_for(&location.path, Some(pointer)).into(),
            old_content: Some(pointer.content),
            content: pointer.content,
            attributes,
            is_pointer_stale: true,
            to_remove: None,
        }
    }

    pub(super) fn can_have_pointer(&self) -> bool {
        pointer::target_name(self.pointer_path.file_name()).is_some_and(PointerFile::can_stand_for)
    }
}

fn is_current(pointer: &PointerFile, content: ContentHash, file: &Stat) -> bool {
    // A pointer may be more private than its file, where it could not be given the same group.
    let extra_permissions = pointer.mode & !PointerFile::mode_for(file.mode);
    // Arius sets times in steps of 100 ns.
    let has_same_time = stored_time(pointer.mtime) == stored_time(file.mtime);
    !pointer.legacy && pointer.content == content && has_same_time && extra_permissions == 0
}
