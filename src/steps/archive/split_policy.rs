//! Decides which files are split, and into pieces of what size.
//!
//! Above all, a file keeps the form that the repository has it in. Any other would upload all of it again.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use parking_lot::Mutex;

use super::context::RunContext;
use super::previous::PreviousSnapshot;
use super::stages::{Batch, Examined};
use crate::format::TreeHash;
use crate::format::filetree::FileLine;
use crate::format::pieces::PieceSize;
use crate::repository::snapshots::StoredSnapshot;
use crate::repository::trees::{Pieces, Selection, Walk};
use crate::repository::{Error, Reader, Result};
use crate::source::hash_cache::CacheRow;
use crate::source::reading::SourceFile;
use crate::source::scan::EntryLocation;

/// A smaller file that changes is stored whole each time.
const MIN_CHANGING: u64 = 4 << 20;
/// Such files are seldom edited in place, so they get the pieces that cost the fewest index entries.
const FINISHED_EXTENSIONS: [&str; 22] = [
    "7z", "avi", "braw", "bz2", "flac", "gz", "insv", "iso", "m2ts", "m4v", "mkv", "mov", "mp4", "mpg", "mts", "mxf",
    "r3d", "rar", "webm", "wmv", "xz", "zst",
];

/// How to store one file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Method {
    Whole,
    Split(PieceSize),
    /// The repository may know the file whole, and only hashing it whole can tell.
    SplitUnlessKnown(PieceSize),
}

/// What the job's latest snapshot has at a file's path.
#[derive(Clone, Copy, Debug)]
pub(super) struct LastFile {
    pub line: FileLine,
    /// Arius's snapshots do not have it.
    pub size: Option<u64>,
}

/// What is known of a file that is about to be read.
pub(super) struct FileFacts<'a> {
    pub name: &'a [u8],
    pub source: &'a SourceFile<'a>,
    pub last: Option<LastFile>,
    /// It changed during this run, or since it was last hashed.
    pub is_changing: bool,
}

pub(super) struct SplitPolicy {
    /// `None` if the repository cannot hold split files.
    split_above: Option<u64>,
    previous: Option<StoredSnapshot>,
    /// These two are read when they are first needed, which most runs never do.
    split_files_by_size: Mutex<Option<HashMap<u64, TreeHash>>>,
    whole_sizes: Mutex<Option<HashSet<u64>>>,
}

impl SplitPolicy {
    pub(super) fn new(split_above: Option<u64>, previous: Option<&StoredSnapshot>) -> Self {
        Self {
            split_above,
            previous: previous.cloned(),
            split_files_by_size: Mutex::default(),
            whole_sizes: Mutex::default(),
        }
    }

    /// The form in which the hash cache has a file. Siblings store it in that one, so that it has one hash in all.
    pub(super) fn as_cached(&self, cached: &CacheRow) -> Method {
        match cached.piece_size {
            Some(piece_size) if self.split_above.is_some() => Method::Split(piece_size),
            _ => Method::Whole,
        }
    }

    pub(super) fn may_split(&self, size: u64) -> bool {
        self.split_above.is_some_and(|split_above| size >= split_above.min(MIN_CHANGING))
    }

    pub(super) fn choose(&self, context: &RunContext, file: &FileFacts<'_>) -> Result<Method> {
        let size = file.source.length;
        if !self.may_split(size) {
            return Ok(Method::Whole);
        }
        let reader = context.writer();
        if let Some(list) = file.last.and_then(|last| last.line.piece_list()) {
            return Ok(Method::Split(piece_size_of(reader, list)?.unwrap_or_else(|| first_piece_size(file))));
        }
        // A split file that has been renamed or copied is known only by its size until it has been cut.
        let piece_size = match self.split_file_of_size(reader, size)? {
            Some(list) => piece_size_of(reader, list)?.unwrap_or_else(|| first_piece_size(file)),
            None if self.deserves_splitting(file) => first_piece_size(file),
            None => return Ok(Method::Whole),
        };
        // The index may have lost the last version, and only storing it whole again would mend older snapshots.
        let may_be_last_version = file.last.is_some_and(|last| last.size.is_none_or(|last_size| last_size == size));
        if may_be_last_version || self.has_whole_content_of_size(context, size)? {
            return Ok(Method::SplitUnlessKnown(piece_size));
        }
        Ok(Method::Split(piece_size))
    }

