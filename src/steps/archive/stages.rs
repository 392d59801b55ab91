//! What passes from one stage to the next: batches of entries in path order, with a type for each stage.
//!
//! An entry moves many times on its way, so its large parts are boxed.

use std::io;

use super::split_policy::LastFile;
use crate::format::ContentHash;
use crate::format::attributes::Record;
use crate::format::filetree::Form;
use crate::format::path::PathKey;
use crate::format::pieces::PieceSize;
use crate::platform::{self, Attributes, Kind, Stat, Xattr};
use crate::source::hash_cache::CacheRow;
use crate::source::pointers::PointerFile;
use crate::source::scan::{EntryLocation, Leaf};
use crate::source::verdict::Verdict;

pub(super) const BATCH_ENTRIES: usize = 512;
const BATCH_PATH_BYTES: usize = 256 << 10;
/// Far fewer batches than this are ever under way.
const MAX_BATCHES: usize = 160;

pub(super) struct Batch<T> {
    pub items: Vec<(EntryLocation, T)>,
    pub stale_rows: Vec<StaleRows>,
}

impl<T> Default for Batch<T> {
    fn default() -> Self {
        Self { items: Vec::new(), stale_rows: Vec::new() }
    }
}

/// A range of the hash cache that has rows of files that are gone.
#[derive(serde::Serialize, serde::Deserialize)]
pub(super) struct StaleRows {
    pub after: PathKey,
    pub last: PathKey,
    /// The keys in the range that are still in use.
    pub present: Vec<PathKey>,
}

/// An entry after its stat.
pub(super) enum Examined {
    /// It needs no reading, and passes the next stage as it is.
    Done(Ingested),
    Unread(Box<UnreadFile>),
}

pub(super) struct UnreadFile {
    pub leaf: Leaf,
    pub stat: Stat,
    pub cached: Option<CacheRow>,
    pub verdict: Verdict,
    /// Nothing suggests new content, so hashing need retain nothing for an upload.
    pub seems_stored: bool,
    /// Set if it seems stored, and as a split file.
    pub cached_piece_size: Option<PieceSize>,
    /// It is looked up only for a file that may be split, and does not seem stored.
    pub last: Option<Box<LastFile>>,
}

/// An entry that needs no more reading. A file's content is in the repository, or on its way there.
pub(super) enum Ingested {
    Folder {
        record: Box<Record>,
        is_mount: bool,
    },
    ExcludedFolder,
    SkippedMount(Option<Box<Record>>),
    File(Leaf, Box<HashedFile>),
    /// A symlink, FIFO, socket or device.
    Special(Box<Record>),
    /// The record has the pointer's own attributes, and no size yet.
    LonePointer {
        pointer: Box<PointerFile>,
        stat: Box<Stat>,
        record: Box<Record>,
    },
    LoneBadPointer(io::Error),
    Unreadable(Kind, io::Error),
}

/// What a file did while it was being read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Steadiness {
    Steady,
    /// It only grew. What it had when it was opened gave the same bytes twice.
    Grown,
    /// It changed, so what was read may be a mix of two versions.
    Unsteady,
}

/// A file whose content's hash is known, from reading it or from the hash cache.
#[derive(Clone)]
pub(super) struct HashedFile {
    pub row: CacheRow,
    /// `None` if it is stored whole.
    pub piece_size: Option<PieceSize>,
    pub steadiness: Steadiness,
    /// The hash cache does not have this row yet.
    pub row_is_new: bool,
    pub record: Record,
    pub verdict: Verdict,
    /// What the content was before, if it changed while its size and times did not.
    pub content_before_silent_change: Option<ContentHash>,
    /// How many of its bytes the progress has counted already.
    pub counted_bytes: u64,
}

impl HashedFile {
    pub(super) fn from_cache(
        row: CacheRow,
        piece_size: Option<PieceSize>,
        xattrs: Vec<Xattr>,
        verdict: Verdict,
    ) -> Self {
        let record = file_record(&row, xattrs);
        Self {
            row,
            piece_size,
            steadiness: Steadiness::Steady,
            row_is_new: false,
            record,
            verdict,
            content_before_silent_change: None,
            counted_bytes: 0,
        }
    }

    pub(super) fn form(&self) -> Form {
        if self.piece_size.is_some() { Form::Split } else { Form::Whole }
    }
}

fn file_record(row: &CacheRow, xattrs: Vec<Xattr>) -> Record {
    let mut record = Record::new(Kind::File, Attributes::new(&row.stat, xattrs));
    record.size = row.stat.size;
    record.sparse = row.sparse;
    record
}

/// What some consecutive entries hold on to, apart from their contents.
#[derive(Default)]
pub(super) struct BatchSize {
    entries: usize,
    folders: usize,
    path_bytes: usize,
}

impl BatchSize {
    pub(super) fn add(&mut self, location: &EntryLocation, is_folder: bool) {
        self.entries += 1;
        if is_folder {
            self.folders += 1;
        }
        self.path_bytes += location.path.len();
    }

    pub(super) fn fills_batch(&self) -> bool {
        self.entries >= BATCH_ENTRIES || self.holds_as_much_as(1)
    }

    /// Whether it holds as many open folders, or bytes of paths, as that many batches may.
    pub(super) fn holds_as_much_as(&self, batches: usize) -> bool {
        // Each folder holds a file descriptor.
        let folders_per_batch = (platform::open_file_limit() / MAX_BATCHES).max(1);
        self.folders >= batches * folders_per_batch || self.path_bytes >= batches * BATCH_PATH_BYTES
    }
}
