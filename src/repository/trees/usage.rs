//! Which filetrees, segments, index entries and chunks a set of snapshots needs.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use parking_lot::Mutex;

use super::reader::{Folder, Visit, read_in_parallel, read_segment, read_segment_list};
use super::walk::MAX_SEGMENTS_IN_FLIGHT;
use super::{BATCH_PATH_BYTES, Entry, ListSurvey, Selection, Walk, WalkItem};
use crate::bits::BitSet;
use crate::cost::Volume;
use crate::format::filetree::{Child, Form};
use crate::format::shard::IndexEntry;
use crate::format::{ChunkHash, ContentHash, SegmentHash, TreeHash};
use crate::parallel::{map_in_flight, prefetch};
use crate::repository::index::Lookup;
use crate::repository::snapshots::StoredSnapshot;
use crate::repository::{BlobId, Damage, Error, Index, Reader, Result};

const BATCH_ENTRIES: usize = 512;

/// Each tree is read once, however many snapshots share it.
#[derive(Default)]
pub(crate) struct Usage {
    pub trees: HashSet<TreeHash>,
    /// The top lists of the split files. They and their further lists are among `trees` too.
    piece_lists: BTreeSet<TreeHash>,
    pub segments: HashSet<SegmentHash>,
    /// The index entries, by their slots.
    slots: BitSet,
    /// The distinct contents that are needed from each chunk.
    pub chunks: BTreeMap<ChunkHash, Volume>,
    /// The distinct contents that the index has.
    pub contents: Volume,
    /// How often a tree names a content whose entry is missing or lies in a damaged shard. Either is damage, and
    /// [`Index::load_all`] names the damaged shards.
    pub unindexed: u64,
    /// Trees and segments that could not be read.
    pub damage: Vec<Damage>,
}

impl Usage {
    pub(crate) fn of_files(reader: &Reader, index: &Index, snapshots: &[&StoredSnapshot]) -> Result<Self> {
        let mut usage = Self::default();
        usage.add_files(reader, index, snapshots)?;
        Ok(usage)
    }

    /// The same with the attribute segments. They and the piece lists are read to prove them whole.
    pub(crate) fn of_everything(reader: &Reader, index: &Index, snapshots: &[&StoredSnapshot]) -> Result<Self> {
        let mut usage = Self::of_files(reader, index, snapshots)?;
        usage.add_attributes(reader, snapshots)?;
        usage.verify_piece_lists(reader, |_piece, _size| Ok(true))?;
        Ok(usage)
    }

    /// Whether the index entry in this slot is needed.
    pub(crate) fn uses(&self, slot: u32) -> bool {
        self.slots.contains(slot)
    }

    /// Adds the trees and contents of these snapshots.
    pub(crate) fn add_files(&mut self, reader: &Reader, index: &Index, snapshots: &[&StoredSnapshot]) -> Result<()> {
        let mut roots = Vec::new();
        for stored in snapshots {
            if self.trees.insert(stored.snapshot.root_hash) {
                roots.push(Folder::root(stored.snapshot.root_hash, ()));
            }
        }
        self.add_trees(reader, index, roots)
    }

    /// Adds all that lies under these trees, which have been added already. A piece list is a tree like any other.
    fn add_trees(&mut self, reader: &Reader, index: &Index, roots: Vec<Folder<()>>) -> Result<()> {
        let usage = Mutex::new(&mut *self);
        let damage = read_in_parallel(reader, roots, |(), child, _name| {
            if let Some(tree) = child.tree() {
                if matches!(child, Child::File(_)) {
                    usage.lock().piece_lists.insert(tree);
                }
                let is_new = usage.lock().trees.insert(tree);
                return Ok(if is_new { Visit::Descend(()) } else { Visit::Skip });
            }
            if let Child::File(file) = child {
                let lookup = index.look_up(file.content)?;
                usage.lock().add_content(lookup);
            }
            Ok(Visit::Skip)
        })?;
        self.damage.extend(damage);
        Ok(())
    }

