//! The part of a repair that concerns snapshots, filetrees and attributes.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::new_index::LostContent;
use super::{Options, Report};
use crate::format::ChunkHash;
use crate::format::snapshot::Snapshot;
use crate::monitor::Severity;
use crate::repository::chunks::ChunkWriter;
use crate::repository::snapshots::{self, History, LocalCopies, StoredSnapshot, trash};
use crate::repository::trees::{HeldFiles, Usage, losses};
use crate::repository::{BlobId, Damage, Error, Index, Reader, Result, Writer};

/// A snapshot that cannot be read, or that has vanished.
struct LostSnapshot {
    name: String,
    /// Where it belongs.
    blob: BlobId,
    has_vanished: bool,
}

/// The snapshots that were deleted on purpose.
struct PurgedList {
    /// Empty if the list is damaged.
    names: BTreeSet<String>,
    damage: Option<Damage>,
}

impl PurgedList {
    fn read(reader: &Reader) -> Result<Self> {
        match trash::read_purged_list(reader) {
            Ok(names) => Ok(Self { names, damage: None }),
            Err(Error::Damage(damage)) => Ok(Self { names: BTreeSet::new(), damage: Some(damage) }),
            Err(error) => Err(error),
        }
    }
}

/// Rewrites lost snapshots from their copies. The others are given up only under `drop_lost`.
pub(super) fn restore_lost(
    chunks: &ChunkWriter,
    local_copies: &LocalCopies,
    options: Options,
    report: &mut Report,
) -> Result<()> {
    let writer = &chunks.writer;
    let history = History::load_with_trash(writer)?;
    let trashed = trash::read_trashed_list(writer)?;
    let mut purged = PurgedList::read(writer)?;
    let mut has_new_purged = false;

    for lost in lost_snapshots(&history, local_copies, &trashed, &purged.names) {
        if let Some(copy) = copy_of_snapshot(&history, local_copies, &lost.name)
            && may_restore(chunks, &lost, copy, &purged)?
        {
            snapshots::rewrite(writer, &lost.blob, copy)?;
            report.restored.push(lost.blob);
        } else if options.drop_lost {
            if purged.names.insert(lost.name.clone()) {
                has_new_purged = true;
            }
            if !lost.has_vanished {
                snapshots::quarantine(writer, &lost.blob)?;
            }
            report.dropped_snapshots.push(lost.name);
        } else {
            report_still_lost(writer, &lost.blob);
        }
    }

    match &purged.damage {
        Some(damage) if !options.drop_lost => report_still_lost(writer, damage.blob()),
        None if !has_new_purged => {}
        _ => trash::write_purged_list(writer, &purged.names)?,
    }
    Ok(())
}

/// The copy from which a repair would rewrite a lost snapshot.
pub(crate) fn copy_of_snapshot<'a>(
    history: &'a History,
    local_copies: &'a LocalCopies,
    name: &str,
) -> Option<&'a Snapshot> {
    local_copies.get(name).or(history.stray_copies.get(name))
}

fn lost_snapshots(
    history: &History,
    local_copies: &LocalCopies,
    trashed: &BTreeSet<String>,
    purged: &BTreeSet<String>,
) -> Vec<LostSnapshot> {
    let mut lost = Vec::new();
    for unreadable in &history.unreadable {
        let blob = unreadable.damage.blob().clone();
        lost.push(LostSnapshot { name: unreadable.name.clone(), blob, has_vanished: false });
    }
    for name in history.vanished(local_copies, purged) {
        let blob = if trashed.contains(&name) {
            BlobId::TrashedSnapshot(name.clone())
        } else {
            BlobId::Snapshot(name.clone())
        };
        lost.push(LostSnapshot { name, blob, has_vanished: true });
    }
    lost
}

