//! Snapshots: listing, choosing, publishing and trashing them.

mod choose;
mod history;
mod lineage;
mod load;
mod local_copies;
mod order;
mod publish;
pub(crate) mod revision;
pub(crate) mod sequence;
pub(crate) mod trash;

use super::{BlobId, Reader};
use crate::format::ContentHash;

pub(crate) use choose::{SnapshotChoice, id_matches};
pub(crate) use history::{History, StoredSnapshot, UnreadableSnapshot};
pub(crate) use lineage::Lineage;
pub(crate) use load::read_from_store;
pub(crate) use local_copies::LocalCopies;
pub(crate) use publish::{publish, quarantine, rewrite};

/// The blob under `prefix` that belongs to one job. It is named by a keyed hash, which keeps the job's name private.
pub(super) fn job_blob(reader: &Reader, prefix: &str, job: &str) -> BlobId {
    let hash: ContentHash = reader.hasher().hash(format!("job {job}").as_bytes());
    BlobId::Other(format!("{prefix}{hash}"))
}

/// A snapshot is cached under one name, whether it is kept or in the trash.
fn cache_key(name: &str) -> String {
    BlobId::Snapshot(name.to_owned()).to_string()
}
