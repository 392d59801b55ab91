//! Refuses a snapshot of a few filetrees that name each other so often that a walk would never end.

use std::collections::{HashMap, HashSet};

use anyhow::Result;

use super::{Damaged, Repository, survive};
use crate::format::filetree::Child;
use crate::format::path::DEEPEST;
use crate::format::{TreeHash, layout};

const MOST_ENTRIES: u64 = 1 << 32;
/// Counting reads every tree once more, so it waits until a walk has met this many trees again.
const SUSPICIOUS_REPEATS: u64 = 1000;

#[derive(Default)]
pub(super) struct Expansion {
    /// The first bytes of each hash. A collision only brings the count forward.
    entered: HashSet<[u8; 8]>,
    repeats: u64,
}

impl Expansion {
    pub fn enter(&mut self, repository: &Repository, root: TreeHash, tree: TreeHash) -> Result<()> {
        if self.entered.insert(tree.0.as_chunks().0[0]) {
            return Ok(());
        }
        self.repeats += 1;
        if self.repeats == SUSPICIOUS_REPEATS && count(repository, root, 0, &mut HashMap::new())? > MOST_ENTRIES {
            let cause = format!("it expands to more than the limit of {MOST_ENTRIES} files and folders");
            return Err(Damaged::new(&layout::tree(root), cause).into());
        }
        Ok(())
    }
}

/// The entries under a tree, as far as it can be read.
fn count(repository: &Repository, hash: TreeHash, depth: usize, known: &mut HashMap<TreeHash, u64>) -> Result<u64> {
    if let Some(entries) = known.get(&hash) {
        return Ok(*entries);
    }
    if depth > DEEPEST {
        return Ok(u64::MAX);
    }
    let (mut entries, mut folders) = (0u64, Vec::new());
    // The walk itself names the damage.
    let _ = survive(repository.read_tree(hash).and_then(|mut tree| {
        while let Some((child, _)) = tree.next_child()? {
            entries += 1;
            if let Child::Folder(folder) = child {
                folders.push(folder);
            }
        }
        Ok(())
    }))?;
    for folder in folders {
        entries = entries.saturating_add(count(repository, folder, depth + 1, known)?);
    }
    known.insert(hash, entries);
    Ok(entries)
}
