//! What passes from one stage to the next: batches of entries in path order, with a type for each stage.

use std::io;

use bytes::Bytes;

use crate::format::ContentHash;
use crate::format::attributes::Record;
use crate::format::path::PathKey;
use crate::platform::{self, Attributes, Kind, Stat, Xattr};
use crate::source::hash_cache::Row;
use crate::source::pointers::PointerFile;
use crate::source::scan::{Leaf, Location};
use crate::source::verdict::Verdict;

pub const BATCH_ENTRIES: usize = 256;
const BATCH_PATH_BYTES: usize = 256 << 10;

pub struct Batch<T> {
    pub items: Vec<(Location, T)>,
    pub stale_rows: Vec<StaleRows>,
}

impl<T> Default for Batch<T> {
    fn default() -> Self {
        Self { items: Vec::new(), stale_rows: Vec::new() }
    }
}

/// A range of the hash cache that has rows of files that are gone.
#[derive(serde::Serialize, serde::Deserialize)]
pub struct StaleRows {
    pub after: PathKey,
    pub last: PathKey,
    /// The keys in the range that are still in use.
    pub present: Vec<PathKey>,
}

/// An entry after its stat.
pub enum Examined {
    Settled(Entry),
    Unread(UnreadFile),
}

pub struct UnreadFile {
    pub leaf: Leaf,
    pub stat: Stat,
    pub cached: Option<Row>,
    pub verdict: Verdict,
    /// Nothing suggests new content, so hashing need keep nothing for an upload.
    pub seems_stored: bool,
}

/// An entry that needs no more reading.
pub enum Entry {
    Folder {
        record: Box<Record>,
        is_mount: bool,
    },
    ExcludedFolder,
    SkippedMount(Option<Box<Record>>),
    File(Leaf, HashedFile),
    /// A symlink, FIFO, socket or device.
    Special(Record),
    /// The record has the pointer's own attributes, and the size of its content.
    LonePointer {
        pointer: Box<PointerFile>,
        stat: Stat,
        record: Record,
    },
    /// A lone pointer whose content the repository lacks.
    UnknownPointer(Box<PointerFile>),
    LoneBadPointer(io::Error),
    Unreadable(Kind, io::Error),
}

pub struct HashedFile {
    pub row: Row,
    pub row_is_new: bool,
    pub record: Record,
    pub verdict: Verdict,
    /// The content, if it waits for a tar.
    pub to_pack: Option<Vec<Bytes>>,
    /// What the content was before, if it changed while its size and times did not.
    pub silently_was: Option<ContentHash>,
    /// How many of its bytes the progress has counted already.
    pub counted: u64,
}

impl HashedFile {
    pub fn new(row: Row, xattrs: Vec<Xattr>, verdict: Verdict) -> Self {
        let mut record = Record::new(Kind::File, Attributes::new(&row.stat, xattrs));
        record.size = row.stat.size;
        record.sparse = row.sparse;
        Self { row, row_is_new: false, record, verdict, to_pack: None, silently_was: None, counted: 0 }
    }
}

/// What a run of entries holds on to, apart from their contents.
#[derive(Default)]
pub struct Load {
    pub entries: usize,
    folders: usize,
    path_bytes: usize,
}

impl Load {
    pub fn add(&mut self, location: &Location, is_folder: bool) {
        self.entries += 1;
        self.folders += usize::from(is_folder);
        self.path_bytes += location.path.len();
    }

    pub fn fills_batch(&self) -> bool {
        self.entries >= BATCH_ENTRIES || self.holds_as_much_as(1)
    }

    /// Whether it holds as many open folders, or bytes of paths, as that many batches may.
    pub fn holds_as_much_as(&self, batches: usize) -> bool {
        // Each folder holds a file descriptor, and well under 160 batches are ever under way.
        let folders_per_batch = (platform::open_file_limit() / 160).max(1);
        self.folders >= batches * folders_per_batch || self.path_bytes >= batches * BATCH_PATH_BYTES
    }
}
