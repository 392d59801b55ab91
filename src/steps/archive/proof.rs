//! Has one repository prove that it holds a file, before the file is removed.

use std::collections::HashSet;

use super::confirm::Confirmations;
use super::pointer_update::ArchivedFile;
use super::snapshot_check::SnapshotCheck;
use crate::format::path::TreePathBuf;
use crate::repository::Result;
use crate::repository::chunks::ChunkWriter;

pub(super) struct Proof<'a> {
    chunks: &'a ChunkWriter,
    confirmations: Confirmations<'a>,
    snapshot_check: SnapshotCheck<'a>,
}

impl<'a> Proof<'a> {
    /// `snapshot` names the committed one that holds the source as it was scanned.
    pub(super) fn new(chunks: &'a ChunkWriter, snapshot: &'a str) -> Result<Self> {
        let snapshot_check = SnapshotCheck::new(chunks, snapshot)?;
        Ok(Self { chunks, confirmations: Confirmations::new(chunks), snapshot_check })
    }

    /// The paths of the files whose content is not in whole chunks, or to which the snapshot does not lead.
    /// The files must come in the order of the scan.
    pub(super) fn unproven(&mut self, files: &[&ArchivedFile]) -> Result<HashSet<TreePathBuf>> {
        let (split, whole): (Vec<&ArchivedFile>, Vec<_>) = files.iter().partition(|file| file.piece_size.is_some());
        let mut confirmed = self.confirmations.confirm(whole.iter().map(|file| file.content))?;
        for file in split {
            if !confirmed.contains(&file.content) && self.confirm_pieces(file)? {
                confirmed.insert(file.content);
            }
        }
        let mut unproven = self.snapshot_check.unrestorable(files)?;
        unproven.extend(files.iter().filter(|file| !confirmed.contains(&file.content)).map(|file| file.path.clone()));
        // While we hold the lock, no cleanup can take the chunks away.
        self.chunks.writer.confirm_lock()?;
        Ok(unproven)
    }

    /// Whether the store has each of a split file's lists, and confirms each piece.
    fn confirm_pieces(&mut self, file: &ArchivedFile) -> Result<bool> {
        self.snapshot_check
            .all_pieces(file, |pieces| Ok(self.confirmations.confirm(pieces.iter().copied())? == *pieces))
    }
}
