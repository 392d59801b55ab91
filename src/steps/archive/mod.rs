//! The archive step.
//!
//! ```text
//! scan ────▶ examine ─────▶ ingest ──────────────▶ assemble ─────▶ publish ────▶ post-commit
//! sorted     rayon: stat,   rayon: read, hash and  in path order:  the index,    pointers, then
//! names      and ask the    store; tokio uploads   filetrees and   then the      removals
//!            hash cache     in the background      attributes      snapshot
//! ScanEntry  Examined       Ingested
//! ```
//!
//! The first three arrows are bounded queues, so memory follows neither the size of a file nor the number of files.
//! `stages.rs` has the type that each stage gives the next, and `run.rs` has the order that makes a crash safe.
//! No file in the source is removed until the snapshot is committed. The stages up to `assemble` run a second time in
//! one rare case, which `assemble::run` describes.

mod assemble;
mod cache_updates;
mod carry;
mod confirm;
mod context;
mod editor;
mod entry_log;
mod examine;
mod failure;
mod file_reader;
mod grouping;
mod guards;
mod hard_links;
mod ingest;
mod outputs;
mod pack;
mod partial;
mod pass;
mod pointer_update;
mod post_commit;
mod previous;
mod progress;
mod proof;
mod recorder;
mod removal;
mod report;
mod run;
pub(crate) mod siblings;
mod snapshot_check;
mod source_guards;
mod source_totals;
mod split_policy;
mod splitter;
mod stages;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::error::Error as _;
use std::path::PathBuf;
use std::time::Duration;

use crate::monitor::Monitor;
use crate::repository::{Error, Repository, Result};
use crate::source::{Excludes, Source, SourceError, Sources};
use pass::Pass;
use siblings::{Peers, Quorum};

pub(crate) use removal::REPLACED_BY_POINTER;
pub(crate) use report::Report;

#[derive(Clone, Debug)]
pub(crate) struct Options {
    pub job: String,
    pub host: String,
    pub sources: Sources,
    pub excludes: Excludes,
    /// Folders of our own that may lie inside the source.
    pub own_folders: Vec<PathBuf>,
    /// The manifest, and the files that secrets come from. Neither they nor copies of them are ever removed.
    pub own_files: Vec<PathBuf>,
    /// The environment variables that no command among the sources is given.
    pub secret_variables: Vec<String>,
    pub fast_hash: bool,
    pub rehash_after: Duration,
    pub on_disk: OnDisk,
    /// The share of its files that a source may lose between two snapshots.
    pub max_shrink: f64,
    /// For a run that a watcher started: files whose signals are unchanged are not read, except for these.
    pub watched_changes: Option<BTreeSet<PathBuf>>,
    pub allow_shrink: bool,
    pub allow_moved_source: bool,
    pub allow_new_repository: bool,
    pub dry_run: bool,
}

/// What stays in the source after archiving.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum OnDisk {
    Files,
    FilesAndPointers,
    Pointers { remove_after: Duration },
}

impl Options {
    fn removes_local(&self) -> bool {
        matches!(self.on_disk, OnDisk::Pointers { .. })
    }
}

/// A dry run takes every step of a real one, over a store and an editor of the source that change nothing.
pub(crate) fn run(repository: &Repository, options: &Options, monitor: &Monitor) -> Result<Report> {
    let source = open_source(options)?;
    let peers = Peers::default();
    let opened = pass::open(repository, &source, &peers, options, monitor)?;
    let mut pass = Pass::archive(opened, source, peers, options)?;
    pass.finish(Quorum::alone())?;
    Ok(pass.report)
}

fn open_source(options: &Options) -> Result<Source> {
    Source::new(&options.sources, &options.excludes, &options.own_folders).map_err(Error::from)
}

impl From<SourceError> for Error {
    fn from(error: SourceError) -> Self {
        match error.source() {
            Some(cause) => Self::Local(format!("{error}: {cause}")),
            None => Self::Local(error.to_string()),
        }
    }
}
