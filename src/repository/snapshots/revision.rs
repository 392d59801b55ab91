//! Lets a reader, which takes no lock, tell damage from the work of a writer.

use xxhash_rust::xxh3::Xxh3;

use crate::format::layout;
use crate::repository::{Reader, Result};

/// How often a reader reads before it believes what it found.
pub(crate) const MAX_READINGS: usize = 5;

/// A digest of the snapshots and the index. A writer changes one of them before it deletes what they led to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Revision(u128);

impl Revision {
    pub(crate) fn current(reader: &Reader) -> Result<Self> {
        let mut digest = Xxh3::new();
        for prefix in [layout::SNAPSHOTS, layout::TRASH, layout::SHARDS] {
            for blob in reader.store.list(prefix) {
                let blob = blob?;
                digest.update(format!("{} {}\n", blob.name, blob.etag.0).as_bytes());
            }
        }
        Ok(Self(digest.digest128()))
    }
}

/// Runs `read` again if it fails while a writer changes the repository.
pub(crate) fn read_despite_writers<T>(reader: &Reader, mut read: impl FnMut(Revision) -> Result<T>) -> Result<T> {
    let mut revision = Revision::current(reader)?;
    for _ in 1..MAX_READINGS {
        let error = match read(revision) {
            Err(error) if !error.is_fatal() => error,
            outcome => return outcome,
        };
        let current = Revision::current(reader)?;
        if current == revision {
            return Err(error);
        }
        revision = current;
    }
    read(revision)
}
