//! One pass of a check: examines every part of the repository, and traces each damaged blob to the paths that it costs.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::chunks::ChunkCheck;
use super::data::{self, ChunksToRead, DataCheck};
use super::findings::Findings;
use super::report::{Remedy, Report};
use super::snapshots::{self, TreeCheck};
use crate::format::ContentHash;
use crate::parallel::join;
use crate::repository::index::Lookup;
use crate::repository::open::keys;
use crate::repository::snapshots::History;
use crate::repository::trees::losses::{self, LostPart};
use crate::repository::trees::{ListSurvey, Usage};
use crate::repository::{BlobId, Index, Reader, Result};

pub(super) fn run(reader: &Arc<Reader>, to_read: ChunksToRead) -> Result<Report> {
    let mut findings = Findings::default();
    findings.add_all(&keys::check(reader)?, Remedy::Repair);

    // Reading in the reverse of a writer's order keeps an archive that runs meanwhile from looking like damage.
    let history = History::load_with_trash(reader)?;
    snapshots::check_history(reader, &history, &mut findings)?;
    let index = Index::open(reader)?;
    findings.add_all(&index.load_all()?, Remedy::Repair);
    let chunks = ChunkCheck::run(reader, &index, &mut findings)?;

    let (data, trees) = join(
        || data::check(reader, &index, &chunks, to_read),
        || snapshots::check_trees(reader, &index, &history, &chunks),
    );
    let data = data?;
    let TreeCheck { usage, inconsistent_snapshots } = trees?;
    findings.add_all(&inconsistent_snapshots, Remedy::Repair);
    findings.add_all(&usage.damage, Remedy::DropLostOrForget);
    findings.add_all(data.damage.values(), Remedy::DropLost);

    let knows_all_usage = usage.unindexed == 0 && usage.damage.is_empty() && history.unreadable.is_empty();
    if knows_all_usage {
        dismiss_unneeded_chunks(reader, &chunks, &usage, &mut findings);
    }
    if usage.unindexed > 0 || !findings.is_empty() {
        let cause = |content| cause_of_loss(content, &index, &chunks, &data);
        attach_losses(reader, &history, &usage, cause, &mut findings)?;
    }

    Ok(Report {
        snapshots: history.snapshots.len() as u64,
        trees: usage.trees.len() as u64,
        contents: usage.contents,
        chunks: chunks.total(),
        read: if to_read == ChunksToRead::Nothing { None } else { Some(data.read) },
        archived: chunks.archived(),
        open_to_deletion: Vec::new(),
        findings: findings.into_vec(),
    })
}

/// A missing chunk that no snapshot needs is worth a notice, and no finding.
fn dismiss_unneeded_chunks(reader: &Reader, chunks: &ChunkCheck, usage: &Usage, findings: &mut Findings) {
    for chunk in &chunks.missing {
        if !usage.chunks.contains_key(chunk) {
            let blob = BlobId::Chunk(*chunk);
            findings.remove(&blob);
            reader.monitor.notice(format!("{blob} is missing, but no snapshot needs it"));
        }
    }
}

/// Lists each path that cannot be restored under the blob that is to blame.
fn attach_losses(
    reader: &Arc<Reader>,
    history: &History,
    usage: &Usage,
    cause: impl Fn(ContentHash) -> Result<Option<BlobId>>,
    findings: &mut Findings,
) -> Result<()> {
    let snapshots: Vec<_> = history.snapshots.iter().collect();
    let is_lost = |content| Ok(cause(content)?.is_some());
    for loss in losses::find(reader, &snapshots, usage, is_lost)? {
        let mut blobs = BTreeSet::new();
        match &loss.missing {
            LostPart::Blob(blob) => blobs.extend([blob.clone()]),
            LostPart::Content(content) => blobs.extend(cause(*content)?),
            LostPart::Pieces(list) => {
                ListSurvey::new(reader).add_file(*list, |piece, _size| {
                    blobs.extend(cause(piece)?);
                    Ok(())
                })?;
            }
        }
        for blob in blobs {
            findings.attach(blob, loss.clone());
        }
    }
    Ok(())
}

/// The blob to blame, if the content cannot be restored.
fn cause_of_loss(content: ContentHash, index: &Index, chunks: &ChunkCheck, data: &DataCheck) -> Result<Option<BlobId>> {
    match index.look_up(content)? {
        Lookup::Unknown(damage) => Ok(Some(damage.blob().clone())),
        Lookup::Absent => Ok(Some(index.shard_for(content))),
        Lookup::Found { slot, entry } => {
            let is_in_damaged_chunk = chunks.damaged.contains(&entry.chunk) || data.damage.contains_key(&entry.chunk);
            if is_in_damaged_chunk && !data.verified_slots.contains(slot) {
                return Ok(Some(BlobId::Chunk(entry.chunk)));
            }
            Ok(None)
        }
    }
}
