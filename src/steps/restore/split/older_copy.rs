//! Finds pieces in the file that a restore is to replace, wherever they have moved to in it.

use rusqlite::{Connection, OptionalExtension};

use crate::database;
use crate::format::pieces::{Piece, PieceSize};
use crate::platform::Dir;
use crate::repository::{Context, Error, Reader, Result};
use crate::source::reading::{ReadError, SourceFile};
use crate::source::splitting::{self, FileInput, HashedPiece};

const FAILED: &str = "cannot keep the pieces of an older copy in a temporary file";

/// The file is read when the first piece is asked for.
pub(super) struct OlderCopy<'a> {
    reader: &'a Reader,
    file: SourceFile<'a>,
    piece_size: PieceSize,
    /// The offset of each of its pieces. There may be more than fit in memory.
    offsets: Option<Connection>,
}

enum CutError {
    Read(ReadError),
    Scratch(rusqlite::Error),
}

impl From<ReadError> for CutError {
    fn from(error: ReadError) -> Self {
        Self::Read(error)
    }
}

impl<'a> OlderCopy<'a> {
    /// `None` unless it is a file that can be read.
    pub(super) fn open(reader: &'a Reader, dir: &Dir, name: &[u8], piece_size: PieceSize) -> Option<Self> {
        let file = SourceFile::open(dir, name, dir.stat(name).ok()?, &reader.monitor).ok()?;
        Some(Self { reader, file, piece_size, offsets: None })
    }

    /// Where the file has the piece's bytes.
    pub(super) fn find(&mut self, piece: &Piece) -> Result<Option<u64>> {
        let offsets = match &self.offsets {
            Some(offsets) => offsets,
            None => self.offsets.insert(self.cut()?),
        };
        let mut select = offsets.prepare_cached("SELECT offset FROM pieces WHERE content = ?").context(FAILED)?;
        let offset: Option<i64> = select.query_row([&piece.content.0], |row| row.get(0)).optional().context(FAILED)?;
        Ok(offset.map(|offset| offset as u64))
    }

    /// Cuts the file as an archive would, so that the same bytes give the same pieces.
    fn cut(&self) -> Result<Connection> {
        let cutter = self.reader.cutter();
        let mut offsets =
            database::scratch("CREATE TABLE pieces (content BLOB, offset INTEGER); BEGIN").context(FAILED)?;
        // A connection can be handed to another thread, but not shared with one.
        let lent = &mut offsets;
        let record = move |batch: &[HashedPiece]| {
            let pieces = batch.iter().map(|hashed| hashed.piece).filter(|piece| !cutter.is_zeros(piece));
            insert(lent, pieces).map_err(CutError::Scratch)
        };
        match splitting::split(&mut FileInput::new(&self.file), cutter, self.piece_size, |_batch| Ok(()), record) {
            // What follows a bad sector is downloaded.
            Ok(_) | Err(CutError::Read(ReadError::Unreadable(_))) => {}
            Err(CutError::Read(ReadError::Stopped(stopped))) => return Err(Error::Stopped(stopped)),
            Err(CutError::Scratch(error)) => return Err(error).context(FAILED),
        }
        offsets.execute_batch("CREATE INDEX by_content ON pieces (content, offset)").context(FAILED)?;
        Ok(offsets)
    }
}

fn insert(offsets: &mut Connection, pieces: impl Iterator<Item = Piece>) -> rusqlite::Result<()> {
    let mut insert = offsets.prepare_cached("INSERT INTO pieces VALUES (?, ?)")?;
    for piece in pieces {
        insert.execute((&piece.content.0, piece.offset as i64))?;
    }
    Ok(())
}
