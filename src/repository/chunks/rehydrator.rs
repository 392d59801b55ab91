//! Getting blobs out of an offline tier. A chunk comes out as a copy, which leaves the original alone.

use std::sync::Arc;

use super::hydration::{Availability, RehydratedCopies, is_on_its_way};
use crate::cost::{Priority, Tier};
use crate::format::{ChunkHash, layout};
use crate::parallel::{in_flight, map_in_flight};
use crate::repository::blobs::inventory::Area;
use crate::repository::{BlobId, Result};
use crate::store::{ErrorKind, Metadata, Rehydration, Store};

/// In a copy's metadata: which restore asked for it.
const OWNER: &str = "restore";
const REQUESTS_IN_FLIGHT: usize = 32;

/// Makes the only changes to a store that need no lock: it starts rehydrations, and deletes rehydrated copies.
/// Neither can lose data, but a rehydration is billed, so its cost must have been accepted.
pub(crate) struct Rehydrator {
    store: Arc<dyn Store>,
}

/// A blob that is in an offline tier.
pub(crate) struct ArchivedBlob {
    pub id: BlobId,
    pub size: u64,
    pub tier: Tier,
    /// It is on its way out already.
    pub is_pending: bool,
}

impl ArchivedBlob {
    /// For a chunk that is being rehydrated, in place or as a copy.
    pub(crate) fn pending(chunk: ChunkHash, availability: Availability) -> Self {
        Self { id: availability.blob(chunk), size: availability.size, tier: availability.tier, is_pending: true }
    }
}

/// A blob that is on its way out of an offline tier at standard priority, and that is wanted sooner.
pub(crate) struct PriorityRaise {
    blob: BlobId,
    pub size: u64,
    pub archived_in: Tier,
    /// A store may refuse any tier but the one that was first asked for.
    tier: Tier,
}

impl Rehydrator {
    pub(in crate::repository) fn new(store: Arc<dyn Store>) -> Self {
        Self { store }
    }

    /// Starts a copy of each archived chunk, in place of any that failed. `owner` stands for the restore that asks.
    pub(crate) fn request_copies(
        &self,
        chunks: &[ChunkHash],
        existing: &RehydratedCopies,
        rehydration: Rehydration,
        owner: &str,
    ) -> Result<()> {
        let metadata = Metadata::from([(OWNER.to_owned(), owner.to_owned())]);
        in_flight(REQUESTS_IN_FLIGHT, chunks, |&chunk| {
            // A copy that is pending now was asked for by another restore since the listing.
            if existing.contains(chunk) && !delete_copy_unless_pending(&*self.store, chunk)? {
                return Ok(());
            }
            let original = BlobId::Chunk(chunk).to_string();
            let copy = BlobId::RehydratedCopy(chunk).to_string();
            Ok(self.store.request_online_copy(&original, &copy, rehydration, &metadata)?)
        })
    }

    /// Deletes the copies that one restore asked for, and returns how many. Those on their way are left for cleanup.
    pub(crate) fn delete_copies_of(&self, owner: &str, copies: &RehydratedCopies) -> Result<u64> {
        let mut names = Vec::new();
        for (_chunk, copy) in copies.iter() {
            let is_own = copy.metadata.get(OWNER).is_some_and(|stored| stored == owner);
            if is_own && !is_on_its_way(copy) {
                names.push(&copy.name);
            }
        }
        in_flight(self.store.profile().small_requests, &names, |name| self.store.delete(name))?;
        self.store.flush()?;
        Ok(names.len() as u64)
    }

    /// Which of the `pending` blobs are coming at less than `priority`.
    pub(crate) fn find_raises(&self, pending: &[&ArchivedBlob], priority: Priority) -> Result<Vec<PriorityRaise>> {
        if priority != Priority::High {
            return Ok(Vec::new());
        }
        let ask = |blob: &&ArchivedBlob| self.store.rehydration_of(&blob.id.to_string());
        let rehydrations = map_in_flight(REQUESTS_IN_FLIGHT, pending, ask)?;
        let mut raises = Vec::new();
        for (blob, rehydration) in pending.iter().zip(rehydrations) {
            if let Some(Rehydration { tier, priority: Priority::Standard }) = rehydration {
                raises.push(PriorityRaise { blob: blob.id.clone(), size: blob.size, archived_in: blob.tier, tier });
            }
        }
        Ok(raises)
    }

    pub(crate) fn raise(&self, raises: &[PriorityRaise]) -> Result<()> {
        in_flight(REQUESTS_IN_FLIGHT, raises, |raise| {
            let rehydration = Rehydration { tier: raise.tier, priority: Priority::High };
            match self.store.rehydrate(&raise.blob.to_string(), rehydration) {
                // A copy that has gone, or that cannot be hurried, is no reason to give up the restore.
                Err(error) if matches!(error.kind, ErrorKind::NotFound | ErrorKind::Archived) => Ok(()),
                outcome => Ok(outcome?),
            }
        })
    }

    /// The blobs that must stay online and do not. This needs no key, since the key may be among them.
    pub(crate) fn archived_metadata(&self) -> Result<Vec<ArchivedBlob>> {
        let mut archived = Vec::new();
        for area in [Area::Extensions, Area::Snapshots, Area::Shards, Area::Trees] {
            for blob in self.store.list(area.prefix()) {
                let mut blob = blob?;
                if !blob.is_readable() && !self.store.profile().lists_rehydration {
                    blob = self.store.head(&blob.name)?.unwrap_or(blob);
                }
                // The lock's blob is skipped. No reader needs it, and the next writer deletes it, which must not happen
                // while it is being rehydrated.
                if !blob.is_readable() && blob.name != layout::LOCK {
                    let id = BlobId::parse(&blob.name);
                    archived.push(ArchivedBlob { id, size: blob.size, tier: blob.tier, is_pending: blob.pending });
                }
            }
        }
        Ok(archived)
    }

    /// Brings blobs online where they are. That is for metadata, which belongs online.
    pub(crate) fn rehydrate_in_place(&self, blobs: &[&ArchivedBlob], priority: Priority) -> Result<()> {
        let rehydration = Rehydration { tier: self.store.profile().metadata_tier, priority };
        Ok(in_flight(REQUESTS_IN_FLIGHT, blobs, |blob| self.store.rehydrate(&blob.id.to_string(), rehydration))?)
    }

    /// The prefix that limits a lifecycle rule to the chunks.
    pub(crate) fn lifecycle_prefix(&self) -> String {
        self.store.name_in_rules(layout::CHUNKS)
    }
}

/// Returns whether the copy's name is now free.
pub(super) fn delete_copy_unless_pending(store: &dyn Store, chunk: ChunkHash) -> Result<bool> {
    let Some(copy) = store.head(&BlobId::RehydratedCopy(chunk).to_string())? else { return Ok(true) };
    if is_on_its_way(&copy) {
        return Ok(false);
    }
    store.delete(&copy.name)?;
    Ok(true)
}
