//! Getting chunks out of the Archive tier, as copies that leave the originals alone.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use serde::Serialize;

use super::Repository;
use super::catalog::Chunk;
use crate::cost::{Priority, Tier};
use crate::format::{ChunkHash, layout};
use crate::parallel::{in_flight, map_in_flight};
use crate::store::{Blob, ErrorKind, Metadata, Rehydration, Store};

/// Up to this many chunks are asked about one by one. For more, a listing is cheaper.
const MOST_HEADS: usize = 500;
/// On a copy: which restore asked for it.
const OWNER: &str = "restore";
const REQUESTS_IN_FLIGHT: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Hydration {
    Missing,
    Online,
    Archived,
    Rehydrating,
}

/// Where a chunk can be read, as the store has just said.
#[derive(Clone, Copy, Debug)]
pub struct Availability {
    pub hydration: Hydration,
    /// The chunk is, or will be, read from its copy.
    pub from_copy: bool,
    /// Of the blob to read.
    pub tier: Tier,
    pub size: u64,
}

impl Availability {
    pub fn blob(&self, chunk: ChunkHash) -> String {
        if self.from_copy { copy_name(chunk) } else { layout::chunk(chunk) }
    }
}

fn copy_name(chunk: ChunkHash) -> String {
    format!("{}{chunk}", layout::REHYDRATED)
}

/// One listing of the rehydrated copies.
pub struct Copies(pub HashMap<ChunkHash, Blob>);

impl Copies {
    pub fn list(repository: &Repository) -> Result<Self> {
        repository.list_hashes(layout::REHYDRATED).collect::<Result<_>>().map(Self)
    }

    fn availability(&self, hash: ChunkHash, chunk: Option<&Chunk>) -> Availability {
        let chunk = chunk.filter(|chunk| chunk.holds_data());
        let copy = self.0.get(&hash).filter(|copy| !copy.copy_failed);
        let size = chunk.map(|chunk| chunk.size).or(copy.map(|copy| copy.size)).unwrap_or(0);
        // A copy with the committed length may be all that is left of a chunk that was cut since.
        let committed_size = chunk.and_then(Chunk::committed_size);
        let is_whole = |copy: &Blob| copy.size == size || Some(copy.size) == committed_size;
        let found = |hydration, from_copy, tier| Availability { hydration, from_copy, tier, size };
        match (chunk, copy) {
            (Some(chunk), _) if chunk.tier.is_online() => found(Hydration::Online, false, chunk.tier),
            (_, Some(copy)) if is_ready(copy) && is_whole(copy) => found(Hydration::Online, true, copy.tier),
            (None, _) => found(Hydration::Missing, false, Tier::Hot),
            (_, Some(copy)) if is_on_its_way(copy) => found(Hydration::Rehydrating, true, Tier::Hot),
            (Some(chunk), _) if chunk.being_rehydrated => found(Hydration::Rehydrating, false, Tier::Hot),
            _ => found(Hydration::Archived, false, Tier::Archive),
        }
    }

    /// The copies that a restore asked for and may now delete. Those on their way are left for cleanup.
    pub fn owned_by(&self, owner: &str) -> Vec<String> {
        let own = self.0.values().filter(|copy| copy.metadata.get(OWNER).is_some_and(|stored| stored == owner));
        own.filter(|copy| !is_on_its_way(copy)).map(|copy| copy.name.clone()).collect()
    }
}

/// A pending copy can already be listed, so existence alone does not mean that it can be read.
fn is_ready(copy: &Blob) -> bool {
    copy.tier.is_online() && !copy.pending && !copy.copy_failed
}

/// Such a copy is never deleted: with soft delete on, that can block its name.
fn is_on_its_way(copy: &Blob) -> bool {
    if copy.copy_failed {
        return false;
    }
    // A lifecycle rule can archive a finished copy. That one is not pending, and would never come.
    let just_asked = jiff::Timestamp::now().duration_since(copy.modified).as_hours() < 24;
    copy.pending || !copy.tier.is_online() && just_asked
}

/// Asks the store where chunks are, since a remembered tier may be out of date. Make a new one to ask again.
pub struct Hydrations<'a> {
    repository: &'a Repository,
    pub copies: Copies,
    chunks: HashMap<ChunkHash, Option<Chunk>>,
    is_listed: bool,
}

