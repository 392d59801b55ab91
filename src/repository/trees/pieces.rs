//! Reading the pieces of a split file from its lists, a few lists at a time.

use std::io::Read;

use super::reader::read_verified;
use crate::format::pieces::{self, ListEntry, ListKind, MAX_LEVELS, MIN_PAIR, Piece, PieceList, PieceSize};
use crate::format::{ContentHash, TreeHash};
use crate::repository::{BlobId, Damage, Reader, Result};

pub(super) const TOO_SHORT: &str = "its pieces are shorter than any that an archive makes";

/// The pieces of one file, in order. A list that is missing, malformed or at odds with its parent is damage.
pub(crate) struct Pieces<'a> {
    reader: &'a Reader,
    /// From the top list down. The top one is never taken off.
    open_lists: Vec<OpenList>,
    /// Where the next piece starts.
    offset: u64,
    previous_size: Option<u64>,
    /// A long hole is one list named again and again, which is then read only once.
    last_closed: Option<OpenList>,
}

struct OpenList {
    hash: TreeHash,
    list: PieceList,
    next: usize,
}

impl<'a> Pieces<'a> {
    pub(crate) fn open(reader: &'a Reader, top_list: TreeHash) -> Result<Self> {
        let top = OpenList { hash: top_list, list: read_list(reader, top_list)?, next: 0 };
        Ok(Self { reader, open_lists: vec![top], offset: 0, previous_size: None, last_closed: None })
    }

    /// The length of the file.
    pub(crate) fn size(&self) -> u64 {
        self.open_lists[0].list.size()
    }

    pub(crate) fn piece_size(&self) -> PieceSize {
        self.open_lists[0].list.piece_size
    }

    /// The lists that lead to the piece that was returned last.
    pub(crate) fn open_lists(&self) -> impl Iterator<Item = TreeHash> {
        self.open_lists.iter().map(|open| open.hash)
    }

    /// Makes the piece that holds this offset the next one. It reads only the lists that lead there.
    pub(crate) fn seek(&mut self, offset: u64) -> Result<()> {
        self.open_lists.truncate(1);
        self.open_lists[0].next = 0;
        self.offset = 0;
        self.previous_size = None;
        while let Some((kind, entry)) = self.peek() {
            if self.offset + entry.size <= offset {
                self.offset += entry.size;
                self.advance();
            } else if kind == ListKind::OfLists {
                self.enter(entry)?;
            } else {
                break;
            }
        }
        Ok(())
    }

    pub(crate) fn next_piece(&mut self) -> Result<Option<Piece>> {
        loop {
            match self.peek() {
                Some((ListKind::OfPieces, entry)) => return Ok(Some(self.take_piece(entry)?)),
                Some((ListKind::OfLists, entry)) => self.enter(entry)?,
                None if self.open_lists.len() == 1 => return Ok(None),
                None => self.last_closed = self.open_lists.pop(),
            }
        }
    }

    /// The next entry of the deepest open list.
    fn peek(&self) -> Option<(ListKind, ListEntry)> {
        let open = self.open_lists.last()?;
        Some((open.list.kind, *open.list.entries.get(open.next)?))
    }

    fn advance(&mut self) {
        if let Some(open) = self.open_lists.last_mut() {
            open.next += 1;
        }
    }

    fn take_piece(&mut self, entry: ListEntry) -> Result<Piece> {
        if self.previous_size.is_some_and(|previous| previous + entry.size < MIN_PAIR) {
            return Err(self.damage(TOO_SHORT).into());
        }
        let piece = Piece { content: ContentHash(entry.hash), offset: self.offset, size: entry.size };
        self.advance();
        self.offset += entry.size;
        self.previous_size = Some(entry.size);
        Ok(piece)
    }

    fn enter(&mut self, entry: ListEntry) -> Result<()> {
        if self.open_lists.len() >= MAX_LEVELS {
            return Err(self.damage(&format!("its lists go deeper than the limit of {MAX_LEVELS}")).into());
        }
        let hash = TreeHash(entry.hash);
        let list = match self.last_closed.take() {
            Some(closed) if closed.hash == hash => closed.list,
            _ => read_list(self.reader, hash)?,
        };
        if list.size() != entry.size {
            return Err(self.damage("it gives a list another length than that list has").into());
        }
        self.advance();
        self.open_lists.push(OpenList { hash, list, next: 0 });
        Ok(())
    }

    /// Blames the deepest open list.
    fn damage(&self, cause: &str) -> Damage {
        let deepest = &self.open_lists[self.open_lists.len() - 1];
        Damage::corrupt(BlobId::Tree(deepest.hash), cause)
    }
}

pub(super) fn read_list(reader: &Reader, hash: TreeHash) -> Result<PieceList> {
    let blob = BlobId::Tree(hash);
    let mut text = Vec::new();
    read_verified(reader, &blob, hash.0, pieces::LIMIT)?.into_reader().read_to_end(&mut text)?;
    let list = PieceList::parse(&text).map_err(|error| Damage::corrupt(blob.clone(), error))?;
    // A reader that seeks never sees two pieces in a row, so what can be told from one list is checked here.
    if list.entries.windows(2).any(|pair| pair[0].size + pair[1].size < MIN_PAIR) {
        return Err(Damage::corrupt(blob, TOO_SHORT).into());
    }
    Ok(list)
}
