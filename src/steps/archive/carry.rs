//! Copies entries of the job's latest snapshot into the new one: what cannot be read now, and the files that only
//! pointers in an excluded folder stand for.

use std::io;

use super::context::RunContext;
use super::previous::PreviousSnapshot;
use super::recorder::Recorder;
use crate::format::attributes::{Mark, Record};
use crate::format::path::{PathKey, TreePath};
use crate::platform::{self, Attributes, FolderCursor, Kind};
use crate::repository::Result;
use crate::repository::chunks::{ChunkWriter, Placement};
use crate::repository::snapshots::StoredSnapshot;
use crate::repository::trees::{Entry, TreeUploader, WalkItem};
use crate::source::pointers::PointerFile;
use crate::source::scan::EntryLocation;

pub(super) struct CarryOver<'a> {
    pub context: &'a RunContext,
    pub previous: &'a PreviousSnapshot<'a>,
    pub recorder: &'a mut Recorder,
}

impl CarryOver<'_> {
    /// Gives a path, and all under it, its last version. `last` is its own entry. Returns the name of the snapshot
    /// whose run read it, or `None` if there is no version to keep.
    pub(super) fn carry_over(&mut self, location: &EntryLocation, last: Entry) -> Result<Option<String>> {
        let is_folder = last.kind == Kind::Folder;
        let from = self.carry_entry(last)?;
        if is_folder {
            self.for_each_under(location, |carry, entry| {
                carry.carry_entry(entry)?;
                Ok(())
            })?;
        }
        Ok(from)
    }

    fn carry_entry(&mut self, entry: Entry) -> Result<Option<String>> {
        let Some(stored) = self.previous.stored else { return Ok(None) };
        let Some(mut record) = restorable_record(&self.context.chunks, &self.context.trees, &entry)? else {
            self.recorder.leave_out(&entry.key, &entry.path, entry.kind)?;
            return Ok(None);
        };
        let from = mark_as_carried(&mut record, stored);
        self.recorder.add(&entry.key, &entry.path, &record, entry.file())?;
        Ok(Some(from))
    }

    /// Keeps the files under a folder that is not scanned, as long as only their pointers are there. `folder` is
    /// its last entry, unless it has been recorded already.
    pub(super) fn keep_lone_pointers(&mut self, location: &EntryLocation, folder: Option<Entry>) -> Result<()> {
        let mut folders = FolderCursor::new(self.context.source.open()?);
        // The folders above the current entry, each recorded only once a file needs it.
        let mut unrecorded = Vec::from_iter(folder);
        self.for_each_under(location, |carry, entry| {
            unrecorded.retain(|folder| folder.key.contains(&entry.key));
            if entry.kind == Kind::Folder {
                unrecorded.push(entry);
            } else if entry.file().is_some() && is_lone_pointer(&mut folders, &entry) {
                for folder in unrecorded.drain(..) {
                    carry.copy_entry(&folder)?;
                }
                carry.copy_entry(&entry)?;
            }
            Ok(())
        })
    }

    fn copy_entry(&mut self, entry: &Entry) -> Result<()> {
        let Some(mut record) = restorable_record(&self.context.chunks, &self.context.trees, entry)? else {
            let message = "left out: there is only a pointer, and the repository lacks its content";
            self.recorder.warnings.add(&entry.path, message.into())?;
            return self.recorder.leave_out(&entry.key, &entry.path, entry.kind);
        };
        record.mark = None;
        if entry.kind == Kind::File {
            record.only_copy = true;
            self.recorder.report.pointer_only += 1;
        }
        self.recorder.add(&entry.key, &entry.path, &record, entry.file())
    }

    fn for_each_under(
        &mut self,
        location: &EntryLocation,
        mut visit: impl FnMut(&mut Self, Entry) -> Result<()>,
    ) -> Result<()> {
        let Some(mut walk) = self.previous.walk_to(&location.path)? else { return Ok(()) };
        while let Some(item) = walk.next_item()? {
            match item {
                WalkItem::Damaged { damage, .. } => {
                    self.recorder.report.complete = false;
                    let message = format!("a part of its last version cannot be kept, since {damage}");
                    self.recorder.warnings.add(&location.path, message)?;
                }
                WalkItem::Entry(entry) if entry.key == location.key || !location.key.contains(&entry.key) => {}
                // Its true name was lost with its attributes, and its stand-in would sort elsewhere.
                WalkItem::Entry(entry) if PathKey::of(&entry.path, entry.kind == Kind::Folder) != entry.key => {
                    walk.skip_folder();
                }
                WalkItem::Entry(entry) => visit(self, entry)?,
            }
        }
        Ok(())
    }
}

