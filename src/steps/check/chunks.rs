//! Compares the index with the listing of chunks and with the bundle manifests.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use anyhow::Result;

use super::Mend;
use super::report::Findings;
use crate::bits::Bits;
use crate::cost::Volume;
use crate::format::ChunkHash;
use crate::format::layout::{self, ChunkKind};
use crate::format::shard::IndexEntry;
use crate::parallel::map_in_flight;
use crate::repository::catalog::Chunk;
use crate::repository::damage::Tombstones;
use crate::repository::{Damaged, Index, Repository, survive};

#[derive(Default)]
pub struct Chunks {
    /// The chunks that exist and that the index leads to.
    pub indexed: BTreeMap<ChunkHash, Indexed>,
    /// Missing, or of the wrong length.
    pub damaged: HashSet<ChunkHash>,
    /// Missing, though an index entry or a thin chunk leads to them.
    pub gone: BTreeSet<ChunkHash>,
}

pub struct Indexed {
    pub chunk: Chunk,
    pub is_large: bool,
    pub entries: u64,
}

impl Chunks {
    pub fn check(repository: &Repository, index: &Index, findings: &mut Findings) -> Result<Self> {
        let (mut listed, mut parents, mut has_own_blob) = (HashMap::new(), HashSet::new(), Bits::default());
        // Thin chunks that name another tar than the index does, which is right as long as that tar exists.
        let mut elsewhere = Vec::new();
        // Those without metadata, each with its tar. In a folder of bodies alone, the tar has none either.
        let mut bare = Vec::new();
        for chunk in repository.list_chunks()? {
            let chunk = chunk?;
            let home = match repository.settings.thin_chunks {
                true => survive(index.locate(chunk.hash.own_content()))?.ok().flatten(),
                false => None,
            };
            let member = home.filter(|(_, entry)| !entry.is_large());
            if let Some((number, _)) = member {
                has_own_blob.insert(number);
            }
            match (chunk.kind(), member) {
                (Some(ChunkKind::Thin { parent, .. }), Some((_, entry))) if parent != entry.chunk => {
                    elsewhere.push((chunk.hash, parent));
                }
                (Some(ChunkKind::Thin { parent, .. }), _) => drop(parents.insert(parent)),
                (_, Some((_, entry))) if !chunk.holds_data() => bare.push((chunk.hash, entry.chunk)),
                _ => drop(listed.insert(chunk.hash, chunk)),
            }
        }
        elsewhere.retain(|(_, parent)| !listed.contains_key(parent));
        bare.retain(|(_, tar)| listed.get(tar).is_some_and(|tar| tar.metadata.is_some()));
        findings.add_all(elsewhere.into_iter().chain(bare).map(|(thin, _)| astray(thin)), Mend::Repair);
        let mut this = Self::default();
        index.for_each(|number, entry| {
            if let Some(damage) = this.note(&entry, listed.get(&entry.chunk)) {
                findings.add(damage, if this.damaged.contains(&entry.chunk) { Mend::DropLost } else { Mend::Repair });
            }
            if repository.settings.thin_chunks && !entry.is_large() && !has_own_blob.contains(number) {
                findings.add_missing_thin(entry.content);
            }
            Ok(())
        })?;
        let tombstones = Tombstones::load(repository)?;
        let orphaned =
            parents.into_iter().filter(|parent| !listed.contains_key(parent) && !tombstones.has_chunk(*parent));
        for parent in orphaned {
            findings.add(Damaged::missing(&layout::chunk(parent)), Mend::DropLost);
            this.gone.insert(parent);
        }
        this.check_bundles(repository, index, findings)?;
        Ok(this)
    }

    fn note(&mut self, entry: &IndexEntry, listed: Option<&Chunk>) -> Option<Damaged> {
        let name = || layout::chunk(entry.chunk);
        let Some(chunk) = listed else {
            self.gone.insert(entry.chunk);
            return self.damaged.insert(entry.chunk).then(|| Damaged::missing(&name()));
        };
        self.indexed
            .entry(entry.chunk)
            .or_insert(Indexed { chunk: *chunk, is_large: entry.is_large(), entries: 0 })
            .entries += 1;
        let committed = chunk.committed_size().unwrap_or(entry.stored_size);
        if chunk.size != committed || chunk.size == 0 {
            let cause = || Damaged::new(&name(), format!("it has {} bytes where it had {committed}", chunk.size));
            return self.damaged.insert(entry.chunk).then(cause);
        }
        let agrees = match chunk.kind() {
            Some(ChunkKind::Large { size }) => entry.is_large() && size.is_none_or(|size| size == entry.size),
            Some(ChunkKind::Tar { .. }) => !entry.is_large(),
            _ => true,
        };
        (!agrees || entry.stored_size != committed)
            .then(|| Damaged::new(&name(), "its metadata and the index disagree"))
    }

    fn check_bundles(&self, repository: &Repository, index: &Index, findings: &mut Findings) -> Result<()> {
        let ours: Vec<_> = self.indexed.values().filter(|indexed| is_our_tar(&indexed.chunk)).collect();
        if !ours.is_empty() && repository.needs_marker() && !repository.has_marker()? {
            findings.add(Damaged::missing(layout::MARKER), Mend::Repair);
        }
        let outcomes =
            map_in_flight(repository.profile.small_requests.min(16), ours, |Indexed { chunk, entries, .. }| {
                survive(repository.read_bundle(chunk.hash).and_then(|members| {
                    let mut agreeing = 0;
                    for member in members {
                        let entry = survive(index.lookup(member.content))?.ok().flatten();
                        agreeing += u64::from(
                            entry.is_some_and(|entry| (entry.chunk, entry.size) == (chunk.hash, member.size)),
                        );
                    }
                    let damage = || Damaged::new(&layout::bundle(chunk.hash), "it and the index disagree").into();
                    if agreeing >= *entries { Ok(()) } else { Err(damage()) }
                }))
            })?;
        findings.add_all(outcomes.into_iter().filter_map(Result::err), Mend::Repair);
        Ok(())
    }

    /// In Arius's own tars, the size of a file that it reached through a symlink is that of the link.
    pub fn has_exact_sizes(&self, entry: &IndexEntry) -> bool {
        entry.is_large() || self.indexed.get(&entry.chunk).is_some_and(|indexed| is_our_tar(&indexed.chunk))
    }

    pub fn volume(&self, filter: impl Fn(&Chunk) -> bool) -> Volume {
        self.indexed
            .values()
            .map(|indexed| &indexed.chunk)
            .filter(|chunk| filter(chunk))
            .map(|chunk| chunk.size)
            .collect()
    }
}

fn is_our_tar(chunk: &Chunk) -> bool {
    chunk.kind() == Some(ChunkKind::Tar { ours: true })
}

fn astray(thin: ChunkHash) -> Damaged {
    Damaged::new(&layout::chunk(thin), "it is a thin chunk that leads to no tar")
}
