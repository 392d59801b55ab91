//! What a set of snapshots needs, and which of their files suffer where some of that is lost.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;

use super::damage::{Loss, MOST_LOSSES, Missing};
use super::history::Stored;
use super::walk::{BATCH_PATH_BYTES, Entry, Selection, Step, Walk};
use super::{Damaged, Index, Repository, survive};
use crate::bits::Bits;
use crate::cost::Volume;
use crate::format::filetree::Child;
use crate::format::shard::IndexEntry;
use crate::format::{ChunkHash, ContentHash, SegmentHash, TreeHash};
use crate::monitor::printable;
use crate::parallel::{ahead, map_in_flight};

const BATCH: usize = 512;
const SNAPSHOTS_NAMED: usize = 5;

/// Each tree is read once, however many snapshots share it.
#[derive(Default)]
pub struct Usage {
    pub trees: HashSet<TreeHash>,
    pub segments: HashSet<SegmentHash>,
    /// The index entries, by their numbers.
    entries: Bits,
    /// The distinct contents that are needed from each chunk.
    pub chunks: BTreeMap<ChunkHash, Volume>,
    /// The distinct contents that the index has.
    pub contents: Volume,
    /// How often a tree names a content whose entry is missing or lies in a damaged shard. Either is damage.
    pub unindexed: u64,
    /// Trees and segments that could not be read.
    pub damage: Vec<Damaged>,
}

impl Usage {
    pub fn of_files(repository: &Repository, index: &Index, snapshots: &[&Stored]) -> Result<Self> {
        let mut usage = Self::default();
        usage.add_files(repository, index, snapshots)?;
        Ok(usage)
    }

    /// The same with the attribute segments, each read to prove it whole.
    pub fn of_everything(repository: &Repository, index: &Index, snapshots: &[&Stored]) -> Result<Self> {
        let mut usage = Self::of_files(repository, index, snapshots)?;
        usage.add_attributes(repository, snapshots)?;
        Ok(usage)
    }

    pub fn uses(&self, number: u32) -> bool {
        self.entries.contains(number)
    }

    /// Adds the trees and contents of these snapshots.
    pub fn add_files(&mut self, repository: &Repository, index: &Index, snapshots: &[&Stored]) -> Result<()> {
        let roots = snapshots.iter().map(|stored| stored.snapshot.root_hash);
        let roots = roots.filter(|root| self.trees.insert(*root)).map(|root| (root, ())).collect();
        let this = Mutex::new(self);
        let damage = repository.explore(roots, |(), child, _| match child {
            Child::Folder(tree) => Ok(this.lock().trees.insert(tree).then_some(())),
            Child::File(file) => {
                let found = locate(index, file.content)?;
                this.lock().mark(found);
                Ok(None)
            }
        })?;
        this.into_inner().damage.extend(damage);
        Ok(())
    }

    fn mark(&mut self, found: Option<(u32, IndexEntry)>) {
        match found {
            Some((number, entry)) if self.entries.insert(number) => {
                self.chunks.entry(entry.chunk).or_default().add(entry.size);
                self.contents.add(entry.size);
            }
            Some(_) => {}
            None => self.unindexed += 1,
        }
    }

    /// Adds a snapshot by walking it, and shows `visit` each entry with its place in the index. At any damage it
    /// starts again from nothing, and returns false.
    pub fn add_by_walking(
        &mut self,
        repository: &Arc<Repository>,
        index: &Index,
        stored: &Stored,
        mut visit: impl FnMut(&Entry, Option<IndexEntry>),
    ) -> Result<bool> {
        let (mut walk, mut is_whole) =
            (Walk::new(repository, &stored.snapshot, Selection::default())?.prefetched()?, true);
        let next_batch = || {
            let mut entries = Vec::with_capacity(BATCH);
            let mut path_bytes = 0;
            while is_whole
                && entries.len() < BATCH
                && path_bytes < BATCH_PATH_BYTES
                && let Some(step) = walk.next().transpose()?
            {
                match step {
                    Step::Entry(entry) => {
                        path_bytes += entry.path.len();
                        entries.push(entry);
                    }
                    Step::Lost(..) => is_whole = false,
                }
            }
            Ok(entries)
        };
        ahead(next_batch, |entries| {
            entries.iter().try_for_each(|entry| self.add_entry(index, entry).map(|home| visit(entry, home)))
        })?;
        if !is_whole {
            *self = Self::default();
            return Ok(false);
        }
        if let Some(list) = stored.origin().map(|origin| origin.attributes) {
            self.segments
                .extend(repository.read_segment_list(list)?.into_iter().map(|segment| segment.hash).chain([list]));
        }
        Ok(true)
    }

