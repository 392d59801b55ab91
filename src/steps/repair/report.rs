//! What a repair did.

use serde::Serialize;

use crate::repository::BlobId;

#[derive(Clone, Debug, Default, Serialize)]
pub(crate) struct Report {
    pub listed_chunks: u64,
    /// Chunks with no metadata, no sidecar, no manifest and no index entry.
    pub skipped_chunks: u64,
    pub rebuilt_entries: u64,
    pub rebuilt_shards: u64,
    pub uploaded_shards: u64,
    pub deleted_stale_shards: u64,
    pub thin_chunks_written: u64,
    /// The other blobs that were lost or damaged and are whole again.
    pub restored: Vec<BlobId>,
    /// Good members of damaged tars that were copied into new ones.
    pub salvaged_files: u64,
    pub dropped_entries: u64,
    pub dropped_snapshots: Vec<String>,
    /// The paths that some snapshot cannot restore until an archive stores them again.
    pub lost_paths: u64,
    /// In a shared repository, the snapshot that tells Arius that the index has changed.
    pub snapshot: Option<String>,
}
