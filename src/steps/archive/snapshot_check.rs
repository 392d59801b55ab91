//! Reads the snapshot, its filetrees and its attributes back from the store, to check that they lead to a file before
//! that file is removed.
//!
//! An archive takes such a blob for stored once a listing names it. One that has rotted since would leave the removed
//! file's content in the repository with no path to it.

use std::collections::HashSet;
use std::sync::Arc;

use super::pointer_update::ArchivedFile;
use crate::format::path::{PathKey, TreePathBuf};
use crate::format::{ContentHash, TreeHash};
use crate::repository::chunks::ChunkWriter;
use crate::repository::trees::{Cursor, PathLookup, Pieces, Selection, Walk};
use crate::repository::{Damage, Error, Reader, Result, snapshots};

const BATCH_PIECES: usize = 16_384;

pub(super) struct SnapshotCheck<'a> {
    chunks: &'a ChunkWriter,
    snapshot_name: &'a str,
    /// Bypasses the state folder's cache, which would hide damage. Its own temporary cache holds what is prefetched.
    reader: Arc<Reader>,
    /// Opened when it is first needed.
    cursor: Option<Cursor>,
}

impl<'a> SnapshotCheck<'a> {
    pub(super) fn new(chunks: &'a ChunkWriter, snapshot_name: &'a str) -> Result<Self> {
        Ok(Self { chunks, snapshot_name, reader: chunks.writer.without_cache()?, cursor: None })
    }

    /// The paths of those files that the snapshot cannot restore. The files must come in the order of the scan.
    pub(super) fn unrestorable(&mut self, files: &[&ArchivedFile]) -> Result<HashSet<TreePathBuf>> {
        let paths: Vec<_> = files.iter().map(|file| file.path.clone()).collect();
        let snapshot = match snapshots::read_from_store(&self.reader, self.snapshot_name) {
            Ok(snapshot) => snapshot,
            Err(Error::Damage(damage)) => {
                self.reader.monitor.notice(format!("{damage}; `arius-run repair` may restore it"));
                self.chunks.writer.state.note_damage()?;
                return Ok(paths.into_iter().collect());
            }
            Err(error) => return Err(error),
        };
        // Where reads are slow, this fetches the paths' filetrees in parallel into the reader's cache, for the cursor.
        Walk::new(&self.reader, &snapshot, Selection::of(&paths))?.prefetched()?;
        let mut cursor = match self.cursor.take() {
            Some(cursor) => cursor,
            None => Cursor::new(Walk::new(&self.reader, &snapshot, Selection::default())?),
        };
        let mut unrestorable = HashSet::new();
        for file in files {
            match cursor.find(&PathKey::of(&file.path, false))? {
                PathLookup::Found(entry) if entry.file().is_some_and(|line| line.content == file.content) => continue,
                PathLookup::Found(_) | PathLookup::Absent => {}
                PathLookup::Damaged { damage, .. } => self.flag(&damage)?,
            }
            unrestorable.insert(file.path.clone());
        }
        self.cursor = Some(cursor);
        Ok(unrestorable)
    }

    /// Reads a split file's lists back, and shows `confirm` its pieces, many at a time. Returns whether all passed.
    pub(super) fn all_pieces(
        &self,
        file: &ArchivedFile,
        mut confirm: impl FnMut(&HashSet<ContentHash>) -> Result<bool>,
    ) -> Result<bool> {
        let mut confirm_all = || -> Result<bool> {
            let mut pieces = Pieces::open(&self.reader, TreeHash(file.content.0))?;
            let mut batch = HashSet::new();
            while let Some(piece) = pieces.next_piece()? {
                batch.insert(piece.content);
                if batch.len() == BATCH_PIECES && !confirm(&std::mem::take(&mut batch))? {
                    return Ok(false);
                }
            }
            Ok(pieces.size() == file.length && confirm(&batch)?)
        };
        match confirm_all() {
            Err(Error::Damage(damage)) => {
                self.flag(&damage)?;
                Ok(false)
            }
            outcome => outcome,
        }
    }

    fn flag(&self, damage: &Damage) -> Result<()> {
        self.chunks.writer.state.note_damage()?;
        let damage_flags = &self.chunks.damage_flags;
        if !damage_flags.contains(damage.blob()) {
            self.reader.monitor.notice(format!("{damage}; the next run stores it again"));
            damage_flags.add(&self.chunks.writer, damage.blob())?;
        }
        Ok(())
    }
}
