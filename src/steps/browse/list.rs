//! A snapshot's entries, each with its state on disk and in the repository.

use std::fmt;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use serde::Serialize;

use super::{Emit, ShownPath, time_column, timestamp};
use crate::format::ContentHash;
use crate::format::path::PathKey;
use crate::monitor::{Monitor, printable};
use crate::parallel::ahead;
use crate::platform::{Dir, Kind};
use crate::repository::rehydration::{Hydration, Hydrations};
use crate::repository::walk::{Entry, Selection, Walk};
use crate::repository::{self, Index, survive};
use crate::source::pointers::PointerFile;
use crate::source::presence::Presence;
use crate::steps::{relative_paths, size};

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
    /// The index has its content.
    pub in_repository: bool,
    pub hydration: Option<Hydration>,
}

pub fn run(repository: &repository::Options, options: &Options, monitor: &Monitor, emit: Emit<'_, Row>) -> Result<()> {
    let (repository, history) = super::open(repository, monitor)?;
    let stored = history.select(options.job.as_deref(), &options.snapshot)?;
    let paths = relative_paths(options.path.as_slice(), stored)?;
    let top = paths.first().cloned().unwrap_or_default();
    let mut selection = Selection::of(&paths);
    if let Some(depth) = options.depth {
        selection = selection.down_to(PathKey::of(&top, true).depth().saturating_add(depth));
    }
    let index = Index::open(&repository)?;
    if selection.is_everything() && options.depth.is_none() {
        index.load_all()?;
    }
    let mut walk = Walk::new(&repository, &stored.snapshot, selection.clone())?.prefetched()?;
    let mut source = options.source.as_ref().and_then(|source| Dir::open(source).ok()).map(Presence::new);
    let (mut hydrations, mut found) = (Hydrations::new(&repository)?, false);
    let next_batch = || {
        let mut batch = Vec::new();
        while batch.len() < BATCH
            && let Some(entry) = walk.next_entry()?
        {
            let is_included = selection.includes(&entry.key);
            found |= is_included;
            if is_included && (entry.kind != Kind::Folder || entry.path != top) {
                let home =
                    entry.file().map_or(Ok(Ok(None)), |file| survive(index.lookup(file.content)))?.ok().flatten();
                batch.push((entry, home));
            }
        }
        Ok(batch)
    };
    ahead(next_batch, |batch| {
        let chunks: Vec<_> = batch.iter().filter_map(|(_, home)| home.map(|home| home.chunk)).collect();
        let mut states = hydrations.of(&chunks)?.into_iter();
        batch.into_iter().try_for_each(|(entry, home)| {
            let hydration = home.and_then(|_| states.next()).map(|availability| availability.hydration);
            emit(Row { hydration, ..Row::new(entry, home.map(|home| home.size), source.as_mut()) })
        })
    })?;
    ensure!(found, "snapshot {} has nothing at {}", stored.name, printable(top));
    Ok(())
}

impl Row {
    fn new(entry: Entry, indexed_size: Option<u64>, mut source: Option<&mut Presence>) -> Self {
        let (file, record, is_file) = (entry.file(), entry.record.as_ref(), entry.kind == Kind::File);
        let mut is_there = |path: &[u8], kind| source.as_mut().is_some_and(|source| source.has(path, kind));
        Self {
            kind: entry.kind,
            size: record.filter(|_| is_file).map(|record| record.size).or(indexed_size),
            modified: record
                .map(|record| record.attributes.mtime)
                .or(file.map(|file| file.modified))
                .and_then(timestamp),
            mode: record.map(|record| record.attributes.mode),
            target: record.filter(|_| entry.kind == Kind::Symlink).map(|record| ShownPath(record.target.clone())),
            content: file.map(|file| file.content),
            pointer: is_file && is_there(&PointerFile::name_for(&entry.path, None), Kind::File),
            local: is_there(&entry.path, entry.kind),
            in_repository: !is_file || indexed_size.is_some(),
            hydration: None,
            path: ShownPath(entry.path),
        }
    }
}

impl fmt::Display for Row {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (holds, letter) in [(self.pointer, "P"), (self.local, "L"), (self.in_repository, "R")] {
            out.write_str(if holds { letter } else { "-" })?;
        }
        let hydration = self.hydration.map_or("", <&str>::from);
        let bytes = self.size.map(|bytes| size(bytes).to_string()).unwrap_or_default();
        write!(out, " {hydration:<11} {bytes:>10} {} {}", time_column(self.modified), self.path)?;
        match (&self.target, self.kind) {
            (Some(target), _) => write!(out, " -> {target}"),
            (_, Kind::Folder) => out.write_str("/"),
            _ => Ok(()),
        }
    }
}
