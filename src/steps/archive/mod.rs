//! The archive step.
//!
//! ```text
//! scan ─▶ examine ─▶ read ────────────▶ assemble ────────▶ uploads
//! sorted  rayon:     rayon: hash; store  in path order:    tokio: chunks, then
//! names   stat, and  large chunks and    the other tars,   shards, then the
//!         verdicts   whole tars          trees, attributes snapshot
//! ```
//!
//! Each arrow is bounded, so memory follows neither the size of a file nor the number of files. Pointers and
//! removals come after the snapshot.

mod assemble;
mod batch;
mod cache_updates;
mod carry;
mod confirm;
mod context;
mod examine;
mod grouping;
mod guards;
mod hard_links;
mod pointers;
mod previous;
mod progress;
mod read;
mod recorder;
mod remove;
mod report;
mod run;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;

use crate::format::path::escape;
use crate::monitor::Monitor;
use crate::repository::{self, Freshness, Probe, keys};
use crate::source::Excludes;
use crate::source::scan::Source;
use run::Run;

pub use report::Report;

#[derive(Clone, Debug)]
pub struct Options {
    pub job: String,
    pub host: String,
    pub source: PathBuf,
    pub excludes: Excludes,
    /// Folders of our own that may lie inside the source.
    pub leave_out: Vec<PathBuf>,
    /// The manifest, and the files that secrets come from. Neither they nor copies of them are ever removed.
    pub own_files: Vec<PathBuf>,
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
pub enum OnDisk {
    Files,
    FilesAndPointers,
    Pointers { remove_after: Duration },
}

impl Options {
    fn removes_local(&self) -> bool {
        matches!(self.on_disk, OnDisk::Pointers { .. })
    }

    fn source_text(&self) -> String {
        escape(self.source.components().collect::<PathBuf>().as_os_str().as_encoded_bytes()).into_owned()
    }
}

pub fn run(repository: &repository::Options, options: &Options, monitor: &Monitor) -> Result<Report> {
    let source = Source::new(&options.source, &options.excludes, &options.leave_out)?;
    let probe = Probe::new(repository, monitor)?;
    if !options.allow_new_repository {
        guards::same_repository(&probe, &source, options)?;
    }
    let mut report = if options.dry_run {
        let empty = tempfile::tempdir()?;
        let opened = if probe.exists() { probe.read(Freshness::Traceless)? } else { probe.stand_in(empty.path())? };
        Report {
            created_repository: !probe.exists(),
            ..Run::start(&opened, None, options, source)?.finish(repository)?
        }
    } else {
        let locked = probe.lock_or_create(Freshness::Cached)?;
        if locked.lacks_config {
            keys::mend(&locked, repository)?;
        }
        super::repair::finish_interrupted(&locked, repository)?;
        let report = Run::start(&locked, Some(&locked), options, source)?.finish(repository)?;
        locked.confirm()?;
        Report { repository_id: locked.config.id(), created_repository: locked.created, ..report }
    };
    report.estimate_cost(repository);
    Ok(report)
}
