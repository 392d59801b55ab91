//! Says which paths a source has, with one listing of each folder in place of a call for each path.

use std::collections::HashSet;
use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::format::path;
use crate::platform::{Beneath, Dir, Kind};

/// It is quick only if asked in the order of a walk.
pub struct Presence {
    folders: Beneath,
    /// The listed folders on the way to the latest path, each with a checksum for every child.
    trail: Vec<(Vec<u8>, HashSet<u64>)>,
}

impl Presence {
    pub fn new(root: Dir) -> Self {
        Self { folders: Beneath::new(Arc::new(root)), trail: Vec::new() }
    }

    /// What cannot be listed is not there.
    pub fn has(&mut self, path: &[u8], kind: Kind) -> bool {
        let (folder, name) = path::split(path);
        while self.trail.pop_if(|(listed, _)| !path::is_within(folder, listed)).is_some() {}
        if self.trail.last().is_none_or(|(listed, _)| listed != folder) {
            let mut children = HashSet::new();
            let _ = self.folders.folder(folder).and_then(|dir| {
                dir.open_dir(b".")?.read(|name, kind| children.extend(kind.map(|kind| checksum(name, kind))))
            });
            self.trail.push((folder.to_vec(), children));
        }
        self.trail.last().is_some_and(|(_, children)| children.contains(&checksum(name, kind)))
    }
}

fn checksum(name: &[u8], kind: Kind) -> u64 {
    xxh3_64_with_seed(name, kind as u64)
}
