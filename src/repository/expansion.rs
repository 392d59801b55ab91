//! Refuses a snapshot of a few filetrees that name each other so often that a walk would never end.

use std::collections::{HashMap, HashSet};

use anyhow::Result;

use super::{Damaged, Repository, survive};
use crate::format::filetree::Child;
use crate::format::path::DEEPEST;
use crate::format::snapshot::Snapshot;
use crate::format::{SegmentHash, TreeHash, layout};

const MOST_ENTRIES: u64 = 1 << 32;
/// For each distinct line of the filetrees, and for each attribute segment. Every path of our own snapshots has a line
/// of attributes, and no segment has this many lines, so they all pass.
const ENTRIES_PER_SOURCE: u64 = 1 << 16;
/// Counting reads every tree once more, so it waits until a walk has met this many trees again.
const SUSPICIOUS_REPEATS: u64 = 1000;

pub(super) struct Expansion {
    root: TreeHash,
    attributes: Option<SegmentHash>,
    /// The first bytes of each hash. A collision only brings the count forward.
    entered: HashSet<[u8; 8]>,
    repeats: u64,
}

impl Expansion {
    pub fn of(snapshot: &Snapshot) -> Self {
        let attributes = snapshot.arius_run.as_ref().map(|origin| origin.attributes);
        Self { root: snapshot.root_hash, attributes, entered: HashSet::new(), repeats: 0 }
    }

    pub fn enter(&mut self, repository: &Repository, tree: TreeHash) -> Result<()> {
        if self.entered.insert(tree.0.as_chunks().0[0]) {
            return Ok(());
        }
        self.repeats += 1;
        if self.repeats == SUSPICIOUS_REPEATS { self.refuse_excess(repository) } else { Ok(()) }
    }

    fn refuse_excess(&self, repository: &Repository) -> Result<()> {
        let mut census = Census { repository, known: HashMap::new(), lines: 0 };
        let entries = census.count(self.root, 0)?;
        let list = self.attributes.map(|list| survive(repository.read_segment_list(list))).transpose()?;
        let segments = list.and_then(Result::ok).map_or(0, |list| list.len() as u64);
        let limit = (census.lines + segments).saturating_mul(ENTRIES_PER_SOURCE).min(MOST_ENTRIES);
        if entries > limit {
            let cause = format!("it expands to more than the limit of {limit} files and folders");
            return Err(Damaged::new(&layout::tree(self.root), cause).into());
        }
        Ok(())
    }
}

/// Reads each tree once.
struct Census<'a> {
    repository: &'a Repository,
    known: HashMap<TreeHash, u64>,
    lines: u64,
}

impl Census<'_> {
    /// The entries under a tree, as far as it can be read.
    fn count(&mut self, hash: TreeHash, depth: usize) -> Result<u64> {
        if let Some(entries) = self.known.get(&hash) {
            return Ok(*entries);
        }
        if depth > DEEPEST {
            return Ok(u64::MAX);
        }
        let (mut entries, mut folders) = (0u64, Vec::new());
        // The walk itself names the damage.
        let _ = survive(self.repository.read_tree(hash).and_then(|mut tree| {
            while let Some((child, _)) = tree.next_child()? {
                entries += 1;
                if let Child::Folder(folder) = child {
                    folders.push(folder);
                }
            }
            Ok(())
        }))?;
        self.lines += entries;
        for folder in folders {
            entries = entries.saturating_add(self.count(folder, depth + 1)?);
        }
        self.known.insert(hash, entries);
        Ok(entries)
    }
}
