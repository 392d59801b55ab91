//! Compares the index with the listing of chunks and with the bundle manifests.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use super::findings::Findings;
use super::report::Remedy;
use crate::bits::BitSet;
use crate::cost::Volume;
use crate::format::ChunkHash;
use crate::format::layout::ChunkKind;
use crate::format::shard::IndexEntry;
use crate::parallel::map_in_flight;
use crate::repository::blobs::DamageFlags;
use crate::repository::chunks::{Chunk, bundles, catalog, for_arius};
use crate::repository::index::Lookup;
use crate::repository::{BlobId, Damage, Error, Index, Reader, Result};

const MAX_MANIFESTS_IN_FLIGHT: usize = 16;

/// What the listing shows about the chunks that the index leads to.
#[derive(Default)]
pub(super) struct ChunkCheck {
    /// Those that exist.
    pub indexed: BTreeMap<ChunkHash, IndexedChunk>,
    /// Those that are missing, or of the wrong length.
    pub damaged: HashSet<ChunkHash>,
    /// The chunks that are missing, though an index entry or a thin chunk leads to them.
    pub missing: BTreeSet<ChunkHash>,
}

pub(super) struct IndexedChunk {
    pub chunk: Chunk,
    pub is_large: bool,
    /// How many index entries lead to it.
    pub entries: u64,
}

impl ChunkCheck {
    pub(super) fn run(reader: &Reader, index: &Index, findings: &mut Findings) -> Result<Self> {
        let listing = Listing::take(reader, index)?;
        for thin in listing.broken_thin_chunks() {
            let damage = Damage::corrupt(BlobId::Chunk(thin), "it is a thin chunk that leads to no tar");
            findings.add(&damage, Remedy::Repair);
        }

        let mut check = Self::default();
        index.for_each_readable(|slot, entry| {
            check.check_entry(&entry, listing.chunks.get(&entry.chunk), findings);
            if reader.settings.thin_chunks && !entry.is_large() && !listing.members_with_blob.contains(slot) {
                findings.add_missing_thin_chunk(entry.content);
            }
            Ok(())
        })?;

        let damage_flags = DamageFlags::load(reader)?;
        for &tar in &listing.thin_parents {
            if !listing.chunks.contains_key(&tar) && !damage_flags.contains_chunk(tar) {
                findings.add(&Damage::Missing(BlobId::Chunk(tar)), Remedy::DropLost);
                check.missing.insert(tar);
            }
        }
        check.check_our_tars(reader, index, findings)?;
        Ok(check)
    }

    /// In Arius's own tars, the size of a file that it reached through a symlink is that of the link.
    pub(super) fn has_exact_size(&self, entry: &IndexEntry) -> bool {
        entry.is_large() || self.indexed.get(&entry.chunk).is_some_and(|indexed| is_our_tar(&indexed.chunk))
    }

    pub(super) fn total(&self) -> Volume {
        self.indexed.values().map(|indexed| indexed.chunk.size).collect()
    }

    pub(super) fn archived(&self) -> Volume {
        let archived = self.indexed.values().filter(|indexed| !indexed.chunk.tier.is_online());
        archived.map(|indexed| indexed.chunk.size).collect()
    }

    fn check_entry(&mut self, entry: &IndexEntry, listed: Option<&Chunk>, findings: &mut Findings) {
        let blob = BlobId::Chunk(entry.chunk);
        let Some(chunk) = listed else {
            self.missing.insert(entry.chunk);
            if self.damaged.insert(entry.chunk) {
                findings.add(&Damage::Missing(blob), Remedy::DropLost);
            }
            return;
        };
        let unseen = IndexedChunk { chunk: *chunk, is_large: entry.is_large(), entries: 0 };
        self.indexed.entry(entry.chunk).or_insert(unseen).entries += 1;

        let committed_size = chunk.committed_size().unwrap_or(entry.stored_size);
        if chunk.size != committed_size || chunk.size == 0 {
            if self.damaged.insert(entry.chunk) {
                let cause = format!("it has {} bytes where it had {committed_size}", chunk.size);
                findings.add(&Damage::corrupt(blob, cause), Remedy::DropLost);
            }
        } else if entry.stored_size != committed_size || !kind_agrees(chunk, entry) {
            findings.add(&Damage::corrupt(blob, "its metadata and the index disagree"), Remedy::Repair);
        }
    }

