//! Plans the deletion of the blobs that nothing else depends on: unused metadata, and old rehydrated copies.

use super::{ChunkPlan, Planner};
use crate::cost::Prices;
use crate::format::ChunkHash;
use crate::repository::blobs::inventory::{self, Area};
use crate::repository::chunks::hydration::RehydratedCopies;
use crate::repository::trees::Usage;
use crate::repository::{BlobId, Result};
use crate::steps::cleanup::Report;

/// The bundle manifests and sidecars that have no chunk, and the filetrees and segments that no snapshot needs.
pub(super) fn unused_metadata(
    planner: &Planner<'_>,
    usage: &Usage,
    chunks: &ChunkPlan,
    report: &mut Report,
) -> Result<Vec<BlobId>> {
    let mut unused = Vec::new();
    for area in [Area::BundleManifests, Area::Sidecars, Area::Trees, Area::Segments] {
        for blob in inventory::list(planner.reader, area) {
            let blob = blob?;
            let tally = match &blob.id {
                BlobId::BundleManifest(chunk) | BlobId::Sidecar(chunk)
                    if !chunks.listed.contains_key(chunk) && planner.has_passed(planner.trash_for, blob.modified) =>
                {
                    &mut report.debris
                }
                BlobId::Tree(tree) if !usage.trees.contains(tree) => &mut report.trees,
                BlobId::Segment(segment) if !usage.segments.contains(segment) => &mut report.segments,
                _ => continue,
            };
            tally.add(blob.size);
            unused.push(blob.id);
        }
    }
    Ok(unused)
}

/// The rehydrated copies that have failed, and the old ones of the chunks for which a copy `is_spare`.
pub(super) fn expired_copies(
    planner: &Planner<'_>,
    is_spare: impl Fn(ChunkHash) -> bool,
    report: &mut Report,
) -> Result<Vec<BlobId>> {
    let mut expired = Vec::new();
    for (chunk, copy) in RehydratedCopies::list(planner.reader)?.iter() {
        if copy.pending {
            continue;
        }
        let is_old = planner.has_passed(Prices::COPY_LIFETIME, copy.settled);
        if copy.copy_failed || (is_old && is_spare(chunk)) {
            report.rehydrated_copies.add(copy.size);
            expired.push(BlobId::RehydratedCopy(chunk));
        }
    }
    Ok(expired)
}
