//! Files with several names: each is read once, and its names share a link id.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use xxhash_rust::xxh3::xxh3_128;

use super::stages::HashedFile;
use crate::format::path::TreePath;
use crate::platform::{FileId, Stat};

/// A file whose other links lie outside the source is never forgotten, so past this many only big ones are kept.
const MAX_SMALL_FILES: usize = 50_000;
const BIG_FILE: u64 = 1 << 20;

/// What reading a file gave. The thread that holds the lock reads it, and any other waits for that.
pub(super) type SharedRead = Arc<Mutex<Option<HashedFile>>>;

#[derive(Default)]
pub(super) struct LinkedReads(Mutex<ByFile<SharedRead>>);

impl LinkedReads {
    /// `None` for a file that has no other name.
    pub(super) fn of(&self, stat: &Stat) -> Option<SharedRead> {
        if stat.links < 2 {
            return None;
        }
        let mut reads = self.0.lock();
        let is_too_many = reads.0.len() >= MAX_SMALL_FILES && !reads.0.contains_key(&stat.id());
        if is_too_many && stat.size < BIG_FILE {
            return None;
        }
        Some(reads.visit(stat, SharedRead::default))
    }
}

#[derive(Default)]
pub(super) struct LinkIds(ByFile<u128>);

impl LinkIds {
    /// The id comes from the first link's path, so that it is the same from run to run.
    pub(super) fn of(&mut self, path: &TreePath, stat: &Stat) -> Option<u128> {
        if stat.links < 2 {
            return None;
        }
        Some(self.0.visit(stat, || xxh3_128(path)))
    }
}

/// A value for each file, kept until all its links have been visited.
#[derive(Default)]
struct ByFile<T>(HashMap<FileId, Linked<T>>);

struct Linked<T> {
    value: T,
    unvisited_links: u64,
}

impl<T: Clone> ByFile<T> {
    /// The file's value, which `create` makes at its first link.
    fn visit(&mut self, stat: &Stat, create: impl FnOnce() -> T) -> T {
        let mut linked = match self.0.remove(&stat.id()) {
            Some(linked) => linked,
            None => Linked { value: create(), unvisited_links: stat.links },
        };
        let value = linked.value.clone();
        linked.unvisited_links -= 1;
        if linked.unvisited_links > 0 {
            self.0.insert(stat.id(), linked);
        }
        value
    }
}
