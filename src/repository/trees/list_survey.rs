//! Checks all the lists of a split file before anything relies on them, and reads each only once.
//!
//! A few lists that name each other many times can stand for billions of pieces, so none is followed twice here.

use std::collections::HashMap;

use super::pieces::{Pieces, TOO_SHORT, read_list};
use super::prefetch_trees;
use crate::format::pieces::{ListEntry, ListKind, MAX_LEVELS, MAX_PIECE, MIN_PAIR};
use crate::format::{ContentHash, TreeHash};
use crate::repository::{BlobId, Damage, Error, Reader, Result};

/// A file may have this many pieces, and `PIECES_PER_LINE` more for each line of its distinct lists.
const PIECES_ALWAYS_ALLOWED: u64 = 1 << 24;
const PIECES_PER_LINE: u64 = 16;

pub(crate) struct ListSurvey<'a> {
    reader: &'a Reader,
    summaries: HashMap<TreeHash, Summary>,
    distinct_lines: u64,
}

/// What a list or a piece stands for.
#[derive(Clone, Copy)]
struct Summary {
    size: u64,
    /// The longest pieces of zeros do not count, since a hole may be as long as any file.
    counted_pieces: u64,
    levels: usize,
    first_piece_size: u64,
    last_piece_size: u64,
}

impl<'a> ListSurvey<'a> {
    pub(crate) fn new(reader: &'a Reader) -> Self {
        Self { reader, summaries: HashMap::new(), distinct_lines: 0 }
    }

    /// Returns the length of the file. `visit` sees the hash and length of each piece, except in lists that this survey
    /// has met before.
    pub(crate) fn add_file(
        &mut self,
        top_list: TreeHash,
        mut visit: impl FnMut(ContentHash, u64) -> Result<()>,
    ) -> Result<u64> {
        let summary = self.summarise(top_list, 1, &mut visit)?;
        let limit = PIECES_ALWAYS_ALLOWED + PIECES_PER_LINE * self.distinct_lines;
        if summary.counted_pieces > limit {
            return Err(damage(top_list, &format!("it expands to more than the limit of {limit} pieces")));
        }
        Ok(summary.size)
    }

    /// The top list has level 1.
    fn summarise(
        &mut self,
        hash: TreeHash,
        level: usize,
        visit: &mut impl FnMut(ContentHash, u64) -> Result<()>,
    ) -> Result<Summary> {
        let known = self.summaries.get(&hash).copied();
        let levels_below = known.map_or(0, |summary| summary.levels - 1);
        if level + levels_below > MAX_LEVELS {
            return Err(damage(hash, &format!("its lists go deeper than the limit of {MAX_LEVELS}")));
        }
        if let Some(summary) = known {
            return Ok(summary);
        }

        let list = read_list(self.reader, hash)?;
        self.distinct_lines += list.entries.len() as u64;
        if list.kind == ListKind::OfLists && level == 1 {
            let sublists = list.entries.iter().map(|entry| TreeHash(entry.hash));
            prefetch_trees(self.reader, sublists.filter(|sublist| !self.summaries.contains_key(sublist)))?;
        }
        let mut parts = Vec::with_capacity(list.entries.len());
        for entry in &list.entries {
            let part = match list.kind {
                ListKind::OfLists => self.summarise(TreeHash(entry.hash), level + 1, visit)?,
                ListKind::OfPieces => {
                    visit(ContentHash(entry.hash), entry.size)?;
                    Summary::of_piece(self.reader, entry)
                }
            };
            if part.size != entry.size {
                return Err(damage(hash, "it gives a list another length than that list has"));
            }
            parts.push(part);
        }
        if parts.windows(2).any(|pair| pair[0].last_piece_size + pair[1].first_piece_size < MIN_PAIR) {
            return Err(damage(hash, TOO_SHORT));
        }
        let summary = Summary::of_list(&parts);
        self.summaries.insert(hash, summary);
        Ok(summary)
    }
}

impl<'a> Pieces<'a> {
    /// For a caller that may go through every piece, which a forged list could make take for ever.
    pub(crate) fn open_for_all(reader: &'a Reader, top_list: TreeHash) -> Result<Self> {
        let pieces = Self::open(reader, top_list)?;
        let most_pieces = 2 * pieces.size() / MIN_PAIR + 1;
        if most_pieces > PIECES_ALWAYS_ALLOWED {
            ListSurvey::new(reader).add_file(top_list, |_piece, _size| Ok(()))?;
        }
        Ok(pieces)
    }
}

impl Summary {
    fn of_piece(reader: &Reader, piece: &ListEntry) -> Self {
        let size = piece.size;
        let is_longest_zeros =
            size == MAX_PIECE as u64 && ContentHash(piece.hash) == reader.cutter().zeros_hash(MAX_PIECE);
        let counted_pieces = if is_longest_zeros { 0 } else { 1 };
        Self { size, counted_pieces, levels: 0, first_piece_size: size, last_piece_size: size }
    }

    /// No list is empty.
    fn of_list(parts: &[Self]) -> Self {
        Self {
            size: parts.iter().map(|part| part.size).sum(),
            counted_pieces: parts.iter().map(|part| part.counted_pieces).sum(),
            levels: 1 + parts.iter().map(|part| part.levels).max().unwrap_or(0),
            first_piece_size: parts[0].first_piece_size,
            last_piece_size: parts[parts.len() - 1].last_piece_size,
        }
    }
}

fn damage(list: TreeHash, cause: &str) -> Error {
    Damage::corrupt(BlobId::Tree(list), cause).into()
}
