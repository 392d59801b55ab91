//! Refuses a snapshot of a few filetrees that name each other so often that a walk would never end.

use std::collections::{HashMap, HashSet};

use super::reader::{Tree, read_segment_list};
use crate::format::filetree::Child;
use crate::format::path::MAX_DEPTH;
use crate::format::snapshot::Snapshot;
use crate::format::{SegmentHash, TreeHash};
use crate::repository::{BlobId, Damage, Error, Reader, Result};

const MAX_ENTRIES: u64 = 1 << 32;
/// The entries allowed for each distinct line of the filetrees, and for each attribute segment. Every path of our own
/// snapshots has a line of attributes, and no segment has this many lines, so they all pass.
const ENTRIES_PER_SOURCE: u64 = 1 << 16;
/// Counting reads every tree once more, so it waits until a walk has met this many trees again.
const SUSPICIOUS_REPEATS: u64 = 1000;

/// Watches one walk.
pub(super) struct ExpansionGuard {
    root: TreeHash,
    segment_list: Option<SegmentHash>,
    /// The first bytes of each hash. A collision only brings the count forward.
    entered: HashSet<[u8; 8]>,
    repeats: u64,
}

impl ExpansionGuard {
    pub(super) fn new(snapshot: &Snapshot) -> Self {
        let segment_list = snapshot.arius_run.as_ref().map(|origin| origin.attributes);
        Self { root: snapshot.root_hash, segment_list, entered: HashSet::new(), repeats: 0 }
    }

    pub(super) fn enter(&mut self, reader: &Reader, tree: TreeHash) -> Result<()> {
        let first_bytes = *tree.0.first_chunk().expect("a hash has 32 bytes");
        if self.entered.insert(first_bytes) {
            return Ok(());
        }
        self.repeats += 1;
        if self.repeats == SUSPICIOUS_REPEATS {
            self.refuse_excess(reader)?;
        }
        Ok(())
    }

    fn refuse_excess(&self, reader: &Reader) -> Result<()> {
        let mut counter = EntryCounter { reader, counted: HashMap::new(), distinct_lines: 0 };
        let entries = counter.count(self.root, 0)?;
        let sources = counter.distinct_lines + self.count_segments(reader)?;
        let limit = sources.saturating_mul(ENTRIES_PER_SOURCE).min(MAX_ENTRIES);
        if entries > limit {
            let cause = format!("it expands to more than the limit of {limit} files and folders");
            return Err(Damage::corrupt(BlobId::Tree(self.root), cause).into());
        }
        Ok(())
    }

    fn count_segments(&self, reader: &Reader) -> Result<u64> {
        let Some(list) = self.segment_list else { return Ok(0) };
        match read_segment_list(reader, list) {
            Ok(segments) => Ok(segments.len() as u64),
            // The walk itself reports the damage.
            Err(Error::Damage(_)) => Ok(0),
            Err(error) => Err(error),
        }
    }
}

/// Counts the entries that a walk would meet, and reads each tree only once.
struct EntryCounter<'a> {
    reader: &'a Reader,
    counted: HashMap<TreeHash, u64>,
    distinct_lines: u64,
}

impl EntryCounter<'_> {
    /// The entries under a tree, as far as it can be read.
    fn count(&mut self, tree: TreeHash, depth: usize) -> Result<u64> {
        if let Some(entries) = self.counted.get(&tree) {
            return Ok(*entries);
        }
        if depth > MAX_DEPTH {
            return Ok(u64::MAX);
        }
        let mut entries = 0u64;
        let mut subfolders = Vec::new();
        let mut read_children = || {
            let mut children = Tree::read(self.reader, tree, depth)?;
            while let Some((child, _name)) = children.next_child()? {
                entries += 1;
                if let Child::Folder(subfolder) = child {
                    subfolders.push(subfolder);
                }
            }
            Ok(())
        };
        match read_children() {
            // The walk itself reports the damage.
            Ok(()) | Err(Error::Damage(_)) => {}
            Err(error) => return Err(error),
        }
        self.distinct_lines += entries;
        for subfolder in subfolders {
            entries = entries.saturating_add(self.count(subfolder, depth + 1)?);
        }
        self.counted.insert(tree, entries);
        Ok(entries)
    }
}
