//! Keeps track of where each content is while a run stores new ones, so that each is stored once.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};

use super::commit::{Committer, Uploaded};
use super::content_locks::{ContentGuard, ContentLocks};
use super::recovery::{self, Recovery};
use super::{bundles, for_arius};
use crate::format::shard::IndexEntry;
use crate::format::{ChunkHash, ContentHash};
use crate::parallel::{in_flight, join};
use crate::repository::blobs::DamageFlags;
use crate::repository::{Index, Result, Writer};

const MAX_THIN_CHUNKS_IN_FLIGHT: usize = 64;

/// Which existing chunks count for deduplication.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Deduplicate {
    AgainstAnyChunk,
    /// Arius can pack the wrong bytes into a tar, so its tars will not do as a file's only copy.
    AgainstVerifiedChunks,
}

/// Where a content is. [`ChunkWriter::locate`] is the one place that says so.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Placement {
    /// In a chunk that the store has committed, and that is not known to be damaged.
    Committed(IndexEntry),
    /// In a chunk of this run that is not committed yet. If it does not get there, the run fails.
    Uploading {
        size: u64,
    },
    /// Only in a chunk that is gone or damaged.
    Damaged(IndexEntry),
    Absent,
}

impl Placement {
    /// The content's length, if a snapshot of this run will be able to restore it.
    pub(crate) fn restorable_size(self) -> Option<u64> {
        match self {
            Self::Committed(entry) => Some(entry.size),
            Self::Uploading { size } => Some(size),
            Self::Damaged(_) | Self::Absent => None,
        }
    }
}

/// What one run needs to store contents, with [`super::store_large`] or a [`super::Packer`].
pub(crate) struct ChunkWriter {
    pub writer: Arc<Writer>,
    pub index: Index,
    pub damage_flags: DamageFlags,
    pub(super) committer: Committer,
    pub(super) recovery: Recovery,
    deduplicate: Deduplicate,
    /// The contents that are on their way to the index, with their sizes.
    uploading: Mutex<HashMap<ContentHash, u64>>,
    content_locks: ContentLocks,
    /// The tars that have a bundle manifest. They are listed when first needed, which an unchanged run never does.
    verified_tars: Mutex<Option<HashSet<ChunkHash>>>,
    /// The tars whose members will all be in the index once it is saved.
    unsaved_tars: Mutex<Vec<ChunkHash>>,
}