impl<'a> Hydrations<'a> {
    pub fn new(repository: &'a Repository) -> Result<Self> {
        Ok(Self { repository, copies: Copies::list(repository)?, chunks: HashMap::new(), is_listed: false })
    }

    pub fn of(&mut self, hashes: &[ChunkHash]) -> Result<Vec<Availability>> {
        let repository = self.repository;
        let new: HashSet<_> = hashes.iter().filter(|hash| !self.is_listed && !self.chunks.contains_key(hash)).collect();
        if !self.is_listed && self.chunks.len() + new.len() > MOST_HEADS {
            self.chunks = repository.data_chunks()?.into_iter().map(|(hash, chunk)| (hash, Some(chunk))).collect();
            self.is_listed = true;
        } else {
            let ask = |hash: &ChunkHash| repository.head_chunk(*hash).map(|chunk| (*hash, chunk));
            self.chunks.extend(map_in_flight(repository.profile.small_requests, new, ask)?);
        }
        let chunk = |hash| self.chunks.get(hash).and_then(Option::as_ref);
        Ok(hashes.iter().map(|hash| self.copies.availability(*hash, chunk(hash))).collect())
    }
}

impl Repository {
    /// Starts a copy of an archived chunk, in place of any that failed.
    pub fn request_copy(&self, chunk: ChunkHash, copies: &Copies, rehydration: Rehydration, owner: &str) -> Result<()> {
        if copies.0.contains_key(&chunk) && !self.delete_finished_copy(chunk)? {
            // Another restore has asked since the listing.
            return Ok(());
        }
        let metadata = Metadata::from([(OWNER.to_owned(), owner.to_owned())]);
        Ok(self.store.copy(&layout::chunk(chunk), &copy_name(chunk), rehydration, &metadata)?)
    }

    /// Deletes a chunk's copy unless it is on its way, and says whether its name is now free.
    pub(super) fn delete_finished_copy(&self, chunk: ChunkHash) -> Result<bool> {
        let Some(copy) = self.store.head(&copy_name(chunk))? else { return Ok(true) };
        if is_on_its_way(&copy) {
            return Ok(false);
        }
        self.store.delete(&copy.name)?;
        Ok(true)
    }
}

/// A blob that is on its way out of the Archive tier at standard priority, and that is wanted sooner.
pub struct Raise {
    name: String,
    pub size: u64,
    /// Azure refuses any tier but the one that was first asked for.
    tier: Tier,
}

/// Which of the `pending` blobs, each a name and a size, are coming at less than `priority`.
pub fn find_raises(store: &dyn Store, priority: Priority, pending: Vec<(String, u64)>) -> Result<Vec<Raise>> {
    if priority == Priority::Standard {
        return Ok(Vec::new());
    }
    let states = map_in_flight(REQUESTS_IN_FLIGHT, &pending, |(name, _)| store.rehydration_of(name))?;
    let mut raises = Vec::new();
    for ((name, size), state) in pending.into_iter().zip(states) {
        if let Some(Rehydration { tier, priority: Priority::Standard }) = state {
            raises.push(Raise { name, size, tier });
        }
    }
    Ok(raises)
}

/// This is billed, so the cost must have been accepted.
pub fn raise(store: &dyn Store, raises: &[Raise]) -> Result<()> {
    in_flight(REQUESTS_IN_FLIGHT, raises, |raise| {
        match store.rehydrate(&raise.name, Rehydration { tier: raise.tier, priority: Priority::High }) {
            // A copy that has gone, or that cannot be hurried, is no reason to give up the restore.
            Err(error) if matches!(error.kind, ErrorKind::NotFound | ErrorKind::Archived) => Ok(()),
            outcome => Ok(outcome?),
        }
    })
}

/// The blobs that must stay online and do not. This needs no key, since the key may be among them.
pub fn archived_metadata(store: &dyn Store) -> Result<Vec<Blob>> {
    let prefixes = ["arius-run/", layout::SNAPSHOTS, layout::SHARDS, layout::TREES];
    let mut archived = Vec::new();
    for blob in prefixes.into_iter().flat_map(|prefix| store.list(prefix)) {
        let blob = blob?;
        // No reader needs the lock's blob, and the next writer deletes it, which it should not do to a pending one.
        if !blob.tier.is_online() && blob.name != layout::LOCK {
            archived.push(blob);
        }
    }
    Ok(archived)
}