    fn deserves_splitting(&self, file: &FileFacts<'_>) -> bool {
        let size = file.source.length;
        let is_huge = self.split_above.is_some_and(|split_above| size >= split_above);
        is_huge || (size >= MIN_CHANGING && (file.last.is_some() || file.is_changing || file.source.is_sqlite()))
    }

    fn split_file_of_size(&self, reader: &Arc<Reader>, size: u64) -> Result<Option<TreeHash>> {
        let Some(previous) = &self.previous else { return Ok(None) };
        if previous.origin().is_none_or(|origin| origin.split_files == 0) {
            return Ok(None);
        }
        let mut by_size = self.split_files_by_size.lock();
        if by_size.is_none() {
            let mut found = HashMap::new();
            let mut walk = Walk::new(reader, &previous.snapshot, Selection::default())?.prefetched()?;
            while let Some(entry) = walk.next_entry_ignoring_damage()? {
                if let Some(list) = entry.file().and_then(|file| file.piece_list())
                    && let Some(record) = &entry.record
                {
                    found.insert(record.size, list);
                }
            }
            *by_size = Some(found);
        }
        Ok(by_size.get_or_insert_default().get(&size).copied())
    }

    fn has_whole_content_of_size(&self, context: &RunContext, size: u64) -> Result<bool> {
        let mut sizes = self.whole_sizes.lock();
        if sizes.is_none() {
            let mut found = HashSet::new();
            context.chunks.index.for_each_readable(|_slot, entry| {
                if self.may_split(entry.size) {
                    found.insert(entry.size);
                }
                Ok(())
            })?;
            *sizes = Some(found);
        }
        Ok(sizes.get_or_insert_default().contains(&size))
    }
}

/// `None` if the list cannot be read.
pub(super) fn piece_size_of(reader: &Reader, list: TreeHash) -> Result<Option<PieceSize>> {
    match Pieces::open(reader, list) {
        Ok(pieces) => Ok(Some(pieces.piece_size())),
        Err(Error::Damage(_)) => Ok(None),
        Err(error) => Err(error),
    }
}

fn first_piece_size(file: &FileFacts<'_>) -> PieceSize {
    let extension = file.name.rsplit(|byte| *byte == b'.').next().unwrap_or_default();
    if FINISHED_EXTENSIONS.iter().any(|finished| extension.eq_ignore_ascii_case(finished.as_bytes())) {
        return PieceSize::LARGEST;
    }
    PieceSize::for_length(file.source.length)
}

/// Gives each file that may be split its last version. The lookups are quick only here, in the order of the scan.
pub(super) fn with_last_versions<'a>(
    context: &'a RunContext,
    previous: Option<&'a StoredSnapshot>,
    batches: impl Iterator<Item = Result<Batch<Examined>>>,
) -> impl Iterator<Item = Result<Batch<Examined>>> {
    let mut previous = PreviousSnapshot::new(context.writer(), previous);
    batches.map(move |batch| {
        let mut batch = batch?;
        for (location, examined) in &mut batch.items {
            if let Examined::Unread(file) = examined
                && !file.seems_stored
                && context.split_policy.may_split(file.stat.size)
            {
                file.last = last_file(&mut previous, location)?.map(Box::new);
            }
        }
        Ok(batch)
    })
}

fn last_file(previous: &mut PreviousSnapshot<'_>, location: &EntryLocation) -> Result<Option<LastFile>> {
    let Some(entry) = previous.find(&location.key)?.entry else { return Ok(None) };
    let size = entry.record.as_ref().map(|record| record.size);
    Ok(entry.file().map(|line| LastFile { line, size }))
}
