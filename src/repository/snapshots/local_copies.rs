//! This machine's copies of the snapshots that it has seen, from which a repair can rewrite a lost one.

use std::collections::BTreeMap;

use super::cache_key;
use crate::format::layout;
use crate::format::snapshot::Snapshot;
use crate::repository::state::Cache;
use crate::repository::{Reader, Writer};

/// By name.
pub(crate) struct LocalCopies(BTreeMap<String, Snapshot>);

impl LocalCopies {
    /// Reads the cache's file, even for a reader that does not otherwise use it.
    pub(crate) fn load(reader: &Reader) -> Self {
        let cache = Cache::open_read_only(&reader.state.cache_file());
        let mut copies = BTreeMap::new();
        for key in cache.names(layout::SNAPSHOTS) {
            let name = &key[layout::SNAPSHOTS.len()..];
            if let Some(entry) = cache.get_any_version(&key)
                && let Ok(snapshot) = Snapshot::parse(name, &entry.value)
            {
                copies.insert(name.to_owned(), snapshot);
            }
        }
        Self(copies)
    }

    /// Puts the copies into a new cache. They get no ETag, so they serve repair alone and never a reader.
    pub(crate) fn save(&self, writer: &Writer) {
        let cache = Cache::open(&writer.state.cache_file());
        for (name, snapshot) in &self.0 {
            cache.put(&cache_key(name), "", &snapshot.to_json());
        }
    }

    pub(crate) fn get(&self, name: &str) -> Option<&Snapshot> {
        self.0.get(name)
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &String> {
        self.0.keys()
    }

    pub(super) fn snapshots(&self) -> impl Iterator<Item = &Snapshot> {
        self.0.values()
    }
}
