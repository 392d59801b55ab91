//! A file as the pieces that it is made of. One that is stored whole counts as a single piece.

use parking_lot::Mutex;

use crate::format::filetree::FileLine;
use crate::format::pieces::Piece;
use crate::repository::trees::Pieces;
use crate::repository::{Reader, Result};

/// A file can have millions of pieces, so only this many are held at a time.
const PIECES_PER_BATCH: usize = 128;

pub(crate) struct StoredFile {
    pub(super) line: FileLine,
    size: u64,
    /// The neighbouring pieces that were looked up last. The next read usually needs one of them.
    batch: Mutex<Vec<Piece>>,
}

impl StoredFile {
    pub(super) fn new(line: FileLine, size: u64) -> Self {
        Self { line, size, batch: Mutex::default() }
    }

    pub(crate) fn size(&self) -> u64 {
        self.size
    }

    /// The piece that holds `offset`. `None` past the end of the file.
    pub(super) fn piece_at(&self, reader: &Reader, offset: u64) -> Result<Option<Piece>> {
        if offset >= self.size {
            return Ok(None);
        }
        if self.line.piece_list().is_none() {
            return Ok(Some(Piece { content: self.line.content, offset: 0, size: self.size }));
        }
        if let Some(piece) = find(&self.batch.lock(), offset) {
            return Ok(Some(piece));
        }
        let batch = self.look_up(reader, offset, PIECES_PER_BATCH)?;
        let piece = batch.first().copied();
        *self.batch.lock() = batch;
        Ok(piece)
    }

    /// Up to `count` pieces of a split file, from the one that holds `offset`. A whole file has none.
    pub(super) fn look_up(&self, reader: &Reader, offset: u64, count: usize) -> Result<Vec<Piece>> {
        let Some(top_list) = self.line.piece_list() else { return Ok(Vec::new()) };
        let mut pieces = Pieces::open(reader, top_list)?;
        pieces.seek(offset)?;
        let mut batch = Vec::new();
        while batch.len() < count {
            match pieces.next_piece() {
                Ok(Some(piece)) => batch.push(piece),
                Err(error) if batch.is_empty() => return Err(error),
                // A list further on is no concern of this read. The read that needs it meets its failure.
                Ok(None) | Err(_) => break,
            }
        }
        Ok(batch)
    }
}

fn find(pieces: &[Piece], offset: u64) -> Option<Piece> {
    let position = pieces.partition_point(|piece| piece.offset + piece.size <= offset);
    pieces.get(position).copied().filter(|piece| piece.offset <= offset)
}
