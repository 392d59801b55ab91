//! Looks up the contents that are shown, and reports each damaged shard once.

use std::collections::HashSet;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::format::ContentHash;
use crate::format::shard::IndexEntry;
use crate::monitor::{Monitor, Severity};
use crate::repository::{BlobId, Error, Index, Reader, Result};

pub(super) struct ContentLookup {
    pub index: Index,
    monitor: Monitor,
    reported_shards: Mutex<HashSet<BlobId>>,
}

impl ContentLookup {
    pub(crate) fn open(reader: &Arc<Reader>) -> Result<Self> {
        Ok(Self { index: Index::open(reader)?, monitor: reader.monitor.clone(), reported_shards: Mutex::default() })
    }

    /// `None` where damage hides the answer. That damage has then been reported.
    pub(crate) fn find(&self, content: ContentHash) -> Result<Option<IndexEntry>> {
        let damage = match self.index.require(content) {
            Ok(indexed) => return Ok(Some(indexed)),
            Err(Error::Damage(damage)) => damage,
            Err(error) => return Err(error),
        };
        let is_new = self.reported_shards.lock().insert(damage.blob().clone());
        if is_new {
            let message = format!("{}; `arius-run repair` rebuilds the index", damage.problem());
            self.monitor.problem(Severity::Failure, damage.blob().to_string(), message);
        }
        Ok(None)
    }
}