    /// Notes the piece lists that are sound as filetrees, and that a restore would still refuse.
    pub(crate) fn verify_piece_lists(
        &mut self,
        reader: &Reader,
        has_size: impl Fn(ContentHash, u64) -> Result<bool>,
    ) -> Result<()> {
        let mut survey = ListSurvey::new(reader);
        let mut damaged: HashSet<BlobId> = self.damage.iter().map(|damage| damage.blob().clone()).collect();
        for &list in &self.piece_lists {
            let surveyed = survey.add_file(list, |piece, size| {
                if has_size(piece, size)? {
                    return Ok(());
                }
                Err(Damage::corrupt(BlobId::Tree(list), "it and the index disagree about the length of a piece").into())
            });
            match surveyed {
                Err(Error::Damage(damage)) if damaged.insert(damage.blob().clone()) => self.damage.push(damage),
                Ok(_) | Err(Error::Damage(_)) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Adds the attribute segments of these snapshots, and reads each to prove it whole.
    pub(crate) fn add_attributes(&mut self, reader: &Reader, snapshots: &[&StoredSnapshot]) -> Result<()> {
        let mut lists = Vec::new();
        for origin in snapshots.iter().filter_map(|stored| stored.origin()) {
            if self.segments.insert(origin.attributes) {
                lists.push(origin.attributes);
            }
        }
        let limit = reader.profile.small_requests.min(MAX_SEGMENTS_IN_FLIGHT);
        let listed = Mutex::new(HashSet::new());
        self.read_all(limit, lists, |list| {
            let segments = read_segment_list(reader, list)?;
            listed.lock().extend(segments.iter().map(|segment| segment.hash));
            Ok(())
        })?;
        let mut new_segments = Vec::new();
        for segment in listed.into_inner() {
            if self.segments.insert(segment) {
                new_segments.push(segment);
            }
        }
        // Sorted, so that the same damage is reported first each time.
        new_segments.sort_unstable_by_key(|segment| segment.0);
        self.read_all(limit, new_segments, |segment| {
            read_segment(reader, segment)?;
            Ok(())
        })
    }

    /// Notes the damage to those that cannot be read.
    fn read_all(
        &mut self,
        limit: usize,
        segments: Vec<SegmentHash>,
        read: impl Fn(SegmentHash) -> Result<()> + Sync,
    ) -> Result<()> {
        let damage = map_in_flight(limit, segments, |segment| match read(segment) {
            Ok(()) => Ok(None),
            Err(Error::Damage(damage)) => Ok(Some(damage)),
            Err(error) => Err(error),
        })?;
        self.damage.extend(damage.into_iter().flatten());
        Ok(())
    }

    /// Adds a snapshot by walking it, and shows `visit` each entry with its index entry, which a split file lacks. Returns whether the whole
    /// snapshot could be read. If not, the usage is reset to nothing, since it has trees whose files it lacks.
    pub(crate) fn add_by_walking(
        &mut self,
        reader: &Arc<Reader>,
        index: &Index,
        stored: &StoredSnapshot,
        mut visit: impl FnMut(&Entry, Option<IndexEntry>),
    ) -> Result<bool> {
        let mut walk = Walk::new(reader, &stored.snapshot, Selection::default())?.prefetched()?;
        let mut is_whole = true;
        let next_batch = || {
            let mut entries = Vec::with_capacity(BATCH_ENTRIES);
            let mut path_bytes = 0;
            while is_whole && entries.len() < BATCH_ENTRIES && path_bytes < BATCH_PATH_BYTES {
                match walk.next_item()? {
                    Some(WalkItem::Entry(entry)) => {
                        path_bytes += entry.path.len();
                        entries.push(entry);
                    }
                    Some(WalkItem::Damaged { .. }) => is_whole = false,
                    None => break,
                }
            }
            Ok(entries)
        };
        let mut piece_lists = Vec::new();
        prefetch(next_batch, |batches| -> Result<()> {
            for entry in batches.flatten() {
                if let Some(list) = entry.file().and_then(|file| file.piece_list())
                    && self.trees.insert(list)
                {
                    piece_lists.push(Folder::root(list, ()));
                }
                let indexed = self.add_entry(index, &entry)?;
                visit(&entry, indexed);
            }
            Ok(())
        })?;
        let known_damage = self.damage.len();
        self.add_trees(reader, index, piece_lists)?;
        if !is_whole || self.damage.len() > known_damage {
            *self = Self::default();
            return Ok(false);
        }
        if let Some(origin) = stored.origin() {
            self.segments.insert(origin.attributes);
            for segment in read_segment_list(reader, origin.attributes)? {
                self.segments.insert(segment.hash);
            }
        }
        Ok(true)
    }

    fn add_entry(&mut self, index: &Index, entry: &Entry) -> Result<Option<IndexEntry>> {
        if let Some(tree) = entry.tree() {
            self.trees.insert(tree);
        }
        self.piece_lists.extend(entry.file().and_then(|file| file.piece_list()));
        let Some(file) = entry.file().filter(|file| file.form == Form::Whole) else { return Ok(None) };
        Ok(self.add_content(index.look_up(file.content)?))
    }

    fn add_content(&mut self, lookup: Lookup) -> Option<IndexEntry> {
        let Lookup::Found { slot, entry } = lookup else {
            self.unindexed += 1;
            return None;
        };
        if self.slots.insert(slot) {
            self.chunks.entry(entry.chunk).or_default().add(entry.size);
            self.contents.add(entry.size);
        }
        Some(entry)
    }
}
