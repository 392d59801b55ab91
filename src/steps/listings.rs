//! Says which names a tree on disk has, spelled exactly so, with one listing of each folder.
//!
//! Asking for a path would not do: exFAT finds `docs` when it is asked for `Docs`.

use std::collections::HashMap;
use std::io;

use xxhash_rust::xxh3::xxh3_64;

use crate::format::path::{TreePath, TreePathBuf};
use crate::platform::{self, FolderCursor, Kind, Root};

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
    children: io::Result<HashMap<u64, Kind>>,
}

impl Listings {
    pub(crate) fn new(root: impl Into<Root>) -> Self {
        Self { cursor: FolderCursor::new(root), latest_folder: TreePathBuf::default(), ancestors: Vec::new() }
    }

    /// `None` if there is no such name, or no such folder. It fails if the folder is there and cannot be listed.
    pub(crate) fn kind_of(&mut self, path: &TreePath) -> io::Result<Option<Kind>> {
        let folder = path.parent().unwrap_or(TreePath::ROOT);
        self.move_to(folder);
        let is_listed = self.ancestors.last().is_some_and(|listing| listing.path_length == folder.len());
        if !is_listed {
            let children = self.list(folder);
            self.ancestors.push(Listing { path_length: folder.len(), children });
        }
        let listing = self.ancestors.last().expect("the folder has just been listed");
        match &listing.children {
            Ok(children) => Ok(children.get(&xxh3_64(path.file_name())).copied()),
            Err(error) if platform::is_absence(error) => Ok(None),
            Err(error) => Err(io::Error::new(error.kind(), format!("its folder cannot be listed: {error}"))),
        }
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
        if folder.is_root()
            && let Root::Named(folders) = self.cursor.root()
        {
            return Ok(folders.keys().map(|name| (xxh3_64(name), Kind::Folder)).collect());
        }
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

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::platform::Dir;

    #[test]
    fn an_absent_folder_is_empty_and_one_that_cannot_be_opened_is_an_error() {
        let root = tempfile::tempdir().unwrap();
        std::fs::write(root.path().join("photo"), "").unwrap();
        let mut listings = Listings::new(Arc::new(Dir::open(root.path()).unwrap()));
        let mut kind_of = |path: &str| listings.kind_of(TreePath::new(path.as_bytes()));
        assert_eq!(kind_of("photo").unwrap(), Some(Kind::File));
        assert_eq!(kind_of("photo/inside").unwrap(), None);
        assert_eq!(kind_of("absent/inside").unwrap(), None);
        let too_long = "x".repeat(300);
        assert!(kind_of(&format!("{too_long}/inside")).is_err());
    }
}
