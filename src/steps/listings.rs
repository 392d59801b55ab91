//! Says which names a tree on disk has, spelled exactly so, with one listing of each folder.
//!
//! Asking for a path would not do: exFAT finds `docs` when it is asked for `Docs`.

use std::collections::HashMap;
use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64;

use crate::format::path;
use crate::platform::{Beneath, Dir, Kind};

/// It is quick only if asked in the order of a walk.
pub struct Listings {
    folders: Beneath,
    latest_folder: Vec<u8>,
    /// The listed folders on the way to the latest one.
    trail: Vec<Listing>,
}

struct Listing {
    /// Its path is this much of the latest folder's.
    path_length: usize,
    /// By a checksum of each name.
    children: HashMap<u64, Kind>,
}

impl Listings {
    pub fn new(root: Arc<Dir>) -> Self {
        Self { folders: Beneath::new(root), latest_folder: Vec::new(), trail: Vec::new() }
    }

    /// What cannot be listed is not there.
    pub fn kind_of(&mut self, path: &[u8]) -> Option<Kind> {
        let (folder, name) = path::split(path);
        while self.trail.pop_if(|listed| !path::is_within(folder, &self.latest_folder[..listed.path_length])).is_some()
        {
        }
        folder.clone_into(&mut self.latest_folder);
        if self.trail.last().is_none_or(|listed| listed.path_length != folder.len()) {
            let children = self.list(folder).unwrap_or_default();
            self.trail.push(Listing { path_length: folder.len(), children });
        }
        self.trail.last()?.children.get(&xxh3_64(name)).copied()
    }

    fn list(&mut self, folder: &[u8]) -> std::io::Result<HashMap<u64, Kind>> {
        let mut children = HashMap::new();
        // A descriptor of its own starts at the first name, whoever has read the folder before.
        let dir = self.folders.folder(folder)?.open_dir(b".")?;
        dir.read(|name, kind| {
            if let Some(kind) = kind {
                children.insert(xxh3_64(name), kind);
            }
        })?;
        Ok(children)
    }
}
