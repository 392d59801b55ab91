//! A snapshot's entries, each with its state on disk and in the repository.

use std::ops::Range;
use std::path::PathBuf;

use jiff::Timestamp;
use serde::Serialize;

use super::content_lookup::{ContentLookup, StoredContent};
use super::{Emit, ShownPath, timestamp};
use crate::format::ContentHash;
use crate::format::attributes::Mark;
use crate::format::filetree::Form;
use crate::format::path::{PathKey, TreePath};
use crate::monitor::{Monitor, Severity};
use crate::parallel::prefetch;
use crate::platform::Kind;
use crate::repository::chunks::hydration::{Hydration, HydrationLookup};
use crate::repository::snapshots::SnapshotChoice;
use crate::repository::trees::{BATCH_PATH_BYTES, Entry, Selection, Walk};
use crate::repository::{Error, Reader, Repository, Result};
use crate::source::Sources;
use crate::source::pointers::PointerFile;
use crate::steps::listings::Listings;
use crate::steps::marks::{self, ShownMark};
use crate::steps::{loose_paths, typed_paths};

/// Rows are looked up in the store this many at a time.
const BATCH_ROWS: usize = 512;

#[derive(Clone, Debug)]
pub(crate) struct Options {
    pub job: Option<String>,
    pub snapshot: SnapshotChoice,
    pub path: Option<PathBuf>,
    /// How many levels to go down from `path`. `None` is all.
    pub depth: Option<usize>,
    /// The job's sources, if the manifest has the job.
    pub source: Option<Sources>,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Row {
    pub path: ShownPath,
    pub kind: Kind,
    pub size: Option<u64>,
    pub modified: Option<Timestamp>,
    pub mode: Option<u32>,
    pub target: Option<ShownPath>,
    pub content: Option<ContentHash>,
    /// The source has a pointer for it.
    pub pointer: bool,
    /// The source has something of this kind and name.
    pub local: bool,
    /// The index has its content. `None` where damage hides the answer.
    pub in_repository: Option<bool>,
    pub hydration: Option<Hydration>,
    #[serde(flatten)]
    pub mark: ShownMark,
}

/// An entry with what is known of its content. Both fields are `None` unless it is a file that the index has.
struct ListedEntry {
    entry: Entry,
    indexed: Option<StoredContent>,
    /// It is filled in last, for a whole batch at once.
    hydration: Option<Hydration>,
}

/// Why a listing ended before its last row.
enum EarlyEnd {
    /// The receiver of the rows wants no more.
    Closed,
    Failed(Error),
}

pub(crate) fn run(repository: &Repository, options: &Options, monitor: &Monitor, emit: Emit<'_, Row>) -> Result<()> {
    run_part(repository, options, 0..usize::MAX, monitor, emit)
}

/// Gives only the rows with these numbers, and looks up no content of the others.
pub(crate) fn run_part(
    repository: &Repository,
    options: &Options,
    wanted: Range<usize>,
    monitor: &Monitor,
    emit: Emit<'_, Row>,
) -> Result<()> {
    let (reader, history) = super::open(repository, monitor)?;
    let stored = history.choose(options.job.as_deref(), &options.snapshot)?;
    if let Some(warning) = marks::unmarked_gaps(stored) {
        monitor.notice(warning);
    }
    let paths = loose_paths::resolve(&reader, stored, options.path.as_slice())?;
    let top = paths.first().cloned().unwrap_or_default();
    let top_depth = PathKey::of(&top, true).depth();
    let mut selection = Selection::of(&paths);
    if let Some(depth) = options.depth {
        selection = selection.down_to(top_depth.saturating_add(depth));
    }
    let lookup = ContentLookup::open(&reader)?;
    if selection.is_everything() && options.depth.is_none() {
        // A damaged shard is reported when a row needs it.
        lookup.index.load_all()?;
    }
    let walk = Walk::new(&reader, &stored.snapshot, selection.clone())?.prefetched()?;
    let mut batches =
        Batches { walk, selection, top_depth, lookup: &lookup, monitor, has_found_top: false, wanted, rows_seen: 0 };
    let mut source = options.source.as_ref().map(|sources| Listings::new(sources.open_present()));
    let mut hydration = HydrationLookup::new(&reader)?;

    let next_batch = || batches.next_batch().map_err(EarlyEnd::Failed);
    let emit_batch = |mut batch: Vec<ListedEntry>| {
        add_hydration(&reader, &lookup, &mut hydration, &mut batch).map_err(EarlyEnd::Failed)?;
        for listed in batch {
            if emit(Row::new(listed, &mut source)).is_break() {
                return Err(EarlyEnd::Closed);
            }
        }
        Ok(())
    };
    match prefetch(next_batch, |mut batches| batches.try_for_each(emit_batch)) {
        Ok(()) if !batches.has_found_top => Err(typed_paths::not_found(&batches.walk, stored, &top)),
        Ok(()) | Err(EarlyEnd::Closed) => Ok(()),
        Err(EarlyEnd::Failed(error)) => Err(error),
    }
}

/// What lies in a folder that cannot be listed is not shown as being there.
fn is_in_source(source: &mut Listings, path: &TreePath, kind: Kind) -> bool {
    source.kind_of(path).is_ok_and(|found| found == Some(kind))
}

/// Reads the entries that get a row, and looks their contents up in the index.
struct Batches<'a> {
    walk: Walk,
    selection: Selection,
    /// The depth of the path that was asked for.
    top_depth: usize,
    lookup: &'a ContentLookup,
    monitor: &'a Monitor,
    has_found_top: bool,
    wanted: Range<usize>,
    rows_seen: usize,
}

