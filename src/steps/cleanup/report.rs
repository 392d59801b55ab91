//! What a cleanup deleted, or on a dry run would delete.

use serde::Serialize;

use super::retention::Decision;
use crate::cost::Volume;

#[derive(Clone, Debug, Default, Serialize)]
pub(crate) struct Report {
    pub dry_run: bool,
    /// The repository is shared with Arius, so only rehydrated copies are deleted.
    pub shared: bool,
    /// What `keep` says of each snapshot that it applies to.
    pub snapshots: Vec<Decision>,
    pub trashed: Vec<String>,
    /// Deleted for good.
    pub purged: Vec<String>,
    pub chunks: Volume,
    pub thin_chunks: u64,
    /// Mostly dead tars, and an estimate of the bytes that rewriting them frees.
    pub repacked: Volume,
    pub trees: Volume,
    pub segments: Volume,
    pub debris: Volume,
    pub rehydrated_copies: Volume,
    /// Aborted. Their bytes are not known, and are not among those freed.
    pub unfinished_uploads: u64,
    pub freed_bytes: u64,
    /// Chunks that nothing needs, and that the store would bill for all the same.
    pub held_by_minimum_stay: Volume,
    /// Chunks that nothing needs, and that are younger than `trash-for`.
    pub held_by_trash_for: Volume,
}

impl Report {
    pub(super) fn add_up_freed_bytes(&mut self) {
        let freed = [self.repacked, self.chunks, self.trees, self.segments, self.debris, self.rehydrated_copies];
        self.freed_bytes = freed.iter().map(|volume| volume.bytes).sum();
    }
}
