//! What a scan changes in the hash cache, and when.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::context::RunContext;
use super::stages::StaleRows;
use crate::format::path::PathKey;
use crate::repository::Result;
use crate::source::hash_cache::CacheRow;
use crate::spool::Spool;

const ROWS_PER_WRITE: usize = 1024;
const KEY_BYTES_PER_WRITE: usize = 4 << 20;
const WRITE_INTERVAL: Duration = Duration::from_secs(10);

pub(super) struct CacheUpdates {
    context: Arc<RunContext>,
    rows: Vec<(PathKey, Option<CacheRow>)>,
    key_bytes: usize,
    written: Instant,
    silent_change_rows: Vec<(PathKey, Option<CacheRow>)>,
    stale_rows: Spool<StaleRows>,
    last_key: PathKey,
}

impl CacheUpdates {
    pub(super) fn new(context: &Arc<RunContext>) -> Self {
        Self {
            context: context.clone(),
            rows: Vec::new(),
            key_bytes: 0,
            written: Instant::now(),
            silent_change_rows: Vec::new(),
            stale_rows: Spool::new(context.writer().state.scratch()),
            last_key: PathKey::default(),
        }
    }

    pub(super) fn add(&mut self, key: &PathKey, row: CacheRow) {
        self.key_bytes += key.0.len();
        self.rows.push((key.clone(), Some(row)));
    }

    /// For a file that seems damaged. Written before the snapshot, its row would hide the damage from the next run.
    pub(super) fn add_silent_change(&mut self, key: &PathKey, row: CacheRow) {
        self.silent_change_rows.push((key.clone(), Some(row)));
    }

    pub(super) fn note_batch(&mut self, last_key: Option<&PathKey>, stale_rows: &[StaleRows]) -> Result<()> {
        if let Some(key) = last_key {
            self.last_key.clone_from(key);
        }
        for stale in stale_rows {
            self.stale_rows.push(stale)?;
        }
        let is_full = self.rows.len() >= ROWS_PER_WRITE || self.key_bytes >= KEY_BYTES_PER_WRITE;
        if is_full || self.written.elapsed() >= WRITE_INTERVAL {
            self.write();
        }
        Ok(())
    }

    pub(super) fn write(&mut self) {
        self.context.hash_cache.write(&self.rows);
        self.rows.clear();
        self.key_bytes = 0;
        self.written = Instant::now();
    }

    /// Call once the snapshot is committed. A source that was refused as unmounted keeps its rows.
    pub(super) fn finish(self) -> Result<()> {
        let cache = &self.context.hash_cache;
        for stale in self.stale_rows.into_items()? {
            let stale = stale?;
            cache.prune(&stale.after, Some(&stale.last), &stale.present);
        }
        cache.prune(&self.last_key, None, &[]);
        cache.write(&self.silent_change_rows);
        Ok(())
    }
}
