//! The repair step: rebuilds the index from the chunks, and restores what has a second copy.
//!
//! It forgets nothing unless it is told to with `drop_lost`.

mod rebuild;
mod salvage;
mod snapshots;

use std::sync::Arc;

use anyhow::{Result, bail};
use serde::Serialize;

use super::counted;
use crate::format::layout;
use crate::monitor::Monitor;
use crate::repository::history::{Remembered, Stored};
use crate::repository::usage::Usage;
use crate::repository::{self, ChunkWriter, Freshness, Index, Locked, Probe, Repository, Trust, keys};
use rebuild::{Rebuild, Resolved};

const DROPPING: &str = "drop-lost\n";

#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// Forget content that is missing or damaged, so that the next archive stores it again.
    pub drop_lost: bool,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Report {
    pub listed_chunks: u64,
    /// Chunks with no metadata, no sidecar, no manifest and no index entry.
    pub skipped_chunks: u64,
    pub rebuilt_entries: u64,
    pub rebuilt_shards: u64,
    pub uploaded_shards: u64,
    pub deleted_stale_shards: u64,
    pub thin_chunks_written: u64,
    /// The other blobs that were lost or damaged and are whole again.
    pub restored: Vec<String>,
    /// Good members of damaged tars that were copied into new ones.
    pub salvaged_files: u64,
    pub dropped_entries: u64,
    pub dropped_snapshots: Vec<String>,
    /// The paths that some snapshot cannot restore until an archive stores them again.
    pub lost_paths: u64,
    /// In a shared repository, the snapshot that tells Arius that the index has changed.
    pub snapshot: Option<String>,
}

pub fn run(repository: &repository::Options, options: &Options, monitor: &Monitor) -> Result<Report> {
    let locked = Probe::new(repository, monitor)?.lock(Freshness::FromStore)?;
    let (remembered, was_unfinished) = (Remembered::load(&locked), locked.repair_is_unfinished());
    locked.state.repair_marker().write(if options.drop_lost { DROPPING } else { "\n" })?;
    if !was_unfinished {
        locked.state.set_cache_aside()?;
        remembered.save(&locked);
    }
    let report = repair(&locked, repository, *options, &remembered, was_unfinished)?;
    locked.confirm()?;
    Ok(report)
}

/// No other writing may start before an interrupted repair has finished. A writer holds the lock, so it can see to that.
pub fn finish_interrupted(locked: &Locked, repository: &repository::Options) -> Result<()> {
    if let Some(marker) = locked.state.repair_marker().read() {
        locked.monitor.notice("finishing a repair that was interrupted");
        repair(locked, repository, Options { drop_lost: marker == DROPPING }, &Remembered::load(locked), true)?;
    }
    Ok(())
}

/// A restore needs no repair to have finished, unless the index still lacks something of its snapshot.
pub fn finish_for_restore(opened: &Arc<Repository>, repository: &repository::Options, stored: &Stored) -> Result<()> {
    if !opened.repair_is_unfinished() || Usage::of_files(opened, &Index::open(opened)?, &[stored])?.unindexed == 0 {
        return Ok(());
    }
    let finish = || {
        let locked = Probe::new(repository, &opened.monitor)?.lock(Freshness::FromStore)?;
        finish_interrupted(&locked, repository)?;
        locked.confirm()
    };
    // The store may be read-only. The restore then gets what it can, and names the rest.
    if let Err(error) = finish() {
        opened.monitor.notice(format!("the repair could not be finished: {error:#}"));
    }
    Ok(())
}

fn repair(
    locked: &Locked,
    repository: &repository::Options,
    options: Options,
    remembered: &Remembered,
    was_unfinished: bool,
) -> Result<Report> {
    locked.monitor.begin("repairing");
    let mut report = Report::default();
    let (writer, resolved) = resolve(locked, repository, options, &mut report).inspect_err(|_| {
        // No shard has changed yet. A failure that lasts must not keep every writer out.
        let _ = (!was_unfinished).then(|| locked.state.repair_marker().remove());
    })?;
    if !options.drop_lost
        && let needed = snapshots::needed_chunks(locked, remembered, &resolved.lost)?
        && let Some(chunk) = needed.first()
    {
        // The index is as it was, so there is nothing to hold other work back for.
        locked.state.repair_marker().remove()?;
        bail!(
            "{} is missing, and with it the only copy of some content ({} missing in all), so the index was left as it is; \
             put the chunk back if you can, or run `arius-run repair --drop-lost`",
            layout::chunk(*chunk),
            counted(needed.len() as u64, "chunk")
        );
    }
    resolved.write(&writer, &mut report)?;
    snapshots::mend(locked, &writer, remembered, options, &mut report)?;
    if options.drop_lost {
        snapshots::note_losses(locked, &writer, &mut report)?;
        locked.state.set_suspects([].iter())?;
    }
    if locked.settings.shared {
        report.snapshot = snapshots::announce_index(locked, &writer.index)?;
    }
    locked.state.repair_marker().remove()?;
    Ok(report)
}

fn resolve(
    locked: &Locked,
    repository: &repository::Options,
    options: Options,
    report: &mut Report,
) -> Result<(Arc<ChunkWriter>, Resolved)> {
    report.restored = keys::mend(locked, repository)?;
    let writer = ChunkWriter::new(locked, Index::open(locked)?, Trust::AllChunks, false)?;
    let mut rebuild = Rebuild::gather(&writer, report)?;
    if options.drop_lost && salvage::run(&writer, &rebuild.wrong_length, report)? {
        rebuild = Rebuild::gather(&writer, report)?;
    }
    rebuild.add_bundles()?;
    let resolved = rebuild.resolve(report)?;
    Ok((writer, resolved))
}
