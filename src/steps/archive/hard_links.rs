//! Files with several names: each is read once, and its names share a link id.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use xxhash_rust::xxh3::xxh3_128;

use crate::format::attributes::Record;
use crate::platform::Stat;
use crate::source::hash_cache::Row;

/// A file whose other links lie outside the source is never forgotten, so past this many only big ones are kept.
const MOST_SMALL_FILES: usize = 50_000;
const BIG_FILE: u64 = 1 << 20;

/// What reading a file gave. The thread that holds the lock reads it, and any other waits for that.
pub type SharedRead = Arc<Mutex<Option<(Row, Record)>>>;

#[derive(Default)]
pub struct LinkedReads(Mutex<ByInode<SharedRead>>);

impl LinkedReads {
    /// `None` for a file that has no other name.
    pub fn of(&self, stat: &Stat) -> Option<SharedRead> {
        if stat.links < 2 {
            return None;
        }
        let mut reads = self.0.lock();
        let is_too_many = reads.0.len() >= MOST_SMALL_FILES && !reads.0.contains_key(&stat.identity());
        if is_too_many && stat.size < BIG_FILE {
            return None;
        }
        Some(reads.visit(stat, SharedRead::default))
    }
}

#[derive(Default)]
pub struct LinkIds(ByInode<u128>);

impl LinkIds {
    /// The id comes from the first link's path, so that it is the same from run to run.
    pub fn of(&mut self, path: &[u8], stat: &Stat) -> Option<u128> {
        (stat.links > 1).then(|| self.0.visit(stat, || xxh3_128(path)))
    }
}

/// A value for each file, kept until all its links have been visited.
#[derive(Default)]
struct ByInode<T>(HashMap<(u64, u64), (T, u64)>);

impl<T: Clone> ByInode<T> {
    fn visit(&mut self, stat: &Stat, first: impl FnOnce() -> T) -> T {
        let (value, links_left) = self.0.remove(&stat.identity()).unwrap_or_else(|| (first(), stat.links));
        if links_left > 1 {
            self.0.insert(stat.identity(), (value.clone(), links_left - 1));
        }
        value
    }
}
