//! What an archive step did, or on a dry run would do.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;

use super::context::RunContext;
use crate::cost::{UploadCost, Volume};
use crate::repository::Reader;
use crate::repository::chunks::Uploaded;
use crate::source::removal::KeptBecause;
use crate::source::verdict::Verdict;

#[derive(Clone, Debug, Default, Serialize)]
pub(crate) struct Report {
    pub dry_run: bool,
    pub repository_id: String,
    pub created_repository: bool,
    /// `None` if nothing changed, and on a dry run.
    pub snapshot: Option<String>,
    pub changed: bool,
    pub complete: bool,
    pub files: u64,
    pub bytes: u64,
    pub folders: u64,
    pub symlinks: u64,
    pub special_files: u64,
    pub pointer_only: u64,
    /// Files that could not be read, and have their last version in the snapshot. They count among `files`.
    pub carried_over: u64,
    /// Files that changed while they were being read, and are stored as read. They count among `files`.
    pub unsteady: u64,
    /// Files that are stored in pieces. They count among `files`.
    pub split_files: u64,
    /// The distinct contents that the repository lacked, in whole or in part.
    pub new_files: u64,
    pub new_bytes: u64,
    /// On a dry run, the stored size is that before compression.
    pub chunks: u64,
    pub stored_bytes: u64,
    pub reused: u64,
    pub hashed: u64,
    pub verdicts: BTreeMap<&'static str, u64>,
    pub possibly_damaged: u64,
    /// Symlinks whose targets Arius had stored as files.
    pub followed_symlinks: Vec<String>,
    pub pointers_written: u64,
    pub removed: Volume,
    /// The files that `remove-local` left, by reason.
    pub kept: BTreeMap<KeptBecause, Volume>,
    /// When some of those can be removed.
    pub next_removal: Option<Duration>,
    pub cost: Option<UploadCost>,
}

impl Report {
    pub(super) fn count_verdict(&mut self, verdict: Verdict) {
        if verdict.reuses() {
            self.reused += 1;
        } else {
            self.hashed += 1;
        }
        *self.verdicts.entry(verdict.into()).or_default() += 1;
    }

    pub(super) fn count_kept(&mut self, reason: KeptBecause, size: u64) {
        self.kept.entry(reason).or_default().add(size);
    }

    pub(super) fn schedule_removal_in(&mut self, wait: Duration) {
        if self.next_removal.is_none_or(|planned| wait < planned) {
            self.next_removal = Some(wait);
        }
    }

    /// Call this once `changed` is known.
    pub(super) fn count_uploads(&mut self, context: &RunContext) {
        let reader = context.writer();
        let uploaded = context.chunks.uploaded();
        let trees = context.trees.blobs_stored();
        self.new_files = uploaded.contents.count - uploaded.pieces + context.splitter.new_contents();
        self.new_bytes = uploaded.contents.bytes;
        self.chunks = uploaded.chunks.count;
        self.stored_bytes = uploaded.chunks.bytes;
        if let Some(prices) = &reader.options.prices {
            let small_writes = trees + self.estimate_other_writes(reader, uploaded);
            self.cost = Some(prices.upload(reader.options.tier, uploaded.chunks, uploaded.blocks, small_writes));
        }
    }

    /// The bundle manifests, shards and thin chunks, and the snapshot.
    fn estimate_other_writes(&self, reader: &Reader, uploaded: Uploaded) -> u64 {
        let large_chunks = uploaded.contents.count - uploaded.members;
        let bundle_manifests = uploaded.chunks.count.saturating_sub(large_chunks);
        // The index starts as 256 shards, and each splits into 16 once it has about a thousand entries.
        let all_shards = if self.files > 256 * 1024 { 256 * 16 } else { 256 };
        let shards = uploaded.contents.count.min(all_shards);
        let thin_chunks = if reader.settings.thin_chunks { uploaded.members } else { 0 };
        let snapshots = if self.changed { 1 } else { 0 };
        bundle_manifests + shards + thin_chunks + snapshots
    }
}