impl ChunkWriter {
    pub(crate) fn new(writer: &Arc<Writer>, index: Index, deduplicate: Deduplicate) -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            writer: writer.clone(),
            index,
            damage_flags: DamageFlags::load(writer)?,
            committer: Committer::new(writer)?,
            recovery: Recovery::default(),
            deduplicate,
            uploading: Mutex::default(),
            content_locks: ContentLocks::default(),
            verified_tars: Mutex::default(),
            unsaved_tars: Mutex::default(),
        }))
    }

    pub(crate) fn locate(&self, content: ContentHash) -> Result<Placement> {
        let was_recovered = self.recovery.is_done();
        let placement = self.locate_without_recovery(content)?;
        if was_recovered || self.is_sufficient(placement)? {
            return Ok(placement);
        }
        // An interrupted run may have committed the content without saving the index.
        recovery::run_once(self)?;
        self.locate_without_recovery(content)
    }

    /// Whether the content need not be stored.
    pub(crate) fn has(&self, content: ContentHash) -> Result<bool> {
        self.is_sufficient(self.locate(content)?)
    }

    /// Whether the chunk was shown to hold the content when it was written. A large chunk is named by its hash, and
    /// only this program, which verifies what it packs, gives a tar a bundle manifest.
    pub(crate) fn is_verified(&self, entry: &IndexEntry) -> Result<bool> {
        Ok(entry.is_large() || self.verified_tars()?.contains(&entry.chunk))
    }

    /// Whether any content counts as on its way. Once every upload has ended, such a one will never arrive.
    pub(crate) fn has_uncommitted_contents(&self) -> bool {
        !self.uploading.lock().is_empty()
    }

    pub(crate) fn uploaded(&self) -> Uploaded {
        self.committer.uploaded()
    }

    /// Whether this tar was committed since the index was last saved.
    pub(crate) fn is_new_tar(&self, tar: ChunkHash) -> bool {
        self.unsaved_tars.lock().contains(&tar)
    }

    /// Makes the index entries of the chunks committed so far durable.
    pub(crate) fn save_index(&self) -> Result<()> {
        let tars = std::mem::take(&mut *self.unsaved_tars.lock());
        // Thin chunks go before the shards. Whatever else waits for a flush can go beside them.
        if self.writer.settings.thin_chunks {
            self.writer.flush()?;
        }
        let (flushed, saved) = join(|| self.writer.flush(), || self.index.save(&self.writer));
        flushed?;
        saved?;
        for tar in tars {
            recovery::note_indexed(&self.writer, tar);
        }
        Ok(())
    }

    pub(super) fn locate_without_recovery(&self, content: ContentHash) -> Result<Placement> {
        // A content enters the index before it leaves `uploading`, so looking in this order never misses it.
        if let Some(size) = self.uploading.lock().get(&content) {
            return Ok(Placement::Uploading { size: *size });
        }
        Ok(match self.index.get(content)? {
            Some(entry) if self.damage_flags.contains_chunk(entry.chunk) => Placement::Damaged(entry),
            Some(entry) => Placement::Committed(entry),
            None => Placement::Absent,
        })
    }

    /// Whether a content in this place need not be stored again.
    pub(super) fn is_sufficient(&self, placement: Placement) -> Result<bool> {
        match placement {
            Placement::Uploading { .. } => Ok(true),
            Placement::Committed(_) if self.deduplicate == Deduplicate::AgainstAnyChunk => Ok(true),
            Placement::Committed(entry) => self.is_verified(&entry),
            Placement::Damaged(_) | Placement::Absent => Ok(false),
        }
    }

    /// The right to store a content, or `None` if it need not be stored.
    pub(super) fn lock_if_new(&self, content: ContentHash) -> Result<Option<ContentGuard<'_>>> {
        let guard = self.content_locks.lock(content);
        if self.has(content)? {
            return Ok(None);
        }
        Ok(Some(guard))
    }

    pub(super) fn verified_tars(&self) -> Result<MappedMutexGuard<'_, HashSet<ChunkHash>>> {
        let mut tars = self.verified_tars.lock();
        if tars.is_none() {
            *tars = Some(bundles::list(&self.writer)?);
        }
        Ok(MutexGuard::map(tars, Option::get_or_insert_default))
    }

    pub(super) fn note_uploading(&self, content: ContentHash, size: u64) {
        self.uploading.lock().insert(content, size);
    }

    /// Indexes the contents of chunks that are committed.
    pub(super) fn add_to_index(&self, entries: &[IndexEntry]) -> Result<()> {
        self.index.add(entries)?;
        let mut uploading = self.uploading.lock();
        for entry in entries {
            uploading.remove(&entry.content);
        }
        Ok(())
    }

    /// Indexes the members of a tar that is committed.
    pub(super) fn add_tar_to_index(&self, tar: ChunkHash, entries: &[IndexEntry]) -> Result<()> {
        if self.writer.settings.thin_chunks {
            let limit = self.writer.profile.small_requests.min(MAX_THIN_CHUNKS_IN_FLIGHT);
            in_flight(limit, entries, |entry| -> Result<()> {
                for_arius::write_thin_chunk(&self.writer, entry)?;
                Ok(())
            })?;
        }
        self.verified_tars()?.insert(tar);
        self.add_to_index(entries)?;
        self.unsaved_tars.lock().push(tar);
        Ok(())
    }
}
