//! A snapshot's entries, each with its state on disk and in the repository.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use jiff::Timestamp;
use serde::Serialize;

use super::homes::Homes;
use super::{Emit, ShownPath, timestamp};
use crate::format::ContentHash;
use crate::format::attributes::Mark;
use crate::format::path::PathKey;
use crate::format::shard::IndexEntry;
use crate::monitor::{Monitor, Severity};
use crate::parallel::ahead;
use crate::platform::{Dir, Kind};
use crate::repository::rehydration::{Hydration, Hydrations};
use crate::repository::walk::{BATCH_PATH_BYTES, Entry, Selection, Walk};
use crate::repository::{self};
use crate::source::pointers::PointerFile;
use crate::steps::listings::Listings;
use crate::steps::marks::{self, ShownMark};
use crate::steps::typed_paths;

/// Rows are looked up in the store this many at a time.
const BATCH: usize = 512;

#[derive(Clone, Debug)]
pub struct Options {
    pub job: Option<String>,
    pub snapshot: String,
    pub path: Option<PathBuf>,
    /// How many levels to go down from `path`. `None` is all.
    pub depth: Option<usize>,
    /// The job's source, if this machine has one.
    pub source: Option<PathBuf>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Row {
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

/// An entry, and its content's place in the index.
type Located = (Entry, Option<IndexEntry>);

pub fn run(repository: &repository::Options, options: &Options, monitor: &Monitor, emit: Emit<'_, Row>) -> Result<()> {
    let (repository, history) = super::open(repository, monitor)?;
    let stored = history.select(options.job.as_deref(), &options.snapshot)?;
    if let Some(warning) = marks::unmarked_gaps(stored) {
        monitor.notice(warning);
    }
    let paths = typed_paths::resolve(&repository, stored, options.path.as_slice())?;
    let top = paths.first().cloned().unwrap_or_default();
    let top_depth = PathKey::of(&top, true).depth();
    let mut selection = Selection::of(&paths);
    if let Some(depth) = options.depth {
        selection = selection.down_to(top_depth.saturating_add(depth));
    }
    let homes = Homes::open(&repository)?;
    if selection.is_everything() && options.depth.is_none() {
        homes.index.load_all()?;
    }
    let mut walk = Walk::new(&repository, &stored.snapshot, selection.clone())?.prefetched()?;
    let source = options.source.as_ref().and_then(|source| Dir::open(source).ok());
    let mut source = source.map(|dir| Listings::new(Arc::new(dir)));
    let mut hydrations = Hydrations::new(&repository)?;
    let mut found = false;
    let next_batch = || {
        let mut batch = Vec::new();
        let mut path_bytes = 0;
        while batch.len() < BATCH
            && path_bytes < BATCH_PATH_BYTES
            && let Some(entry) = walk.next_entry()?
        {
            if !selection.includes(&entry.key) {
                if entry.is_left_out() {
                    monitor.problem(Severity::Incomplete, &entry.path, marks::explain(&Mark::LeftOut));
                }
                continue;
            }
            found = true;
            // The folder that was asked for has no row of its own, unless there is a mark to show.
            if entry.kind == Kind::Folder && entry.mark().is_none() && entry.key.depth() == top_depth {
                continue;
            }
            path_bytes += entry.path.len();
            let home = locate(&homes, &entry)?;
            batch.push((entry, home));
        }
        Ok(batch)
    };
    ahead(next_batch, |mut batch| {
        let mut states = hydration_of(&batch, &mut hydrations)?;
        // A cleanup may have moved contents to a new tar since they were looked up.
        if states.contains(&Some(Hydration::Missing)) && locate_again(&homes, &mut batch)? {
            hydrations = Hydrations::new(&repository)?;
            states = hydration_of(&batch, &mut hydrations)?;
        }
        for ((entry, home), hydration) in batch.into_iter().zip(states) {
            emit(Row::new(entry, home, hydration, source.as_mut()))?;
        }
        Ok::<_, anyhow::Error>(())
    })?;
    if !found {
        return Err(typed_paths::not_found(&walk, stored, &top));
    }
    Ok(())
}

fn locate(homes: &Homes, entry: &Entry) -> Result<Option<IndexEntry>> {
    match entry.file() {
        Some(file) => homes.of(file.content),
        None => Ok(None),
    }
}

/// Says whether the index has changed.
fn locate_again(homes: &Homes, batch: &mut [Located]) -> Result<bool> {
    let mut has_changed = homes.index.refresh()?;
    for (entry, home) in batch {
        let current = locate(homes, entry)?;
        has_changed |= current != *home;
        *home = current;
    }
    Ok(has_changed)
}

fn hydration_of(batch: &[Located], hydrations: &mut Hydrations<'_>) -> Result<Vec<Option<Hydration>>> {
    let chunks: Vec<_> = batch.iter().filter_map(|(_, home)| home.map(|home| home.chunk)).collect();
    let mut states = hydrations.of(&chunks)?.into_iter().map(|availability| availability.hydration);
    Ok(batch.iter().map(|(_, home)| home.and_then(|_| states.next())).collect())
}

impl Row {
    fn new(
        entry: Entry,
        home: Option<IndexEntry>,
        hydration: Option<Hydration>,
        mut source: Option<&mut Listings>,
    ) -> Self {
        let file = entry.file();
        let is_file = entry.kind == Kind::File;
        let record = entry.record.as_ref().filter(|_| !entry.is_left_out());
        let mut is_there = |path: &[u8], kind| source.as_mut().is_some_and(|source| source.kind_of(path) == Some(kind));
        let in_repository = if entry.is_left_out() {
            Some(false)
        } else if is_file && home.is_none() {
            None
        } else {
            Some(true)
        };
        let modified = record.map(|record| record.attributes.mtime).or(file.map(|file| file.modified));
        Self {
            kind: entry.kind,
            size: record.filter(|_| is_file).map(|record| record.size).or(home.map(|home| home.size)),
            modified: modified.and_then(timestamp),
            mode: record.map(|record| record.attributes.mode),
            target: record.filter(|_| entry.kind == Kind::Symlink).map(|record| ShownPath(record.target.clone())),
            content: file.map(|file| file.content),
            pointer: is_file && is_there(&PointerFile::name_for(&entry.path, None), Kind::File),
            local: is_there(&entry.path, entry.kind),
            in_repository,
            hydration,
            mark: ShownMark::of(entry.mark()),
            path: ShownPath(entry.path),
        }
    }
}
