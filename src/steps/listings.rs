//! Says which names a tree on disk has, spelled exactly so, with one listing of each folder.
//!
//! Asking for a path would not do: exFAT finds `docs` when it is asked for `Docs`.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64;

use crate::format::path::{TreePath, TreePathBuf};
use crate::platform::{Dir, FolderCursor, Kind};

/// It is quick only if it is asked in the order of a walk.
pub(super) struct Listings {
    cursor: FolderCursor,
    latest_folder: TreePathBuf,
    /// The listed folders on the way to the latest one.
    ancestors: Vec<Listing>,
}

struct Listing {
    /// Its path is this much of the latest folder's.
    path_length: usize,
    /// By a checksum of each name.
    children: HashMap<u64, Kind>,
}

impl Listings {
    pub fn new(root: Arc<Dir>) -> Self {
        Self { cursor: FolderCursor::new(root), latest_folder: TreePathBuf::default(), ancestors: Vec::new() }
    }

    /// A folder that cannot be listed counts as empty.
    pub fn kind_of(&mut self, path: &TreePath) -> Option<Kind> {
        let folder = path.parent().unwrap_or(TreePath::ROOT);
        self.move_to(folder);
        let is_listed = self.ancestors.last().is_some_and(|listing| listing.path_length == folder.len());
        if !is_listed {
            let children = self.list(folder).unwrap_or_default();
            self.ancestors.push(Listing { path_length: folder.len(), children });
        }
        let listing = self.ancestors.last()?;
        listing.children.get(&xxh3_64(path.file_name())).copied()
    }

    /// Forgets the listings that are not on the way to `folder`.
    fn move_to(&mut self, folder: &TreePath) {
        while let Some(listing) = self.ancestors.last() {
            let listed_path = TreePath::new(&self.latest_folder[..listing.path_length]);
            if folder.starts_with(listed_path) {
                break;
            }
            self.ancestors.pop();
        }
        // The buffer is reused, since this runs for every file.
        self.latest_folder.truncate(0);
        self.latest_folder.push(folder);
    }

    fn list(&mut self, folder: &TreePath) -> io::Result<HashMap<u64, Kind>> {
        let mut children = HashMap::new();
        // A descriptor of its own starts at the first name, whoever has read the folder before.
        let dir = self.cursor.folder(folder)?.open_dir(b".")?;
        dir.read(|name, kind| {
            if let Some(kind) = kind {
                children.insert(xxh3_64(name), kind);
            }
        })?;
        Ok(children)
    }
}
