//! For `--drop-lost`: saves what damaged chunks still hold, and then marks them as damaged.

use std::collections::BTreeSet;
use std::ops::ControlFlow;
use std::sync::Arc;

use anyhow::Result;
use bytes::Bytes;

use super::Report;
use crate::format::ChunkHash;
use crate::format::layout::{self, ChunkKind};
use crate::repository::{ChunkWriter, Packer, survive};
use crate::steps::repack::copy_members;

/// Chunks that were marked earlier are tried again, in case the fault lay in the reading or they have been put back.
/// Says whether any chunk was written.
pub fn run(writer: &Arc<ChunkWriter>, wrong_length: &BTreeSet<ChunkHash>, report: &mut Report) -> Result<bool> {
    let (repository, tombstones) = (&writer.repository, &writer.tombstones);
    let marked = tombstones.names().into_iter().filter_map(|name| layout::hash_in(&name, layout::CHUNKS));
    let suspects: BTreeSet<_> =
        repository.state.suspects().into_iter().chain(wrong_length.iter().copied()).chain(marked).collect();
    let lacks_good_home = |content| {
        Ok(survive(writer.index.lookup(content))?.ok().flatten().is_none_or(|entry| suspects.contains(&entry.chunk)))
    };
    let written_before = writer.uploaded().chunks.count;
    for hash in &suspects {
        let (name, Some(chunk)) = (layout::chunk(*hash), repository.head_chunk(*hash)?) else { continue };
        if !chunk.holds_data() {
            continue;
        }
        if chunk.tier.is_online() {
            // One wrong record of the size must not condemn a good chunk, so it takes two to bound the reading.
            let limit = match (chunk.kind(), survive(writer.index.lookup(hash.own_content()))?) {
                (Some(ChunkKind::Large { size: Some(size) }), Ok(Some(entry))) => size.max(entry.size_bound()),
                _ => u64::MAX,
            };
            if !matches!(chunk.kind(), Some(ChunkKind::Tar { .. }))
                && let Some(size) = pour_large(writer, *hash, limit, &mut |_| Ok(()))?
            {
                // Its content is right, so it is the recorded length that is wrong.
                if wrong_length.contains(hash) {
                    writer.replace_large(hash.own_content(), size, |sink| {
                        Ok(pour_large(writer, *hash, limit, sink)?.is_some())
                    })?;
                    writer.drain()?;
                    report.restored.push(name.clone());
                }
                tombstones.clear(repository, &name)?;
                continue;
            }
            let mut packer = Packer::new(writer, chunk.tier);
            if !matches!(chunk.kind(), Some(ChunkKind::Large { .. })) {
                report.salvaged_files += copy_members(repository, *hash, &mut packer, lacks_good_home)?.0;
            }
            packer.close()?;
            writer.drain()?;
        }
        if !tombstones.has(&name) {
            tombstones.add(repository, &name)?;
            repository.monitor.notice(format!("{name} is damaged, and is no longer used"));
        }
    }
    Ok(writer.uploaded().chunks.count > written_before)
}

/// Reads a chunk as a large one, and returns its content's length if that has the right hash.
fn pour_large(
    writer: &ChunkWriter,
    hash: ChunkHash,
    limit: u64,
    sink: &mut dyn FnMut(Bytes) -> Result<()>,
) -> Result<Option<u64>> {
    let (mut size, mut is_good, mut taken) = (0, false, Ok(()));
    let read = writer.repository.read_chunk(hash, &layout::chunk(hash), true, |content| {
        is_good = content.pour(limit, |piece| {
            size += piece.len() as u64;
            if taken.is_ok() {
                taken = sink(Bytes::copy_from_slice(piece));
            }
        })?;
        Ok(ControlFlow::Break(()))
    });
    taken?;
    Ok((survive(read)?.is_ok() && is_good).then_some(size))
}
