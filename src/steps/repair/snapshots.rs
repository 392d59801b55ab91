//! The part of a repair that concerns snapshots, filetrees and attributes.

use std::collections::BTreeSet;

use anyhow::Result;

use super::{Options, Report};
use crate::format::snapshot::Snapshot;
use crate::format::{ChunkHash, ContentHash, layout};
use crate::monitor::Severity;
use crate::repository::history::{History, Remembered, Stored, kept_name, trash_name};
use crate::repository::holdings::Holdings;
use crate::repository::usage::Usage;
use crate::repository::{ChunkWriter, Index, Locked, survive};
use crate::store::Condition;

/// Rewrites lost snapshots from this machine's copies. The others are given up only under `drop_lost`.
pub fn mend(
    locked: &Locked,
    writer: &ChunkWriter,
    remembered: &Remembered,
    options: Options,
    report: &mut Report,
) -> Result<()> {
    let history = History::load_with_trash(locked)?;
    let unmended = |blob: &str| {
        let message = "is lost, and this machine has no usable copy; `arius-run repair --drop-lost` gives it up";
        locked.monitor.problem(Severity::Incomplete, blob, message);
    };
    let trashed = locked.recorded_trash()?;
    let stored = survive(locked.purged())?;
    let mut purged = stored.clone().unwrap_or_default();
    let damaged =
        history.unreadable.iter().map(|unreadable| (unreadable.name.clone(), Some(unreadable.damage.blob.clone())));
    for (name, blob) in damaged.chain(history.vanished(remembered, &purged).into_iter().map(|name| (name, None))) {
        let target = match &blob {
            Some(blob) => blob.clone(),
            None if trashed.contains(&name) => trash_name(&name),
            None => kept_name(&name),
        };
        match remembered.0.get(&name).or(history.stray_copies.get(&name)) {
            // One that is gone altogether may have been deleted on purpose, and its data with it.
            Some(copy) if blob.is_some() || stored.is_ok() && is_whole(locked, &writer.index, &name, copy)? => {
                locked.write_snapshot(&target, copy, Condition::Always)?;
                report.restored.push(target);
            }
            _ if options.drop_lost => {
                purged.insert(name.clone());
                if let Some(blob) = blob {
                    locked.copy_small_blob(&blob, &format!("{}{blob}", layout::DAMAGED))?;
                    locked.delete_all([blob])?;
                }
                report.dropped_snapshots.push(name);
            }
            _ => unmended(&target),
        }
    }
    match stored {
        Ok(unchanged) if unchanged == purged => {}
        Err(damage) if !options.drop_lost => unmended(&damage.blob),
        _ => locked.write_purged(&purged)?,
    }
    Ok(())
}

fn is_whole(locked: &Locked, index: &Index, name: &str, snapshot: &Snapshot) -> Result<bool> {
    let stored = Stored { name: name.to_owned(), snapshot: snapshot.clone(), trashed: None };
    let usage = Usage::of_everything(locked, index, &[&stored])?;
    Ok(usage.damage.is_empty() && usage.unindexed == 0)
}

/// Of the missing chunks that held these contents, those that a snapshot needs or may need.
pub fn needed_chunks(
    locked: &Locked,
    remembered: &Remembered,
    lost: &[(ContentHash, ChunkHash)],
) -> Result<BTreeSet<ChunkHash>> {
    if lost.is_empty() {
        return Ok(BTreeSet::new());
    }
    let history = History::load_with_trash(locked)?;
    let purged = survive(locked.purged())?.unwrap_or_default();
    let mut held = Holdings::default();
    for stored in &history.snapshots {
        held.add(locked, stored)?;
    }
    let is_unsure =
        held.is_partial || !history.unreadable.is_empty() || !history.vanished(remembered, &purged).is_empty();
    let needed = lost.iter().filter(|(content, _)| is_unsure || held.has_content(*content));
    Ok(needed.map(|(_, chunk)| *chunk).collect())
}

/// Marks damaged trees and segments, and leaves each job a list of what its snapshots have lost.
pub fn note_losses(locked: &Locked, writer: &ChunkWriter, report: &mut Report) -> Result<()> {
    let (history, index) = (History::load_with_trash(locked)?, &writer.index);
    index.require_all()?;
    for job in history.jobs() {
        let snapshots = history.of_job(job);
        let usage = Usage::of_everything(locked, index, &snapshots)?;
        for damage in usage.damage.iter().filter(|damage| damage.cause.is_some()) {
            writer.tombstones.add(locked, &damage.blob)?;
        }
        if usage.unindexed > 0 || !usage.damage.is_empty() {
            let losses = usage.losses(locked, &snapshots, |content| Ok(index.lookup(content)?.is_none()))?;
            report.lost_paths += losses.len() as u64;
            locked.write_losses(job, &losses)?;
        }
    }
    Ok(())
}

/// Arius trusts its cached shards until the latest snapshot changes, so that one is published again.
pub fn announce_index(locked: &Locked, index: &Index) -> Result<Option<String>> {
    let history = History::load(locked)?;
    let Some(last_by_name) = history.snapshots.last() else { return Ok(None) };
    // After a wrong clock, the last name need not be the job's latest snapshot.
    let latest = history.latest(history.job_of(last_by_name)).unwrap_or(last_by_name);
    let mut snapshot =
        Snapshot { timestamp: history.next_timestamp(locked.monitor.clock.now(), true)?, ..latest.snapshot.clone() };
    if let Some(origin) = &mut snapshot.arius_run {
        origin.sequence = locked.next_sequence(&history, &origin.job)?;
        origin.previous = Some(latest.name.clone());
        origin.index_checksum = Some(index.checksum());
    }
    locked.publish(&snapshot).map(Some)
}
