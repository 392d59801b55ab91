//! Piece lists: the filetrees that name the pieces of a split file, in order.
//!
//! A list names only pieces, or only further lists. Each name says how many bytes it stands for, so a reader can find
//! any offset without the index.

use serde::{Deserialize, Serialize};

use super::filetree::{Child, FileLine, Form};
use super::text::lines_of;
use super::{ContentHash, Hasher, Malformed, TreeHash};
use crate::platform::FileTime;

pub const MAX_PIECE: usize = 4 << 20;
/// The longest file that can be split.
pub const MAX_FILE: u64 = 1 << 48;
/// The longest list that is read.
pub(crate) const LIMIT: u64 = 256 << 10;
/// How many lists may lie between the top one and a piece. The longest file needs fewer.
pub(crate) const MAX_LEVELS: usize = 10;
/// No two neighbouring pieces are shorter than this together, which bounds how many a file can have.
pub(crate) const MIN_PAIR: u64 = 32 << 10;
const MIN_ENTRIES: usize = 16;
const MAX_ENTRIES: usize = 1024;
/// After its first entries, a list ends at one in this many. A change to a file rewrites a list of about this length.
const MEAN_ENTRIES: u8 = 128;
/// Every piece has this time, so that it looks the same in every version of its file.
const FIXED_TIME: FileTime = FileTime { seconds: 946_684_800, nanos: 0 };

/// The mean length of a file's pieces: a power of two, held as its exponent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PieceSize(u8);

impl PieceSize {
    pub const SMALLEST: Self = Self(16);
    pub const LARGEST: Self = Self(20);
    /// For output whose length is not known beforehand.
    pub const FOR_STREAMS: Self = Self(17);

    /// Small pieces store a change cheaply, but each costs an index entry, so a file starts with at most about 65,000.
    pub fn for_length(length: u64) -> Self {
        let exponent = length.div_ceil(1 << 16).next_power_of_two().ilog2() as u8;
        Self(exponent.clamp(Self::SMALLEST.0, Self::LARGEST.0))
    }

    pub(super) fn shortest(self) -> usize {
        1 << (self.0 - 1)
    }

    pub fn longest(self) -> usize {
        4 << self.0
    }
}

/// One piece of a split file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Piece {
    pub content: ContentHash,
    /// Where it starts in its file.
    pub offset: u64,
    pub size: u64,
}

