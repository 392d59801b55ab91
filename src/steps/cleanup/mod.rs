//! The cleanup step: expires snapshots, and deletes what no kept or trashed one needs.
//!
//! Each thing goes only after all that could lead to it: snapshots, index entries, thin chunks, chunks, bundle
//! manifests. A crash in between leaves only garbage, which the next cleanup finds.

mod forget;
mod last_copies;
mod plan;
mod report;
mod retention;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};

use super::repack::copy_members;
use crate::format::ChunkHash;
use crate::format::layout::{self, ChunkKind};
use crate::monitor::{Monitor, Severity};
use crate::parallel::in_flight;
use crate::repository::{self, ChunkWriter, Freshness, Index, Locked, Packer, Probe, Repository, Trust};
use plan::{Plan, Planner};

pub use forget::{Forgotten, Stakes, Undone, forget, undo};
pub use report::Report;
pub use retention::{Decision, Keep};

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// By job. The snapshots of other jobs are all kept.
    pub keep: BTreeMap<String, Keep>,
    pub dry_run: bool,
}

pub fn run(repository: &repository::Options, options: &Options, monitor: &Monitor) -> Result<Report> {
    let trash_for = SignedDuration::try_from(repository.policy.trash_for).unwrap_or(SignedDuration::MAX);
    let plan = |repository: &Arc<Repository>, index: &Index, now| {
        monitor.begin("planning the cleanup");
        Planner { repository, index, now, trash_for }.plan(options)
    };
    if options.dry_run {
        let opened = Repository::open(repository, monitor, Freshness::Traceless)?;
        let plan = opened.read_despite_writers(|_| plan(&opened, &Index::open(&opened)?, Timestamp::now()))?;
        return Ok(plan.report.totalled());
    }
    let locked = Probe::new(repository, monitor)?.lock(Freshness::FromStore)?;
    super::repair::finish_interrupted(&locked, repository)?;
    let writer = ChunkWriter::new(&locked, Index::open(&locked)?, Trust::AllChunks, false)?;
    let report = execute(&locked, &writer, plan(&locked, &writer.index, locked.taken_at())?)?;
    locked.confirm()?;
    Ok(report.totalled())
}

fn execute(locked: &Locked, writer: &Arc<ChunkWriter>, mut plan: Plan) -> Result<Report> {
    locked.monitor.begin("cleaning up");
    if !locked.settings.shared {
        locked.move_to_trash(&plan.to_trash)?;
        locked.change_recorded_trash(|names| names.clone_from(&plan.left_in_trash))?;
        for origin in &plan.last_numbers {
            locked.raise_sequence_mark(origin)?;
        }
        if !plan.to_purge.is_empty() {
            plan.purged.extend(plan.to_purge.iter().cloned());
            locked.write_purged(&plan.purged)?;
            // A crash on the way to the trash leaves a snapshot in both places, and neither may outlive its data.
            let places = |name| [layout::SNAPSHOTS, layout::TRASH].map(|prefix| format!("{prefix}{name}"));
            locked.delete_all(plan.to_purge.iter().flat_map(places))?;
        }
        let repacked = repack(writer, &mut plan)?;
        plan.dead_chunks.extend(repacked);
        let survives = |chunk: &ChunkHash| plan.chunks.contains_key(chunk) && !plan.dead_chunks.contains(chunk);
        writer.index.save_keeping(&|entry| {
            survives(&entry.chunk) || !plan.chunks.contains_key(&entry.chunk) && writer.wrote(entry.chunk)
        })?;

        let orphans =
            plan.thin_chunks.into_items()?.filter(|thin| !thin.as_ref().is_ok_and(|(_, parent)| survives(parent)));
        in_flight(locked.profile.small_requests, orphans, |thin| {
            let (thin, _) = thin?;
            match writer.index.lookup(thin.own_content())? {
                Some(entry) if !entry.is_large() => locked.write_thin(&entry).map(drop),
                _ => Ok(locked.store.delete(&layout::chunk(thin))?),
            }
        })?;
        locked.store.flush()?;
        locked.delete_all(plan.dead_chunks.iter().map(|chunk| layout::chunk(*chunk)))?;
        let may_be_tar = |chunk: &&ChunkHash| !matches!(plan.chunks[*chunk].kind(), Some(ChunkKind::Large { .. }));
        locked.delete_all(plan.dead_chunks.iter().filter(may_be_tar).map(|tar| layout::bundle(*tar)))?;
    }
    locked.delete_all(plan.other_blobs)?;
    for blob in writer.tombstones.names().iter().filter(|_| !locked.settings.shared) {
        let is_marker = layout::is_data(blob) && !blob.starts_with(layout::SNAPSHOTS);
        if is_marker && locked.store.head(blob)?.is_none() {
            writer.tombstones.clear(locked, blob)?;
        }
    }
    Ok(plan.report)
}

/// Returns the tars whose needed members have all been committed in new ones.
fn repack(writer: &Arc<ChunkWriter>, plan: &mut Plan) -> Result<HashSet<ChunkHash>> {
    let (repository, mut emptied) = (&writer.repository, HashSet::new());
    for (tier, tars) in &plan.to_repack {
        let mut packer = Packer::new(writer, *tier);
        for (tar, unused_bytes) in tars {
            let is_needed = |content| {
                Ok(writer
                    .index
                    .locate(content)?
                    .is_some_and(|(number, entry)| entry.chunk == *tar && plan.usage.uses(number)))
            };
            let (copied, damage) = copy_members(repository, *tar, &mut packer, is_needed)?;
            if copied == plan.usage.chunks[tar].count {
                emptied.insert(*tar);
            } else {
                plan.report.repacked.count -= 1;
                plan.report.repacked.bytes -= unused_bytes;
                let cause =
                    damage.map_or("lacks a member, or has one with the wrong hash".into(), |damage| damage.what());
                let message = format!("{cause}, so it was kept; run `arius-run check --read-data`");
                repository.monitor.problem(Severity::Failure, layout::chunk(*tar), message);
            }
        }
        packer.close()?;
    }
    writer.drain()?;
    Ok(emptied)
}