impl Batches<'_> {
    /// The batch is empty at the end of the walk.
    fn next_batch(&mut self) -> Result<Vec<ListedEntry>> {
        let mut batch = Vec::new();
        let mut path_bytes = 0;
        while batch.len() < BATCH_ROWS && path_bytes < BATCH_PATH_BYTES && self.rows_seen < self.wanted.end {
            let Some(entry) = self.walk.next_entry()? else { break };
            if !self.selection.includes(&entry.key) {
                if entry.is_left_out() {
                    self.monitor.problem(Severity::Incomplete, &entry.path, marks::explain(&Mark::LeftOut));
                }
                continue;
            }
            self.has_found_top = true;
            // The folder that was asked for has no row of its own, unless there is a mark to show.
            if entry.kind == Kind::Folder && entry.mark().is_none() && entry.key.depth() == self.top_depth {
                continue;
            }
            self.rows_seen += 1;
            if self.rows_seen <= self.wanted.start {
                continue;
            }
            path_bytes += entry.path.len();
            let indexed = stored_content_of(self.lookup, &entry)?;
            batch.push(ListedEntry { entry, indexed, hydration: None });
        }
        Ok(batch)
    }
}

fn stored_content_of(lookup: &ContentLookup, entry: &Entry) -> Result<Option<StoredContent>> {
    match entry.file() {
        Some(file) => lookup.find(file),
        None => Ok(None),
    }
}

fn add_hydration<'a>(
    reader: &'a Reader,
    lookup: &ContentLookup,
    hydration: &mut HydrationLookup<'a>,
    batch: &mut [ListedEntry],
) -> Result<()> {
    look_up_chunks(hydration, batch)?;
    // A cleanup may have moved contents to a new tar since they were looked up.
    let has_missing_chunk = batch.iter().any(|listed| listed.hydration == Some(Hydration::Missing));
    if has_missing_chunk && refresh_index_entries(lookup, batch)? {
        *hydration = HydrationLookup::new(reader)?;
        look_up_chunks(hydration, batch)?;
    }
    Ok(())
}

fn look_up_chunks(hydration: &mut HydrationLookup<'_>, batch: &mut [ListedEntry]) -> Result<()> {
    let contents = batch.iter().filter_map(|listed| listed.indexed.as_ref());
    let chunks: Vec<_> = contents.flat_map(|content| &content.chunks).copied().collect();
    let mut availabilities = hydration.look_up(&chunks)?.into_iter();
    for listed in batch {
        listed.hydration = listed.indexed.as_ref().map(|content| {
            let of_chunks = availabilities.by_ref().take(content.chunks.len());
            least_ready(of_chunks.map(|availability| availability.hydration))
        });
    }
    Ok(())
}

/// A split file can be read only once all its chunks can.
fn least_ready(of_chunks: impl Iterator<Item = Hydration>) -> Hydration {
    let distance = |hydration: &Hydration| match hydration {
        Hydration::Online => 0,
        Hydration::Rehydrating => 1,
        Hydration::Archived => 2,
        Hydration::Missing => 3,
    };
    of_chunks.max_by_key(distance).unwrap_or(Hydration::Online)
}

/// Returns whether the index has changed.
fn refresh_index_entries(lookup: &ContentLookup, batch: &mut [ListedEntry]) -> Result<bool> {
    let mut has_changed = lookup.index.refresh()?;
    for listed in batch {
        let current = stored_content_of(lookup, &listed.entry)?;
        if current != listed.indexed {
            listed.indexed = current;
            has_changed = true;
        }
    }
    Ok(has_changed)
}

impl Row {
    fn new(listed: ListedEntry, source: &mut Option<Listings>) -> Self {
        let ListedEntry { entry, indexed, hydration } = listed;
        let file = entry.file();
        let is_file = entry.kind == Kind::File;
        let mut size = indexed.as_ref().map(|indexed| indexed.size);
        let mut modified = file.filter(|file| file.form == Form::Whole).map(|file| file.modified);
        let mut mode = None;
        let mut target = None;
        if let Some(record) = &entry.record
            && !entry.is_left_out()
        {
            modified = Some(record.attributes.mtime);
            mode = record.attributes.mode();
            match entry.kind {
                Kind::File => size = Some(record.size),
                Kind::Symlink => target = Some(ShownPath(record.target.clone())),
                _ => {}
            }
        }
        let in_repository = if entry.is_left_out() {
            Some(false)
        } else if is_file && indexed.is_none() {
            None
        } else {
            Some(true)
        };
        let mut pointer = false;
        let mut local = false;
        if let Some(source) = source {
            if is_file {
                let pointer_path = PointerFile::name_for(&entry.path, None);
                pointer = is_in_source(source, TreePath::new(&pointer_path), Kind::File);
            }
            local = is_in_source(source, &entry.path, entry.kind);
        }
        Self {
            kind: entry.kind,
            size,
            modified: modified.and_then(timestamp),
            mode,
            target,
            content: file.map(|file| file.content),
            pointer,
            local,
            in_repository,
            hydration,
            mark: ShownMark::of(entry.mark()),
            path: ShownPath(entry.path.into_bytes()),
        }
    }
}