/// A piece or a further list, with the number of the file's bytes that it stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ListEntry {
    pub hash: [u8; 32],
    pub size: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ListKind {
    OfPieces,
    OfLists,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PieceList {
    pub kind: ListKind,
    pub piece_size: PieceSize,
    pub entries: Vec<ListEntry>,
}

impl PieceList {
    pub fn size(&self) -> u64 {
        self.entries.iter().map(|entry| entry.size).sum()
    }

    pub fn write(&self) -> Vec<u8> {
        let mut text = Vec::new();
        for (position, entry) in self.entries.iter().enumerate() {
            let child = match self.kind {
                ListKind::OfLists => Child::Folder(TreeHash(entry.hash)),
                ListKind::OfPieces => {
                    let content = ContentHash(entry.hash);
                    Child::File(FileLine { content, form: Form::Whole, created: FIXED_TIME, modified: FIXED_TIME })
                }
            };
            child.write(&format!("{position:04}-{}.p{}", entry.size, self.piece_size.0), &mut text);
        }
        text
    }

    pub fn parse(text: &[u8]) -> Result<Self, Malformed> {
        let mut list: Option<Self> = None;
        for (position, line) in lines_of(text)?.enumerate() {
            let parsed = Self::parse_line(line, position).ok_or_else(|| Malformed::line(line.as_bytes()))?;
            match &mut list {
                None => list = Some(parsed),
                Some(list) if list.kind == parsed.kind && list.piece_size == parsed.piece_size => {
                    list.entries.extend(parsed.entries);
                }
                Some(_) => return Err(Malformed::new("its lines are not all of one kind")),
            }
        }
        let list = list.ok_or_else(|| Malformed::new("it lists no piece"))?;
        if list.size() > MAX_FILE {
            return Err(Malformed::new("its pieces add up to more than the limit of 256 TiB"));
        }
        Ok(list)
    }

    /// The list that has only this line.
    fn parse_line(line: &str, position: usize) -> Option<Self> {
        let (child, name) = Child::parse(line.as_bytes()).ok()?;
        let (kind, hash, longest) = match child {
            Child::File(FileLine { content, form: Form::Whole, .. }) => {
                (ListKind::OfPieces, content.0, MAX_PIECE as u64)
            }
            Child::File(_) => return None,
            Child::Folder(tree) => (ListKind::OfLists, tree.0, MAX_FILE),
        };
        let (number, rest) = name.split_once('-')?;
        let (size, exponent) = rest.split_once(".p")?;
        let size: u64 = size.parse().ok()?;
        let exponent: u8 = exponent.parse().ok()?;
        let is_valid = number.len() == 4
            && number.parse() == Ok(position)
            && position < MAX_ENTRIES
            && (1..=longest).contains(&size)
            && (PieceSize::SMALLEST.0..=PieceSize::LARGEST.0).contains(&exponent);
        if !is_valid {
            return None;
        }
        Some(Self { kind, piece_size: PieceSize(exponent), entries: vec![ListEntry { hash, size }] })
    }
}

/// Builds the lists of one file from its pieces, and holds only the unfinished list of each level.
pub struct ListBuilder {
    hasher: Hasher,
    piece_size: PieceSize,
    /// The first has pieces, and each other has lists of the one before.
    levels: Vec<Vec<ListEntry>>,
    finished: Vec<(TreeHash, Vec<u8>)>,
}

impl ListBuilder {
    pub fn new(hasher: &Hasher, piece_size: PieceSize) -> Self {
        Self { hasher: hasher.clone(), piece_size, levels: Vec::new(), finished: Vec::new() }
    }

    pub fn add(&mut self, content: ContentHash, size: u64) {
        self.add_at(0, ListEntry { hash: content.0, size });
    }

    /// Ends the file, and returns its top list. `None` if it has no piece.
    pub fn finish(&mut self) -> Option<TreeHash> {
        let mut level = 0;
        loop {
            let entries = self.levels.get(level)?;
            let is_top = level > 0 && level + 1 == self.levels.len();
            match entries.as_slice() {
                [only] if is_top => return Some(TreeHash(only.hash)),
                [] => {}
                _ => self.close(level),
            }
            level += 1;
        }
    }

    /// The lists that have been finished since the last call, with their texts.
    pub fn take_finished(&mut self) -> Vec<(TreeHash, Vec<u8>)> {
        std::mem::take(&mut self.finished)
    }

    /// Where a list ends depends on its entries, so a change to a file leaves most of its lists as they were.
    fn add_at(&mut self, level: usize, entry: ListEntry) {
        if level == self.levels.len() {
            self.levels.push(Vec::new());
        }
        self.levels[level].push(entry);
        let count = self.levels[level].len();
        if count >= MAX_ENTRIES || (count >= MIN_ENTRIES && entry.hash[31].is_multiple_of(MEAN_ENTRIES)) {
            self.close(level);
        }
    }

    fn close(&mut self, level: usize) {
        let kind = if level == 0 { ListKind::OfPieces } else { ListKind::OfLists };
        let list = PieceList { kind, piece_size: self.piece_size, entries: std::mem::take(&mut self.levels[level]) };
        let text = list.write();
        let hash: TreeHash = self.hasher.hash(&text);
        self.finished.push((hash, text));
        self.add_at(level + 1, ListEntry { hash: hash.0, size: list.size() });
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    fn lists_of(numbers: impl Iterator<Item = u32>) -> (TreeHash, HashMap<TreeHash, Vec<u8>>) {
        let hasher = Hasher::new(b"");
        let mut builder = ListBuilder::new(&hasher, PieceSize::SMALLEST);
        for number in numbers {
            builder.add(hasher.hash(&number.to_le_bytes()), 70_000);
        }
        (builder.finish().unwrap(), builder.take_finished().into_iter().collect())
    }

    #[test]
    fn the_top_list_covers_every_piece_and_an_insertion_rewrites_few_lists() {
        for count in [1, 16, 1024, 30_000] {
            let (top, lists) = lists_of(0..count);
            assert_eq!(PieceList::parse(&lists[&top]).unwrap().size(), u64::from(count) * 70_000);
            let (_, changed) = lists_of((0..count / 2).chain([u32::MAX]).chain(count / 2..count));
            assert!(changed.keys().filter(|list| !lists.contains_key(list)).count() <= 4);
        }
    }

    #[test]
    fn a_list_that_breaks_a_limit_is_refused() {
        let list_of = |kind, size, count| {
            let entries = vec![ListEntry { hash: [1; 32], size }; count];
            PieceList::parse(&PieceList { kind, piece_size: PieceSize::LARGEST, entries }.write())
        };
        assert!(list_of(ListKind::OfPieces, MAX_PIECE as u64, MAX_ENTRIES).is_ok());
        assert!(list_of(ListKind::OfPieces, MAX_PIECE as u64 + 1, 1).is_err());
        assert!(list_of(ListKind::OfPieces, 1, MAX_ENTRIES + 1).is_err());
        assert!(list_of(ListKind::OfPieces, 0, 1).is_err());
        assert!(list_of(ListKind::OfPieces, 1, 0).is_err());
        assert!(list_of(ListKind::OfLists, MAX_FILE, 2).is_err());
    }
}