    fn add_entry(&mut self, index: &Index, entry: &Entry) -> Result<Option<IndexEntry>> {
        match entry.child {
            Some(Child::File(file)) => return self.add_content(index, file.content),
            Some(Child::Folder(tree)) => self.trees.extend([tree]),
            None => {}
        }
        Ok(None)
    }

    fn add_content(&mut self, index: &Index, content: ContentHash) -> Result<Option<IndexEntry>> {
        let found = locate(index, content)?;
        self.mark(found);
        Ok(found.map(|(_, home)| home))
    }

    pub fn add_attributes(&mut self, repository: &Repository, snapshots: &[&Stored]) -> Result<()> {
        let threads = repository.profile.small_requests.min(32);
        let lists = snapshots.iter().filter_map(|stored| stored.origin()).map(|origin| origin.attributes);
        let lists: Vec<_> = lists.filter(|list| self.segments.insert(*list)).collect();
        let seen = Mutex::new(&mut self.segments);
        let listed = map_in_flight(threads, lists, |list| {
            let hashes =
                repository.read_segment_list(list).map(|segments| segments.into_iter().map(|segment| segment.hash));
            survive(hashes.map(|hashes| hashes.filter(|hash| seen.lock().insert(*hash)).collect::<Vec<_>>()))
        })?;
        let segments: Vec<_> = listed.iter().flatten().flatten().copied().collect();
        let read = map_in_flight(threads, segments, |hash| survive(repository.read_segment(hash).map(drop)))?;
        self.damage.extend(listed.into_iter().filter_map(Result::err).chain(read.into_iter().filter_map(Result::err)));
        Ok(())
    }

    /// Names what the snapshots cannot restore: files whose content `is_lost`, and paths hit by `self.damage`.
    pub fn losses(
        &self,
        repository: &Arc<Repository>,
        snapshots: &[&Stored],
        is_lost: impl Fn(ContentHash) -> Result<bool>,
    ) -> Result<Vec<Loss>> {
        let mut losses = Losses::default();
        // Skipping a folder skips its attributes too, so none is skipped where attributes are lost.
        let may_skip = self.damage.iter().all(|damage| damage.blob.starts_with(crate::format::layout::TREES));
        let mut whole: HashSet<TreeHash> = HashSet::new();
        for stored in snapshots {
            let mut walk = Walk::new(repository, &stored.snapshot, Selection::default())?;
            // The folders being walked in which nothing has been found lost so far, by their depths.
            let mut unharmed: Vec<(usize, TreeHash)> = Vec::new();
            while let Some(step) = walk.next().transpose()? {
                let (path, missing) = match step {
                    Step::Lost(path, damage) => (path, Missing::Blob(damage.blob)),
                    Step::Entry(entry) => {
                        let depth = entry.key.depth();
                        while let Some((_, tree)) = unharmed.pop_if(|(folder_depth, _)| *folder_depth >= depth) {
                            whole.insert(tree);
                        }
                        match entry.child {
                            Some(Child::Folder(tree)) if may_skip && whole.contains(&tree) => walk.skip_folder(),
                            Some(Child::Folder(tree)) => unharmed.push((depth, tree)),
                            _ => {}
                        }
                        let Some(file) = entry.file() else { continue };
                        if !is_lost(file.content)? {
                            continue;
                        }
                        (entry.path, Missing::Content(file.content))
                    }
                };
                unharmed.clear();
                losses.add(&path, missing, &stored.name);
            }
            whole.extend(unharmed.into_iter().map(|(_, tree)| tree));
        }
        Ok(losses.0.into_values().collect())
    }
}

/// `None` counts as `unindexed`. [`Index::load_all`] names the damaged shards.
fn locate(index: &Index, content: ContentHash) -> Result<Option<(u32, IndexEntry)>> {
    Ok(survive(index.locate(content))?.unwrap_or(None))
}

#[derive(Default)]
struct Losses(BTreeMap<(String, Missing), Loss>);

impl Losses {
    fn add(&mut self, path: &[u8], missing: Missing, snapshot: &str) {
        let path = if path.is_empty() { ".".into() } else { printable(path) };
        let key = (path.clone(), missing.clone());
        if self.0.len() < MOST_LOSSES || self.0.contains_key(&key) {
            let loss = self.0.entry(key).or_insert(Loss { path, missing, snapshots: Vec::new(), snapshot_count: 0 });
            loss.snapshots.extend((loss.snapshots.len() < SNAPSHOTS_NAMED).then(|| snapshot.to_owned()));
            loss.snapshot_count += 1;
        }
    }
}
