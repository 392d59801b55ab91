//! Reads the snapshot back from the store, to see that it leads to a file before that file is removed.
//!
//! An archive takes a filetree for stored once a listing names it. One that has rotted since would leave the removed
//! file's content in the repository with no path to it.

use std::collections::HashSet;
use std::sync::Arc;

use super::pointer_update::ArchivedFile;
use crate::format::path::{PathKey, TreePathBuf};
use crate::format::snapshot::Snapshot;
use crate::repository::chunks::ChunkWriter;
use crate::repository::trees::{Cursor, PathLookup, Selection, Walk};
use crate::repository::{Damage, Reader, Result};

pub(super) struct SnapshotCheck<'a> {
    chunks: &'a ChunkWriter,
    snapshot: &'a Snapshot,
    /// It has no cache, which would hide damage.
    reader: Arc<Reader>,
    /// Opened when it is first needed.
    cursor: Option<Cursor>,
}

impl<'a> SnapshotCheck<'a> {
    pub(super) fn new(chunks: &'a ChunkWriter, snapshot: &'a Snapshot) -> Result<Self> {
        Ok(Self { chunks, snapshot, reader: chunks.writer.without_cache()?, cursor: None })
    }

    /// The paths of those files that the snapshot cannot restore. The files must come in the order of the scan.
    pub(super) fn unrestorable(&mut self, files: &[&ArchivedFile]) -> Result<HashSet<TreePathBuf>> {
        let paths: Vec<_> = files.iter().map(|file| file.path.clone()).collect();
        // From a remote store, this fetches the filetrees many at a time, and the cursor then finds them at hand.
        Walk::new(&self.reader, self.snapshot, Selection::of(&paths))?.prefetched()?;
        let mut cursor = match self.cursor.take() {
            Some(cursor) => cursor,
            None => Cursor::new(Walk::new(&self.reader, self.snapshot, Selection::default())?),
        };
        let mut unrestorable = HashSet::new();
        for file in files {
            match cursor.find(&PathKey::of(&file.path, false))? {
                PathLookup::Found(entry) if entry.file().is_some_and(|line| line.content == file.content) => continue,
                PathLookup::Found(_) | PathLookup::Absent => {}
                PathLookup::Damaged { damage, .. } => self.note_damage(&damage)?,
            }
            unrestorable.insert(file.path.clone());
        }
        self.cursor = Some(cursor);
        Ok(unrestorable)
    }

    fn note_damage(&self, damage: &Damage) -> Result<()> {
        let marks = &self.chunks.damage_flags;
        if !marks.contains(damage.blob()) {
            self.chunks.writer.monitor.notice(format!("{damage}; the next run stores it again"));
            marks.add(&self.chunks.writer, damage.blob())?;
        }
        Ok(())
    }
}