/// For a record of the snapshot `stored`. Returns the name of the snapshot whose run read the path.
pub(super) fn mark_as_carried(record: &mut Record, stored: &StoredSnapshot) -> String {
    let from = match &record.mark {
        Some(Mark::CarriedOver { from }) => from.clone(),
        _ => stored.name.clone(),
    };
    // An unsteady version must not come to pass for a good one.
    if !matches!(record.mark, Some(Mark::Unsteady { .. })) {
        record.mark = Some(Mark::CarriedOver { from: from.clone() });
    }
    from
}

/// `None` if the earlier snapshot could not give this entry back either.
pub(super) fn restorable_record(chunks: &ChunkWriter, trees: &TreeUploader, entry: &Entry) -> Result<Option<Record>> {
    if entry.is_left_out() {
        return Ok(None);
    }
    let mut size = Some(0);
    if entry.kind == Kind::File {
        size = stored_size(chunks, trees, entry)?;
    }
    Ok(size.map(|size| entry.record.clone().unwrap_or_else(|| private_record(entry, size))))
}

/// A damaged chunk may yet be put back, so a file that needs one keeps its place in the snapshot.
fn stored_size(chunks: &ChunkWriter, trees: &TreeUploader, entry: &Entry) -> Result<Option<u64>> {
    let Some(file) = entry.file() else { return Ok(None) };
    if let Some(list) = file.piece_list() {
        let is_indexed = |piece| Ok(!matches!(chunks.locate(piece)?, Placement::Absent));
        return Ok(trees.find_split(list, is_indexed)?.map(|split| split.size));
    }
    Ok(match chunks.locate(file.content)? {
        Placement::Committed(indexed) | Placement::Damaged(indexed) => Some(indexed.size),
        Placement::Uploading { size } => Some(size),
        Placement::Absent => None,
    })
}

/// For an entry of Arius, which keeps no attributes.
fn private_record(entry: &Entry, size: u64) -> Record {
    let mode = if entry.kind == Kind::Folder { 0o700 } else { 0o600 };
    let unix =
        platform::UnixAttributes { mode, uid: platform::user_id(), gid: platform::group_id(), xattrs: Vec::new() };
    let mtime = entry.file().map(|file| file.modified).unwrap_or_default();
    let attributes = Attributes { mtime, unix: Some(unix) };
    Record { size, ..Record::new(entry.kind, attributes) }
}

/// Where the folder cannot be read, a file is taken to be what it was last time.
fn is_lone_pointer(folders: &mut FolderCursor, entry: &Entry) -> bool {
    match has_pointer_and_no_file(folders, &entry.path) {
        Ok(is_lone) => is_lone,
        Err(error) if platform::is_absence(&error) => false,
        Err(_) => entry.record.as_ref().is_some_and(|record| record.only_copy),
    }
}

fn has_pointer_and_no_file(folders: &mut FolderCursor, path: &TreePath) -> io::Result<bool> {
    let (dir, name) = folders.parent_of(path)?;
    let has_pointer = dir.stat_if_present(&PointerFile::name_for(name, None))?.is_some();
    Ok(has_pointer && dir.stat_if_present(name)?.is_none())
}
