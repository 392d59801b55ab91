//! Which contents and paths a set of snapshots holds, by their filetrees alone.

use std::collections::HashSet;
use std::sync::Arc;

use super::{Entry, ListSurvey, Walk, WalkItem};
use crate::format::path::PathKey;
use crate::format::snapshot::Snapshot;
use crate::format::{ContentHash, TreeHash};
use crate::repository::{Error, Reader, Result};

/// The files of the snapshots that have been added.
#[derive(Default)]
pub(crate) struct HeldFiles {
    contents: HashSet<ContentHash>,
    /// The top lists of the split files.
    piece_lists: HashSet<TreeHash>,
    /// Digests of the files' paths, which take less memory than the paths.
    paths: HashSet<u128>,
    folders: HashSet<(u128, TreeHash)>,
    /// A filetree could not be read, so the snapshots hold more than is known here.
    pub is_partial: bool,
}

impl HeldFiles {
    /// A folder that an earlier call saw at the same path is not read again.
    pub(crate) fn add(&mut self, reader: &Arc<Reader>, snapshot: &Snapshot) -> Result<()> {
        let mut walk = Walk::without_attributes(reader, snapshot);
        while let Some(item) = walk.next_item()? {
            let WalkItem::Entry(entry) = item else {
                self.is_partial = true;
                continue;
            };
            if let Some(file) = entry.file() {
                self.contents.insert(file.content);
                self.piece_lists.extend(file.piece_list());
                self.paths.insert(digest(&entry.key));
            } else if let Some(tree) = entry.tree() {
                let is_new = self.folders.insert((digest(&entry.key), tree));
                if !is_new {
                    walk.skip_folder();
                }
            }
        }
        Ok(())
    }

    /// Makes those of `candidates` that are pieces of the split files count as held contents. All would be too many.
    pub(crate) fn add_pieces_among(&mut self, reader: &Reader, candidates: &HashSet<ContentHash>) -> Result<()> {
        let mut survey = ListSurvey::new(reader);
        for &list in &self.piece_lists {
            let note = |piece, _size| {
                if candidates.contains(&piece) {
                    self.contents.insert(piece);
                }
                Ok(())
            };
            match survey.add_file(list, note) {
                Ok(_size) => {}
                Err(Error::Damage(_)) => self.is_partial = true,
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    pub(crate) fn has_content(&self, content: ContentHash) -> bool {
        self.contents.contains(&content)
    }

    /// Whether any version of a file is held at this path.
    pub(crate) fn has_path(&self, key: &PathKey) -> bool {
        self.paths.contains(&digest(key))
    }

    /// Whether the entry is a folder that is held at the same path with the same files.
    pub(crate) fn has_folder(&self, entry: &Entry) -> bool {
        entry.tree().is_some_and(|tree| self.folders.contains(&(digest(&entry.key), tree)))
    }
}

fn digest(key: &PathKey) -> u128 {
    xxhash_rust::xxh3::xxh3_128(&key.0)
}
