//! Which contents and paths a set of snapshots holds, by their filetrees alone.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::Result;

use super::Repository;
use super::history::Stored;
use super::walk::{Entry, Step, Walk};
use crate::format::filetree::Child;
use crate::format::path::PathKey;
use crate::format::{ContentHash, TreeHash};

#[derive(Default)]
pub struct Holdings {
    contents: HashSet<ContentHash>,
    /// Digests of the files' paths, which take less memory than the paths.
    paths: HashSet<u128>,
    folders: HashSet<(u128, TreeHash)>,
    /// A filetree could not be read, so the snapshots hold more than is known here.
    pub is_partial: bool,
}

impl Holdings {
    /// A folder that an earlier call saw at the same path is not read again.
    pub fn add(&mut self, repository: &Arc<Repository>, stored: &Stored) -> Result<()> {
        let mut walk = Walk::of_trees(repository, &stored.snapshot);
        while let Some(step) = walk.next() {
            let Step::Entry(entry) = step? else {
                self.is_partial = true;
                continue;
            };
            match entry.child {
                Some(Child::File(file)) => {
                    self.contents.insert(file.content);
                    self.paths.insert(digest(&entry.key));
                }
                Some(Child::Folder(tree)) => {
                    let is_new = self.folders.insert((digest(&entry.key), tree));
                    if !is_new {
                        walk.skip_folder();
                    }
                }
                None => {}
            }
        }
        Ok(())
    }

    pub fn has_content(&self, content: ContentHash) -> bool {
        self.contents.contains(&content)
    }

    /// Whether any version of a file is held at this path.
    pub fn has_path(&self, key: &PathKey) -> bool {
        self.paths.contains(&digest(key))
    }

    /// Whether the entry is a folder that is held at the same path with the same files.
    pub fn has_folder(&self, entry: &Entry) -> bool {
        matches!(entry.child, Some(Child::Folder(tree)) if self.folders.contains(&(digest(&entry.key), tree)))
    }
}

fn digest(key: &PathKey) -> u128 {
    xxhash_rust::xxh3::xxh3_128(&key.0)
}
