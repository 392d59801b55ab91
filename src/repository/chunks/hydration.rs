//! Whether a chunk can be read now: it is online, or it has a rehydrated copy that is.

use std::collections::{HashMap, HashSet};

use serde::Serialize;

use super::{Chunk, catalog};
use crate::cost::Tier;
use crate::format::{ChunkHash, layout};
use crate::parallel::map_in_flight;
use crate::repository::{BlobId, Reader, Result};
use crate::store::Blob;

/// Up to this many chunks are asked about one by one. For more, a listing is cheaper.
const MAX_HEADS: usize = 500;
/// A copy that is not pending, and is still offline after this long, will never come online.
const COPY_GRACE_HOURS: i64 = 24;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub(crate) enum Hydration {
    Missing,
    Online,
    Archived,
    Rehydrating,
}

/// Where a chunk can be read, as the store has just said.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Availability {
    pub hydration: Hydration,
    /// The chunk is, or will be, read from its copy.
    pub from_copy: bool,
    /// The tier of the blob to read if it is online, and otherwise the chunk's own.
    pub tier: Tier,
    pub size: u64,
}

impl Availability {
    pub(crate) fn blob(&self, chunk: ChunkHash) -> BlobId {
        if self.from_copy { BlobId::RehydratedCopy(chunk) } else { BlobId::Chunk(chunk) }
    }
}

/// One listing of the rehydrated copies.
pub(crate) struct RehydratedCopies(HashMap<ChunkHash, Blob>);

impl RehydratedCopies {
    pub(crate) fn list(reader: &Reader) -> Result<Self> {
        let copies = reader.store.list_hashed(layout::REHYDRATED).collect::<Result<_, _>>()?;
        Ok(Self(copies))
    }

    /// Each copy, with the chunk that it is a copy of.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (ChunkHash, &Blob)> {
        self.0.iter().map(|(chunk, copy)| (*chunk, copy))
    }

    pub(super) fn contains(&self, chunk: ChunkHash) -> bool {
        self.0.contains_key(&chunk)
    }

    fn availability(&self, hash: ChunkHash, chunk: Option<&Chunk>, warmest: Tier) -> Availability {
        let chunk = chunk.filter(|chunk| chunk.holds_data());
        let copy = self.0.get(&hash).filter(|copy| !copy.copy_failed);
        let size = match (chunk, copy) {
            (Some(chunk), _) => chunk.size,
            (None, Some(copy)) => copy.size,
            (None, None) => 0,
        };
        // A copy with the committed length may be all that is left of a chunk that was cut since.
        let committed_size = chunk.and_then(Chunk::committed_size);
        let is_whole = |copy: &Blob| copy.size == size || Some(copy.size) == committed_size;
        let original = |hydration, tier| Availability { hydration, from_copy: false, tier, size };
        let copied = |hydration, tier| Availability { hydration, from_copy: true, tier, size };
        match (chunk, copy) {
            (Some(chunk), _) if chunk.tier.is_online() => original(Hydration::Online, chunk.tier),
            (Some(chunk), _) if chunk.has_online_copy => original(Hydration::Online, warmest),
            (_, Some(copy)) if is_ready(copy) && is_whole(copy) => copied(Hydration::Online, copy.tier),
            (None, _) => original(Hydration::Missing, warmest),
            (Some(chunk), Some(copy)) if is_on_its_way(copy) => copied(Hydration::Rehydrating, chunk.tier),
            (Some(chunk), _) if chunk.being_rehydrated => original(Hydration::Rehydrating, chunk.tier),
            (Some(chunk), _) => original(Hydration::Archived, chunk.tier),
        }
    }
}

/// A pending copy can already be listed, so existence alone does not mean that it can be read.
fn is_ready(copy: &Blob) -> bool {
    copy.tier.is_online() && !copy.pending && !copy.copy_failed
}

/// Such a copy is never deleted: with soft delete on, that can block its name.
pub(super) fn is_on_its_way(copy: &Blob) -> bool {
    if copy.copy_failed {
        return false;
    }
    if copy.pending {
        return true;
    }
    // A lifecycle rule can archive a finished copy. That one is not pending either, and would never come.
    let age = jiff::Timestamp::now().duration_since(copy.modified);
    !copy.tier.is_online() && age.as_hours() < COPY_GRACE_HOURS
}

/// Asks the store where chunks are, since the tier in the index may be out of date. Make a new one to ask again.
pub(crate) struct HydrationLookup<'a> {
    reader: &'a Reader,
    pub copies: RehydratedCopies,
    /// `None` for a chunk that was asked about and does not exist.
    chunks: HashMap<ChunkHash, Option<Chunk>>,
    has_listed_all: bool,
    /// The listed chunks that may have an online copy which the listing does not show.
    unsure: HashSet<ChunkHash>,
}

impl<'a> HydrationLookup<'a> {
    pub(crate) fn new(reader: &'a Reader) -> Result<Self> {
        Ok(Self {
            reader,
            copies: RehydratedCopies::list(reader)?,
            chunks: HashMap::new(),
            has_listed_all: false,
            unsure: HashSet::new(),
        })
    }

    /// In the order of `hashes`.
    pub(crate) fn look_up(&mut self, hashes: &[ChunkHash]) -> Result<Vec<Availability>> {
        if !self.has_listed_all {
            self.ask_store(hashes)?;
        }
        let unsure = hashes.iter().filter_map(|hash| self.unsure.take(hash)).collect();
        self.ask_about_each(unsure)?;
        let mut availabilities = Vec::with_capacity(hashes.len());
        for hash in hashes {
            let chunk = self.chunks.get(hash).and_then(Option::as_ref);
            availabilities.push(self.copies.availability(*hash, chunk, self.reader.profile.warmest_tier));
        }
        Ok(availabilities)
    }

    fn ask_store(&mut self, hashes: &[ChunkHash]) -> Result<()> {
        let reader = self.reader;
        let unknown: HashSet<ChunkHash> =
            hashes.iter().copied().filter(|hash| !self.chunks.contains_key(hash)).collect();
        if self.chunks.len() + unknown.len() > MAX_HEADS {
            let listed = catalog::data_chunks(reader)?;
            if !reader.profile.lists_rehydration {
                self.unsure = listed.values().filter(|chunk| !chunk.tier.is_online()).map(|chunk| chunk.hash).collect();
            }
            self.chunks = listed.into_iter().map(|(hash, chunk)| (hash, Some(chunk))).collect();
            self.has_listed_all = true;
            return Ok(());
        }
        self.ask_about_each(unknown)
    }

    fn ask_about_each(&mut self, hashes: HashSet<ChunkHash>) -> Result<()> {
        let reader = self.reader;
        let ask = |hash| catalog::head(reader, hash).map(|chunk| (hash, chunk));
        self.chunks.extend(map_in_flight(reader.profile.small_requests, hashes, ask)?);
        Ok(())
    }
}
