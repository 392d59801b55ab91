//! Looks up the contents that are shown, and reports each damaged shard or piece list once.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use parking_lot::Mutex;

use crate::format::filetree::FileLine;
use crate::format::pieces::Piece;
use crate::format::{ChunkHash, TreeHash};
use crate::monitor::Severity;
use crate::repository::trees::{ListSurvey, Pieces};
use crate::repository::{BlobId, Error, Index, Reader, Result};

/// Where a file's content lies.
#[derive(PartialEq, Eq)]
pub(super) struct StoredContent {
    pub size: u64,
    /// Those that a restore of it reads.
    pub chunks: Vec<ChunkHash>,
}

pub(super) struct ContentLookup {
    pub index: Index,
    reader: Arc<Reader>,
    reported_blobs: Mutex<HashSet<BlobId>>,
}

impl ContentLookup {
    pub(crate) fn open(reader: &Arc<Reader>) -> Result<Self> {
        Ok(Self { index: Index::open(reader)?, reader: reader.clone(), reported_blobs: Mutex::default() })
    }

    /// `None` where damage hides the answer. That damage has then been reported.
    pub(crate) fn find(&self, file: FileLine) -> Result<Option<StoredContent>> {
        let found = match file.piece_list() {
            Some(list) => self.find_pieces(list),
            None => self
                .index
                .require(file.content)
                .map(|indexed| StoredContent { size: indexed.size, chunks: vec![indexed.chunk] }),
        };
        self.unless_damaged(found)
    }

    /// The same for the size alone, which spares looking up the pieces of a split file.
    pub(crate) fn size_of(&self, file: FileLine) -> Result<Option<u64>> {
        let size = match file.piece_list() {
            Some(list) => Pieces::open(&self.reader, list).map(|pieces| pieces.size()),
            None => self.index.require(file.content).map(|indexed| indexed.size),
        };
        self.unless_damaged(size)
    }

    fn find_pieces(&self, list: TreeHash) -> Result<StoredContent> {
        self.index.prefetch_for_pieces(Pieces::open(&self.reader, list)?.size())?;
        let mut chunks = BTreeSet::new();
        let size = ListSurvey::new(&self.reader).add_file(list, |content, size| {
            if !self.reader.cutter().is_zeros(&Piece { content, offset: 0, size }) {
                chunks.insert(self.index.require(content)?.chunk);
            }
            Ok(())
        })?;
        Ok(StoredContent { size, chunks: chunks.into_iter().collect() })
    }

    fn unless_damaged<T>(&self, outcome: Result<T>) -> Result<Option<T>> {
        let damage = match outcome {
            Ok(found) => return Ok(Some(found)),
            Err(Error::Damage(damage)) => damage,
            Err(error) => return Err(error),
        };
        let is_new = self.reported_blobs.lock().insert(damage.blob().clone());
        if is_new {
            let message = format!("{}; {}", damage.problem(), damage.advice());
            self.reader.monitor.problem(Severity::Failure, damage.blob().to_string(), message);
        }
        Ok(None)
    }
}
