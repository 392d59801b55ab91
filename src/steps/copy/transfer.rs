//! Moves snapshots from one repository to another, in the order that makes a crash safe: contents, their index
//! entries, filetrees and attributes, and last each snapshot.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;

use crate::format::snapshot::Snapshot;
use crate::format::{ChunkHash, ContentHash, TreeHash};
use crate::repository::chunks::hydration::{Availability, Hydration, HydrationLookup};
use crate::repository::chunks::{ChunkSource, ChunkWriter, ContentTransfer, Renaming, Wanted, health};
use crate::repository::snapshots::{History, Lineage, StoredSnapshot};
use crate::repository::trees::TreeUploader;
use crate::repository::trees::transfer::{Copied, Obstacle, Survey, TreeTransfer, for_each_content};
use crate::repository::{BlobId, Damage, Index, Reader, Result};
use crate::store::Condition;

pub(crate) struct Transfer<'a> {
    source: &'a Reader,
    index: &'a Index,
    target: &'a Arc<ChunkWriter>,
    renaming: Renaming,
    wanted: Mutex<Wanted>,
}

/// A chunk of the source that holds wanted contents, and whether it can be read now.
#[derive(Clone, Copy)]
pub(crate) struct LocatedChunk {
    pub hash: ChunkHash,
    pub availability: Availability,
}

/// What became of the snapshots of one transfer.
#[derive(Default)]
pub(crate) struct Published {
    /// Those that the target lacked.
    pub names: Vec<String>,
    pub obstacles: Vec<(String, Obstacle)>,
    /// The filetrees and attribute segments that were stored.
    pub blobs_stored: u64,
}

impl<'a> Transfer<'a> {
    pub(crate) fn new(source: &'a Reader, index: &'a Index, target: &'a Arc<ChunkWriter>) -> Self {
        let renaming = Renaming::between(source, &target.writer);
        Self { source, index, target, renaming, wanted: Mutex::default() }
    }

    /// The same transfer by a newer index of the source, with nothing wanted yet.
    pub(super) fn with_index(self, index: &'a Index) -> Self {
        Self { index, wanted: Mutex::default(), ..self }
    }

    /// Notes a content for copying, unless the target holds it.
    pub(crate) fn want(&self, content: ContentHash) -> Result<()> {
        if self.renaming.find_in(self.target, content)?.is_none() {
            let lookup = self.index.look_up(content)?;
            self.wanted.lock().add(lookup);
        }
        Ok(())
    }

    /// The same for all that lies under these trees of the source.
    pub(crate) fn want_all_under(&self, roots: impl IntoIterator<Item = TreeHash>) -> Result<Survey> {
        for_each_content(self.source, roots, |content| self.want(content))
    }

    pub(crate) fn wanted_chunks(&self) -> Vec<ChunkHash> {
        self.wanted.lock().chunks.keys().copied().collect()
    }

    pub(crate) fn wanted_bytes(&self) -> u64 {
        self.wanted.lock().chunks.values().map(|chunk| chunk.contents.bytes).sum()
    }

    /// Copies what is wanted of the chunks that are online, and rehydrates nothing.
    pub(crate) fn copy_what_is_online(&self) -> Result<BTreeMap<ChunkHash, Damage>> {
        let hashes = self.wanted_chunks();
        if hashes.is_empty() {
            return Ok(BTreeMap::new());
        }
        let damage = self.copy_contents(&locate(&mut HydrationLookup::new(self.source)?, hashes)?)?;
        // So that the source can be healed in its turn. A damaged rehydrated copy says nothing about its chunk.
        let suspects = damage.iter().filter(|(hash, found)| *found.blob() == BlobId::Chunk(**hash));
        self.source.state.add_suspect_chunks(suspects.map(|(hash, _)| *hash))?;
        Ok(damage)
    }

    /// Copies what is wanted of those chunks that are online, and returns the ones that are missing or damaged.
    pub(super) fn copy_contents(&self, chunks: &[LocatedChunk]) -> Result<BTreeMap<ChunkHash, Damage>> {
        let wanted = self.wanted.lock();
        let mut online = Vec::new();
        let mut damage = BTreeMap::new();
        for &LocatedChunk { hash, availability } in chunks {
            match availability.hydration {
                Hydration::Online => {
                    let is_large = wanted.chunks[&hash].is_large;
                    online.push(ChunkSource { hash, is_large, from_copy: availability.from_copy });
                }
                Hydration::Missing => {
                    damage.insert(hash, Damage::Missing(BlobId::Chunk(hash)));
                }
                Hydration::Archived | Hydration::Rehydrating => {}
            }
        }
        let Self { source, index, target, renaming, .. } = self;
        damage.extend(ContentTransfer { source, index, target, renaming, wanted: &wanted }.run(online)?);
        Ok(damage)
    }

    pub(crate) fn trees(&self, uploader: Arc<TreeUploader>) -> TreeTransfer<'_> {
        TreeTransfer::new(self.source, uploader, &self.renaming)
    }

    /// Publishes each snapshot whose every content the target now holds, unless it has that snapshot already.
    ///
    /// Each job's snapshots must come oldest first. `history` is the target's, with its trash.
    pub(crate) fn publish(
        &self,
        snapshots: &[&StoredSnapshot],
        source_history: &History,
        history: &History,
    ) -> Result<Published> {
        let writer = &self.target.writer;
        self.target.save_index()?;
        health::forget_replaced_suspects(self.target)?;

        let mut published = Published::default();
        let mut trees = self.trees(TreeUploader::new(self.target)?);
        let mut ready = Vec::new();
        for &stored in snapshots {
            match copy_trees(&mut trees, &stored.snapshot)? {
                Ok(copy) if history.named(&stored.name).is_none() => ready.push((stored, copy)),
                Ok(_) => {}
                Err(obstacle) => published.obstacles.push((stored.name.clone(), obstacle)),
            }
        }
        published.blobs_stored = trees.finish()?;

        let mut lineages = HashMap::new();
        for (stored, copy) in ready {
            writer.monitor.stop.check()?;
            let job = source_history.job_of(stored);
            if !lineages.contains_key(job) {
                lineages.insert(job, Lineage::new(writer, history, source_history, job)?);
            }
            let replaces_damaged = history.unreadable.iter().any(|unreadable| unreadable.name == stored.name);
            let condition = if replaces_damaged { Condition::Always } else { Condition::Absent };
            let lineage = lineages.get_mut(job).expect("it has just been made");
            lineage.publish(&stored.name, copy, condition)?;
            published.names.push(stored.name.clone());
        }
        writer.confirm_lock()?;
        Ok(published)
    }
}

pub(super) fn locate(lookup: &mut HydrationLookup<'_>, hashes: Vec<ChunkHash>) -> Result<Vec<LocatedChunk>> {
    let availabilities = lookup.look_up(&hashes)?;
    Ok(hashes.into_iter().zip(availabilities).map(|(hash, availability)| LocatedChunk { hash, availability }).collect())
}

/// Returns the snapshot with the hashes that its trees have in the target.
fn copy_trees(trees: &mut TreeTransfer<'_>, snapshot: &Snapshot) -> Result<Copied<Snapshot>> {
    let mut copy = snapshot.clone();
    match trees.copy_tree(snapshot.root_hash)? {
        Ok(root) => copy.root_hash = root,
        Err(obstacle) => return Ok(Err(obstacle)),
    }
    if let Some(origin) = &mut copy.arius_run {
        match trees.copy_attributes(origin.attributes)? {
            Ok(list) => origin.attributes = list,
            Err(obstacle) => return Ok(Err(obstacle)),
        }
    }
    Ok(Ok(copy))
}