/// A snapshot that has vanished may have been deleted on purpose, and its data with it. So it comes back only if the
/// list of purged snapshots can rule that out, and all that it needs is there.
fn may_restore(chunks: &ChunkWriter, lost: &LostSnapshot, copy: &Snapshot, purged: &PurgedList) -> Result<bool> {
    if !lost.has_vanished {
        return Ok(true);
    }
    if purged.damage.is_some() {
        return Ok(false);
    }
    let stored = StoredSnapshot { name: lost.name.clone(), snapshot: copy.clone(), trashed: None };
    let usage = Usage::of_everything(&chunks.writer, &chunks.index, &[&stored])?;
    Ok(usage.damage.is_empty() && usage.unindexed == 0)
}

fn report_still_lost(reader: &Reader, blob: &BlobId) {
    let message = "is lost, and this machine has no usable copy; `arius-run repair --drop-lost` gives it up";
    reader.monitor.problem(Severity::Incomplete, blob.to_string(), message);
}

/// Of the missing chunks that held these contents, those that a snapshot needs or may need.
pub(super) fn needed_chunks(
    reader: &Arc<Reader>,
    local_copies: &LocalCopies,
    lost_contents: &[LostContent],
) -> Result<BTreeSet<ChunkHash>> {
    let mut needed = BTreeSet::new();
    if lost_contents.is_empty() {
        return Ok(needed);
    }
    let history = History::load_with_trash(reader)?;
    // A damaged list makes more snapshots count as vanished, which errs on the safe side.
    let purged = PurgedList::read(reader)?;
    let mut held = HeldFiles::default();
    for stored in &history.snapshots {
        held.add(reader, &stored.snapshot)?;
    }
    held.add_pieces_among(reader, &lost_contents.iter().map(|lost| lost.content).collect())?;
    let has_lost_snapshots =
        !history.unreadable.is_empty() || !history.vanished(local_copies, &purged.names).is_empty();
    let any_may_be_needed = held.is_partial || has_lost_snapshots;
    for lost in lost_contents {
        if any_may_be_needed || held.has_content(lost.content) {
            needed.insert(lost.chunk);
        }
    }
    Ok(needed)
}

/// Gives corrupt trees and segments a damage flag, and leaves each job a list of the paths that its snapshots have lost.
/// Returns how many paths that is.
pub(super) fn record_losses(chunks: &ChunkWriter) -> Result<u64> {
    let writer = &chunks.writer;
    let index = &chunks.index;
    let history = History::load_with_trash(writer)?;
    index.require_all()?;

    let mut lost_paths = 0;
    for job in history.jobs() {
        let snapshots = history.of_job(job);
        let usage = Usage::of_everything(writer, index, &snapshots)?;
        for damage in &usage.damage {
            if let Damage::Corrupt { blob, .. } = damage {
                chunks.damage_flags.add(writer, blob)?;
            }
        }
        if usage.unindexed > 0 || !usage.damage.is_empty() {
            let is_lost = |content| Ok(index.get(content)?.is_none());
            let job_losses = losses::find(writer, &snapshots, &usage, is_lost)?;
            lost_paths += job_losses.len() as u64;
            losses::write(writer, job, &job_losses)?;
        }
    }
    Ok(lost_paths)
}

/// Arius trusts its cached shards until the latest snapshot changes, so that one is published again.
pub(super) fn announce_index(writer: &Writer, index: &Index) -> Result<Option<String>> {
    let history = History::load(writer)?;
    let Some(last_by_name) = history.snapshots.last() else { return Ok(None) };
    // After a wrong clock, the last name need not be the job's latest snapshot.
    let latest = history.latest(history.job_of(last_by_name)).unwrap_or(last_by_name);
    let mut snapshot = latest.snapshot.clone();
    if let Some(origin) = &mut snapshot.arius_run {
        origin.previous = Some(latest.name.clone());
        origin.index_checksum = Some(index.checksum());
    }
    let name = snapshots::publish(writer, &history, snapshot)?;
    Ok(Some(name))
}
