//! Plans which chunks are deleted, and which tars are repacked.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use serde::{Deserialize, Serialize};

use super::{Planner, refusal};
use crate::cost::Tier;
use crate::format::layout::ChunkKind;
use crate::format::{ChunkHash, bundle};
use crate::repository::chunks::{Chunk, catalog};
use crate::repository::trees::Usage;
use crate::repository::{BlobId, Damage, Index, Result};
use crate::spool::Spool;
use crate::steps::cleanup::Report;

/// A member counts for at most this size, so that a wrong size in the index cannot overflow a sum.
const MAX_MEMBER_BYTES: u64 = 1 << 40;

pub(in crate::steps::cleanup) struct ChunkPlan {
    /// Every chunk that holds data, and all debris.
    pub listed: HashMap<ChunkHash, Chunk>,
    pub to_delete: HashSet<ChunkHash>,
    pub to_repack: BTreeMap<Tier, Vec<SparseTar>>,
    /// Every thin chunk.
    pub thin_chunks: Spool<ThinChunk>,
}

/// A tar of which less than half is needed.
#[derive(Clone, Copy)]
pub(in crate::steps::cleanup) struct SparseTar {
    pub hash: ChunkHash,
    /// An estimate.
    pub unused_bytes: u64,
}

#[derive(Serialize, Deserialize)]
pub(in crate::steps::cleanup) struct ThinChunk {
    pub hash: ChunkHash,
    pub tar: ChunkHash,
}

/// The room that a tar's members take before compression.
#[derive(Default)]
struct Occupancy {
    total: u64,
    needed: u64,
}

/// Whether a chunk is as it was written, as far as its listing and earlier checks can tell.
pub(in crate::steps::cleanup) fn is_intact(chunk: &Chunk, suspects: &BTreeSet<ChunkHash>) -> bool {
    chunk.size > 0 && !chunk.has_wrong_length() && !suspects.contains(&chunk.hash)
}

pub(super) fn plan(planner: &Planner<'_>, usage: &Usage, report: &mut Report) -> Result<ChunkPlan> {
    let mut plan = ChunkPlan {
        listed: HashMap::new(),
        to_delete: HashSet::new(),
        to_repack: BTreeMap::new(),
        thin_chunks: Spool::new(planner.reader.state.scratch()),
    };
    let mut thin_chunks_by_tar: HashMap<ChunkHash, u64> = HashMap::new();
    for chunk in catalog::list_with_metadata(planner.reader, planner.index)? {
        let chunk = chunk?;
        // What has a body, or what a snapshot needs, is a chunk like any other, whatever its metadata says.
        if let Some(ChunkKind::Thin { parent, .. }) = chunk.kind()
            && chunk.size == 0
            && !usage.chunks.contains_key(&chunk.hash)
        {
            *thin_chunks_by_tar.entry(parent).or_default() += 1;
            plan.thin_chunks.push(&ThinChunk { hash: chunk.hash, tar: parent })?;
        } else {
            plan.listed.insert(chunk.hash, chunk);
        }
    }

    refuse_damaged_chunks(planner, usage, &plan.listed)?;
    plan.choose_chunks(planner, usage, report)?;
    report.thin_chunks = plan.count_thin_chunks_to_delete(&thin_chunks_by_tar, usage);
    Ok(plan)
}

/// A chunk that nothing leads to may hold the last good copy of what a damaged one has lost.
fn refuse_damaged_chunks(planner: &Planner<'_>, usage: &Usage, listed: &HashMap<ChunkHash, Chunk>) -> Result<()> {
    let suspects = planner.reader.state.suspect_chunks()?;
    for hash in usage.chunks.keys() {
        let blob = BlobId::Chunk(*hash);
        let Some(chunk) = listed.get(hash) else { return Err(refusal(&Damage::Missing(blob))) };
        if !is_intact(chunk, &suspects) {
            return Err(refusal(&Damage::corrupt(blob, "it is not as it was written")));
        }
    }
    Ok(())
}

impl ChunkPlan {
    fn choose_chunks(&mut self, planner: &Planner<'_>, usage: &Usage, report: &mut Report) -> Result<()> {
        let occupancies = tar_occupancies(planner.index, usage)?;
        for chunk in self.listed.values() {
            // A kind that this version does not know may be needed in a way that it cannot see.
            if chunk.kind() == Some(ChunkKind::Unknown) {
                continue;
            }
            let is_past_minimum_stay = planner.has_passed(chunk.tier.minimum_stay(), chunk.settled);
            let is_past_trash_for = planner.has_passed(planner.trash_for, chunk.settled);

            if usage.chunks.contains_key(&chunk.hash) {
                let may_repack = chunk.tier.is_online() && is_past_minimum_stay && is_past_trash_for;
                if may_repack
                    && let Some(occupancy) = occupancies.get(&chunk.hash)
                    && occupancy.is_sparse()
                {
                    let unused_bytes = occupancy.unused_part_of(chunk.size);
                    self.to_repack.entry(chunk.tier).or_default().push(SparseTar { hash: chunk.hash, unused_bytes });
                    report.repacked.add(unused_bytes);
                }
            } else if !is_past_minimum_stay {
                report.held_by_minimum_stay.add(chunk.size);
            } else if !is_past_trash_for {
                report.held_by_trash_for.add(chunk.size);
            } else {
                self.to_delete.insert(chunk.hash);
                if chunk.metadata.is_some() {
                    report.chunks.add(chunk.size);
                } else {
                    report.debris.add(chunk.size);
                }
            }
        }
        Ok(())
    }

    fn count_thin_chunks_to_delete(&self, thin_chunks_by_tar: &HashMap<ChunkHash, u64>, usage: &Usage) -> u64 {
        let mut count = 0;
        for (tar, thin_chunks) in thin_chunks_by_tar {
            if self.to_delete.contains(tar) || !self.listed.contains_key(tar) {
                count += thin_chunks;
            }
        }
        // The needed members of a repacked tar keep their thin chunks.
        for tar in self.to_repack.values().flatten() {
            if let Some(thin_chunks) = thin_chunks_by_tar.get(&tar.hash) {
                count += thin_chunks.saturating_sub(usage.chunks[&tar.hash].count);
            }
        }
        count
    }
}

fn tar_occupancies(index: &Index, usage: &Usage) -> Result<HashMap<ChunkHash, Occupancy>> {
    let mut occupancies: HashMap<ChunkHash, Occupancy> = HashMap::new();
    index.for_each_readable(|slot, entry| {
        if !entry.is_large() {
            let room = bundle::room_for(entry.size.min(MAX_MEMBER_BYTES));
            let occupancy = occupancies.entry(entry.chunk).or_default();
            occupancy.total += room;
            if usage.uses(slot) {
                occupancy.needed += room;
            }
        }
        Ok(())
    })?;
    Ok(occupancies)
}

impl Occupancy {
    fn is_sparse(&self) -> bool {
        self.needed * 2 < self.total
    }

    fn unused_part_of(&self, stored_size: u64) -> u64 {
        let needed_share = self.needed as f64 / self.total as f64;
        (stored_size as f64 * (1.0 - needed_share)) as u64
    }
}
