//! For `--drop-lost`: saves what damaged chunks still hold, and then marks them as damaged.

use std::collections::BTreeSet;
use std::ops::ControlFlow;
use std::sync::Arc;

use anyhow::Result;

use super::Report;
use crate::format::ChunkHash;
use crate::format::layout::{self, ChunkKind};
use crate::repository::{ChunkWriter, Packer, survive};
use crate::steps::repack::copy_members;

/// Chunks that were marked earlier are tried again, in case the fault lay in the reading or they have been put back.
pub fn run(writer: &Arc<ChunkWriter>, wrong_length: &BTreeSet<ChunkHash>, report: &mut Report) -> Result<()> {
    let (repository, tombstones) = (&writer.repository, &writer.tombstones);
    let marked = tombstones.names().into_iter().filter_map(|name| layout::hash_in(&name, layout::CHUNKS));
    let suspects: BTreeSet<_> =
        repository.state.suspects().into_iter().chain(wrong_length.iter().copied()).chain(marked).collect();
    let lacks_good_home = |content| {
        Ok(survive(writer.index.lookup(content))?.ok().flatten().is_none_or(|entry| suspects.contains(&entry.chunk)))
    };
    for hash in &suspects {
        let (name, Some(chunk)) = (layout::chunk(*hash), repository.head_chunk(*hash)?) else { continue };
        if !chunk.holds_data() {
            continue;
        }
        if chunk.tier.is_online() {
            if !matches!(chunk.kind(), Some(ChunkKind::Tar { .. }))
                && is_good_large(writer, *hash)?
                && !wrong_length.contains(hash)
            {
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
    Ok(())
}

fn is_good_large(writer: &ChunkWriter, hash: ChunkHash) -> Result<bool> {
    let mut is_good = false;
    let read = writer.repository.read_chunk(hash, &layout::chunk(hash), true, |content| {
        is_good = content.pour(u64::MAX, |_| {})?;
        Ok(ControlFlow::Break(()))
    });
    Ok(survive(read)?.is_ok() && is_good)
}
