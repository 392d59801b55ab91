//! Carries out the plan of a cleanup.
//!
//! Each thing goes only after all that could lead to it: snapshots, index entries, thin chunks, chunks, bundle
//! manifests. A crash in between leaves only garbage, which the next cleanup finds.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::Report;
use super::plan::{ChunkPlan, Plan, Prune, SnapshotPlan, ThinChunk};
use super::repack::{self, Repacked};
use crate::format::ChunkHash;
use crate::format::layout::ChunkKind;
use crate::parallel::in_flight;
use crate::repository::blobs::unfinished;
use crate::repository::chunks::{Chunk, ChunkWriter, for_arius};
use crate::repository::snapshots::{sequence, trash};
use crate::repository::{BlobId, Result, Writer};
use crate::spool::Spool;

pub(super) fn run(chunks: &Arc<ChunkWriter>, plan: Plan) -> Result<Report> {
    let writer = &chunks.writer;
    let Plan { mut report, prune, leftovers, unfinished_uploads } = plan;
    writer.monitor.begin("cleaning up");
    let Some(Prune { snapshots, usage, chunks: mut chunk_plan }) = prune else {
        writer.delete_all(leftovers)?;
        return Ok(report);
    };
    expire_snapshots(writer, &snapshots)?;
    let Repacked { chunks, emptied_tars } = repack::run(chunks, &chunk_plan, &usage, &mut report)?;
    chunk_plan.to_delete.extend(emptied_tars);
    delete_chunks(&chunks, chunk_plan)?;
    writer.delete_all(leftovers)?;
    remove_stale_damage_flags(&chunks)?;
    unfinished::abort(writer, &unfinished_uploads)?;
    Ok(report)
}

fn expire_snapshots(writer: &Writer, plan: &SnapshotPlan) -> Result<()> {
    tracing::info!(to_trash = plan.to_trash.len(), to_purge = plan.to_purge.len(), "expiring snapshots");
    trash::move_to_trash(writer, &plan.to_trash)?;
    trash::update_trashed_list(writer, |names| names.clone_from(&plan.left_in_trash))?;
    for origin in &plan.sequences_to_reserve {
        sequence::reserve(writer, origin)?;
    }
    if !plan.to_purge.is_empty() {
        trash::purge(writer, &plan.to_purge, &plan.already_purged)?;
    }
    Ok(())
}

fn delete_chunks(chunks: &ChunkWriter, plan: ChunkPlan) -> Result<()> {
    let writer = &chunks.writer;
    let ChunkPlan { listed, to_delete, thin_chunks, .. } = plan;
    tracing::info!(chunks = to_delete.len(), "deleting chunks");

    chunks.index.save_keeping(writer, &|entry| {
        if listed.contains_key(&entry.chunk) {
            !to_delete.contains(&entry.chunk)
        } else {
            chunks.is_new_tar(entry.chunk)
        }
    })?;
    update_thin_chunks(chunks, thin_chunks, &listed, &to_delete)?;
    writer.delete_all(to_delete.iter().copied().map(BlobId::Chunk))?;

    let may_be_tar = |hash: &ChunkHash| !matches!(listed[hash].kind(), Some(ChunkKind::Large { .. }));
    writer.delete_all(to_delete.iter().copied().filter(may_be_tar).map(BlobId::BundleManifest))
}

/// Each thin chunk whose tar is gone, or about to go, is pointed at its content's new tar, or else deleted.
fn update_thin_chunks(
    chunks: &ChunkWriter,
    thin_chunks: Spool<ThinChunk>,
    listed: &HashMap<ChunkHash, Chunk>,
    to_delete: &HashSet<ChunkHash>,
) -> Result<()> {
    let writer = &chunks.writer;
    let orphans = thin_chunks.into_items()?.filter(|thin| match thin {
        Ok(thin) => !listed.contains_key(&thin.tar) || to_delete.contains(&thin.tar),
        // Keep a read error, so that the work below returns it.
        Err(_) => true,
    });
    in_flight(writer.profile.small_requests, orphans, |thin| {
        let hash = thin?.hash;
        match chunks.index.get(hash.own_content())? {
            Some(entry) if !entry.is_large() => {
                for_arius::write_thin_chunk(writer, &entry)?;
                Ok(())
            }
            _ => writer.delete(&BlobId::Chunk(hash)),
        }
    })?;
    writer.flush()
}

/// Removes the damage flags of blobs that are gone. That of a snapshot stays, since it holds the snapshot's bytes.
fn remove_stale_damage_flags(chunks: &ChunkWriter) -> Result<()> {
    for blob in chunks.damage_flags.blobs() {
        let is_empty_damage_flag =
            matches!(blob, BlobId::Chunk(_) | BlobId::Tree(_) | BlobId::Segment(_) | BlobId::Shard(_));
        if is_empty_damage_flag && !chunks.writer.has_blob(&blob)? {
            chunks.damage_flags.remove(&chunks.writer, &blob)?;
        }
    }
    Ok(())
}
