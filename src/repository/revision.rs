//! Lets a reader, which takes no lock, tell damage from the work of a writer.

use anyhow::Result;
use xxhash_rust::xxh3::Xxh3;

use super::{Repository, is_fatal};
use crate::format::layout;

/// How often a reader starts again before it believes what it found.
pub const MOST_READINGS: usize = 5;

/// A digest of the snapshots and the index. A writer changes one of them before it deletes what they led to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Revision(u128);

impl Repository {
    pub fn revision(&self) -> Result<Revision> {
        let mut digest = Xxh3::new();
        for prefix in [layout::SNAPSHOTS, layout::TRASH, layout::SHARDS] {
            for blob in self.store.list(prefix) {
                let blob = blob?;
                digest.update(format!("{} {}\n", blob.name, blob.etag.0).as_bytes());
            }
        }
        Ok(Revision(digest.digest128()))
    }

    /// Runs `read` again if it fails while a writer changes the repository.
    pub fn read_despite_writers<T>(&self, mut read: impl FnMut(Revision) -> Result<T>) -> Result<T> {
        let mut revision = self.revision()?;
        for _ in 1..MOST_READINGS {
            let error = match read(revision) {
                Err(error) if !is_fatal(&error) => error,
                outcome => return outcome,
            };
            let current = self.revision()?;
            if current == revision {
                return Err(error);
            }
            revision = current;
        }
        read(revision)
    }
}
