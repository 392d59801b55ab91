//! What an archive step did, or on a dry run would do.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;

use crate::cost::{UploadCost, Volume};
use crate::repository::Reader;
use crate::repository::chunks::{ChunkWriter, Uploaded};
use crate::source::removal::KeptBecause;
use crate::source::verdict::Verdict;

#[derive(Clone, Debug, Default, Serialize)]
pub(crate) struct Report {
    pub dry_run: bool,
    pub repository_id: String,
    pub created_repository: bool,
    /// `None` if nothing changed, and on a dry run.
    pub snapshot: Option<String>,
    /// The snapshot that holds the source as it was scanned, be it new or not.
    #[serde(skip)]
    pub held_by: Option<String>,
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
    /// The repository was created in this run, with the key of a sibling.
    pub took_key_of_sibling: bool,
    /// Its key is not that of the repository that was archived to first, so the two cannot heal each other.
    pub has_other_key: bool,
    /// The sibling whose snapshot this one is a copy of. Nothing was then read from the source for it.
    pub copied_from: Option<String>,
    /// The contents that it had lost, or that only pointers name, and that came from a sibling.
    pub from_siblings: Volume,
    /// Only the report of the first of several repositories has this.
    pub files_short_of_copies: Option<u64>,
}

impl Report {
    /// For a sibling that has a copy of the snapshot that `original` is about. `new` is its name, if it lacked it.
    pub(super) fn of_copy(original: &Self, new: Option<String>, from: &str) -> Self {
        Self {
            changed: new.is_some(),
            snapshot: new,
            held_by: original.held_by.clone(),
            complete: original.complete,
            files: original.files,
            bytes: original.bytes,
            folders: original.folders,
            symlinks: original.symlinks,
            special_files: original.special_files,
            pointer_only: original.pointer_only,
            split_files: original.split_files,
            copied_from: Some(from.to_owned()),
            ..Self::default()
        }
    }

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

    /// `trees` counts the filetrees and attribute segments that were stored. Call this once `changed` is known.
    pub(super) fn count_uploads(&mut self, chunks: &ChunkWriter, trees: u64) {
        let reader = &chunks.writer;
        let uploaded = chunks.uploaded();
        self.new_files = uploaded.contents.count - uploaded.pieces;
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
