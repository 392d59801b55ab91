//! Finds out, before anything is read, whether some of it is archived. It reads no chunk.

use std::collections::HashSet;

use super::ContentReader;
use crate::format::filetree::FileLine;
use crate::format::{ChunkHash, ContentHash};
use crate::parallel::map_in_flight;
use crate::repository::chunks::hydration::{Hydration, HydrationLookup};
use crate::repository::trees::Pieces;
use crate::repository::{Error, Result};

/// Contents are looked up this many at a time, since each may need another shard of the index.
const BATCH: usize = 4096;

/// It passes over whatever damage hides, since the read itself reports that.
pub(crate) struct OnlineCheck<'a> {
    contents: &'a ContentReader,
    unlocated: Vec<ContentHash>,
    chunks: HashSet<ChunkHash>,
}

impl<'a> OnlineCheck<'a> {
    pub(crate) fn new(contents: &'a ContentReader) -> Self {
        Self { contents, unlocated: Vec::new(), chunks: HashSet::new() }
    }

    pub(crate) fn add(&mut self, file: FileLine) -> Result<()> {
        let reader = &self.contents.reader;
        let is_empty = file.content == reader.hasher().hash(&[]);
        if !reader.profile.remote || is_empty {
            return Ok(());
        }
        match self.add_contents(file) {
            Err(Error::Damage(_)) => Ok(()),
            outcome => outcome,
        }
    }

    /// Fails with [`Error::Offline`] unless every file that was added can be read now.
    pub(crate) fn finish(mut self) -> Result<()> {
        self.locate()?;
        if self.chunks.is_empty() {
            return Ok(());
        }
        for availability in HydrationLookup::new(&self.contents.reader)?.look_up(&Vec::from_iter(self.chunks))? {
            match availability.hydration {
                Hydration::Archived => return Err(archived()),
                Hydration::Rehydrating => {
                    return Err(Error::Offline("its content is being rehydrated, which takes hours".to_owned()));
                }
                // A content may have moved since it was located, so the read itself decides what is missing.
                Hydration::Online | Hydration::Missing => {}
            }
        }
        Ok(())
    }

    fn add_contents(&mut self, file: FileLine) -> Result<()> {
        let Some(top_list) = file.piece_list() else { return self.add_content(file.content) };
        let reader = &self.contents.reader;
        let mut pieces = Pieces::open_for_all(reader, top_list)?;
        while let Some(piece) = pieces.next_piece()? {
            if !reader.cutter().is_zeros(&piece) {
                self.add_content(piece.content)?;
            }
        }
        Ok(())
    }

    fn add_content(&mut self, content: ContentHash) -> Result<()> {
        self.unlocated.push(content);
        if self.unlocated.len() >= BATCH { self.locate() } else { Ok(()) }
    }

    fn locate(&mut self) -> Result<()> {
        let contents = self.contents;
        let locate = |content| match contents.index.require(content) {
            Ok(indexed) => Ok(Some(indexed.chunk)),
            Err(Error::Damage(_)) => Ok(None),
            Err(error) => Err(error),
        };
        let chunks = map_in_flight(contents.reader.profile.small_requests, self.unlocated.drain(..), locate)?;
        self.chunks.extend(chunks.into_iter().flatten());
        Ok(())
    }
}

pub(super) fn archived() -> Error {
    Error::Offline("its content is archived, and must be rehydrated first".to_owned())
}
