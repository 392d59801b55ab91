//! What `repair --drop-lost` leaves in the repository for the next archive, on any host.

use std::collections::HashSet;

use anyhow::Result;
use bytes::Bytes;
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};

use super::{Repository, survive};
use crate::format::{ChunkHash, ContentHash, Malformed, layout};
use crate::store::{Condition, WriteOptions};

/// A job's list of losses names at most this many files.
pub const MOST_LOSSES: usize = 100_000;
const LOSSES_LIMIT: u64 = 64 << 20;

/// The blobs that are known to be damaged. Each stays in place, for what can still be got out of it, until a good
/// one replaces it or nothing needs it.
pub struct Tombstones(RwLock<HashSet<String>>);

impl Tombstones {
    pub fn load(repository: &Repository) -> Result<Self> {
        let names =
            repository.store.list(layout::DAMAGED).map(|blob| Ok(blob?.name[layout::DAMAGED.len()..].to_owned()));
        Ok(Self(RwLock::new(names.collect::<Result<_>>()?)))
    }

    pub fn has(&self, blob: &str) -> bool {
        self.0.read().contains(blob)
    }

    pub fn has_chunk(&self, chunk: ChunkHash) -> bool {
        let names = self.0.read();
        !names.is_empty() && names.contains(&layout::chunk(chunk))
    }

    pub fn names(&self) -> Vec<String> {
        self.0.read().iter().cloned().collect()
    }

    pub fn add(&self, repository: &Repository, blob: &str) -> Result<()> {
        let options = WriteOptions { condition: Condition::Always, ..WriteOptions::default() };
        repository.store.put(&format!("{}{blob}", layout::DAMAGED), Bytes::new(), &options)?;
        self.0.write().insert(blob.to_owned());
        Ok(())
    }

    /// Call once the blob has been replaced or deleted, durably.
    pub fn clear(&self, repository: &Repository, blob: &str) -> Result<()> {
        if self.has(blob) {
            repository.delete_all([format!("{}{blob}", layout::DAMAGED)])?;
            self.0.write().remove(blob);
        }
        Ok(())
    }
}

/// A file, folder or stretch of attributes that some snapshots cannot restore.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Loss {
    /// Escaped for display.
    pub path: String,
    pub missing: Missing,
    /// The first few of the snapshots that need it.
    pub snapshots: Vec<String>,
    pub snapshot_count: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Missing {
    Content(ContentHash),
    /// A filetree or an attribute segment.
    Blob(String),
}

impl Loss {
    pub fn affected_snapshots(&self) -> String {
        let more = self.snapshot_count - (self.snapshots.len() as u64).min(self.snapshot_count);
        let plural = if self.snapshot_count == 1 { "" } else { "s" };
        let rest = if more == 0 { String::new() } else { format!(" and {more} more") };
        format!("snapshot{plural} {}{rest}", self.snapshots.join(", "))
    }
}

impl Repository {
    fn losses_name(&self, job: &str) -> String {
        format!("{}{}", layout::LOST, self.hasher().hash::<ContentHash>(format!("job {job}").as_bytes()))
    }

    pub fn write_losses(&self, job: &str, losses: &[Loss]) -> Result<()> {
        let options = self.write_options(Condition::Always);
        self.write_blob(&self.losses_name(job), serde_json::to_vec(losses)?, &options).map(drop)
    }

    /// A list that cannot be read is an empty one: `check` can always tell what is lost.
    pub fn read_losses(&self, job: &str) -> Result<Option<Vec<Loss>>> {
        let parse = |text: Vec<u8>| serde_json::from_slice(&text).map_err(Malformed::new);
        Ok(match survive(self.read_blob(&self.losses_name(job), LOSSES_LIMIT, parse))? {
            Ok((losses, _)) => Some(losses),
            Err(damage) => damage.cause.map(|_| Vec::new()),
        })
    }

    pub fn delete_losses(&self, job: &str) -> Result<()> {
        self.delete_all([self.losses_name(job)])
    }
}