    /// Each of our tars needs its bundle manifest, and together they may need the marker.
    fn check_our_tars(&self, reader: &Reader, index: &Index, findings: &mut Findings) -> Result<()> {
        let tars: Vec<_> = self.indexed.values().filter(|indexed| is_our_tar(&indexed.chunk)).collect();
        if !tars.is_empty() && for_arius::needs_marker(reader) && !for_arius::has_marker(reader)? {
            findings.add(&Damage::Missing(BlobId::Marker), Remedy::Repair);
        }
        let limit = reader.profile.small_requests.min(MAX_MANIFESTS_IN_FLIGHT);
        let damage = map_in_flight(limit, tars, |tar| check_manifest(reader, index, tar))?;
        findings.add_all(damage.iter().flatten(), Remedy::Repair);
        Ok(())
    }
}

fn is_our_tar(chunk: &Chunk) -> bool {
    chunk.kind() == Some(ChunkKind::Tar { ours: true })
}

fn kind_agrees(chunk: &Chunk, entry: &IndexEntry) -> bool {
    match chunk.kind() {
        Some(ChunkKind::Large { size }) => entry.is_large() && size.is_none_or(|size| size == entry.size),
        Some(ChunkKind::Tar { .. }) => !entry.is_large(),
        _ => true,
    }
}

/// A manifest must list every content that the index places in its tar.
fn check_manifest(reader: &Reader, index: &Index, tar: &IndexedChunk) -> Result<Option<Damage>> {
    let hash = tar.chunk.hash;
    let members = match bundles::read(reader, hash) {
        Ok(members) => members,
        Err(Error::Damage(damage)) => return Ok(Some(damage)),
        Err(error) => return Err(error),
    };
    let mut agreeing = 0;
    for member in members {
        match index.look_up(member.content)? {
            Lookup::Found { entry, .. } if entry.chunk == hash && entry.size == member.size => agreeing += 1,
            Lookup::Found { .. } | Lookup::Absent => {}
            // A damaged shard is a finding of its own, and its entries are not counted in `tar.entries` either.
            Lookup::Unknown(_) => {}
        }
    }
    if agreeing < tar.entries {
        return Ok(Some(Damage::corrupt(BlobId::BundleManifest(hash), "it and the index disagree")));
    }
    Ok(None)
}

/// One listing of the chunks, with the thin ones set apart.
#[derive(Default)]
struct Listing {
    /// All but the thin chunks.
    chunks: HashMap<ChunkHash, Chunk>,
    /// The tars that thin chunks lead to, apart from those of `diverging`.
    thin_parents: HashSet<ChunkHash>,
    /// The slots of the tar members that have a blob under their own hash.
    members_with_blob: BitSet,
    /// Thin chunks that name another tar than the index does, each with the tar that it names.
    diverging: Vec<ThinChunk>,
    /// Thin chunks that have no metadata, each with the tar that the index names.
    without_metadata: Vec<ThinChunk>,
}

struct ThinChunk {
    hash: ChunkHash,
    tar: ChunkHash,
}

impl Listing {
    fn take(reader: &Reader, index: &Index) -> Result<Self> {
        let mut listing = Self::default();
        for chunk in catalog::list_with_metadata(reader, index)? {
            let chunk = chunk?;
            let mut indexed_tar = None;
            if reader.settings.thin_chunks {
                match index.look_up(chunk.hash.own_content())? {
                    Lookup::Found { slot, entry } if !entry.is_large() => {
                        listing.members_with_blob.insert(slot);
                        indexed_tar = Some(entry.chunk);
                    }
                    Lookup::Found { .. } | Lookup::Absent => {}
                    // A damaged shard is a finding of its own, and leaves nothing to compare this chunk with.
                    Lookup::Unknown(_) => {}
                }
            }
            listing.add(chunk, indexed_tar);
        }
        Ok(listing)
    }

    /// `indexed_tar` is the tar in which the index has the content with this chunk's hash.
    fn add(&mut self, chunk: Chunk, indexed_tar: Option<ChunkHash>) {
        if let Some(ChunkKind::Thin { parent, .. }) = chunk.kind() {
            if indexed_tar.is_some_and(|tar| tar != parent) {
                self.diverging.push(ThinChunk { hash: chunk.hash, tar: parent });
            } else {
                self.thin_parents.insert(parent);
            }
        } else if let Some(tar) = indexed_tar
            && !chunk.holds_data()
        {
            self.without_metadata.push(ThinChunk { hash: chunk.hash, tar });
        } else {
            self.chunks.insert(chunk.hash, chunk);
        }
    }

    fn broken_thin_chunks(&self) -> Vec<ChunkHash> {
        let mut broken = Vec::new();
        for thin in &self.diverging {
            // A content can be in several tars, so any tar that exists will do.
            if !self.chunks.contains_key(&thin.tar) {
                broken.push(thin.hash);
            }
        }
        for thin in &self.without_metadata {
            // In a folder of bodies alone no blob has metadata, and that is no damage.
            if self.chunks.get(&thin.tar).is_some_and(|tar| tar.metadata.is_some()) {
                broken.push(thin.hash);
            }
        }
        broken
    }
}
