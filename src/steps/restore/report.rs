//! What a restore did, or on a dry run would do.

use jiff::Timestamp;
use std::collections::BTreeSet;

use serde::Serialize;

use super::Quote;
use crate::cost::Volume;
use crate::format::ChunkHash;
use crate::monitor::Problems;
use crate::steps::browse::ShownPath;
use crate::steps::marks::ShownMark;

#[derive(Clone, Debug, Default, Serialize)]
pub(crate) struct Report {
    pub dry_run: bool,
    pub snapshot: String,
    /// The run that made the snapshot could read everything.
    pub complete: bool,
    /// Every selected path that it could not read in full.
    pub marked: Vec<MarkedPath>,
    /// The files that the target lacked.
    pub planned: Volume,
    pub restored: Volume,
    /// Symlinks, FIFOs, sockets and device nodes.
    pub special_files: u64,
    pub identical: u64,
    /// Paths that differ from the snapshot, and were left as they are.
    pub kept: u64,
    /// Paths whose name or kind the target's file system refuses, or whose folder could not be made.
    pub left_out: u64,
    pub failed: u64,
    /// Those of the failed paths that the target would not take. The others could not be read.
    #[serde(skip)]
    pub unwritable: u64,
    #[serde(skip)]
    pub damaged_chunks: BTreeSet<ChunkHash>,
    /// The restored files that damage kept from coming out of the chosen repository.
    pub from_siblings: Vec<FromSibling>,
    /// Paths that lack an owner, group or extended attribute that only root can give.
    pub without_owner: u64,
    /// False if a file system of the target has no modes or owners, as exFAT has none.
    pub keeps_modes: bool,
    pub pointers_written: u64,
    /// When `remove-local` may take the files of an in-place restore again.
    pub held_until: Option<Timestamp>,
    /// The files whose chunks are still being rehydrated.
    pub pending: Volume,
    pub pending_chunks: u64,
    /// Archived filetrees, shards and the like, without which nothing can be restored.
    pub pending_metadata: u64,
    pub requested_chunks: u64,
    pub deleted_copies: u64,
    /// `None` for a store without prices.
    pub quote: Option<Quote>,
    pub problems: Problems,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct FromSibling {
    pub repository: String,
    pub files: Volume,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct MarkedPath {
    pub path: ShownPath,
    #[serde(flatten)]
    pub mark: ShownMark,
}

impl Report {
    /// The same command has more to do later.
    pub(crate) fn is_pending(&self) -> bool {
        !self.dry_run && self.pending_chunks + self.pending_metadata > 0
    }
}
