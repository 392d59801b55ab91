//! Looks up the contents that are shown, and names each damaged shard once.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;

use crate::format::ContentHash;
use crate::format::shard::IndexEntry;
use crate::monitor::{Monitor, Severity};
use crate::repository::{Index, Repository};

pub struct Homes {
    pub index: Index,
    monitor: Monitor,
    named: Mutex<HashSet<String>>,
}

impl Homes {
    pub fn open(repository: &Arc<Repository>) -> Result<Self> {
        Ok(Self { index: Index::open(repository)?, monitor: repository.monitor.clone(), named: Mutex::default() })
    }

    /// `None` where damage hides the answer.
    pub fn of(&self, content: ContentHash) -> Result<Option<IndexEntry>> {
        let damage = match self.index.home_of(content)? {
            Ok(home) => return Ok(Some(home)),
            Err(damage) => damage,
        };
        if self.named.lock().insert(damage.blob.clone()) {
            let message = format!("{}; `arius-run repair` rebuilds the index", damage.what());
            self.monitor.problem(Severity::Failure, &damage.blob, message);
        }
        Ok(None)
    }
}
