//! What an archive step did, or on a dry run would do.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;

use crate::cost::{UploadCost, Volume};
use crate::repository::{self, Settings, Uploaded};
use crate::source::removal::KeptBecause;
use crate::source::verdict::Verdict;

#[derive(Clone, Debug, Default, Serialize)]
pub struct Report {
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
    /// The distinct contents that the repository lacked.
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
    pub kept: BTreeMap<&'static str, Volume>,
    /// When some of those can be removed.
    pub next_removal: Option<Duration>,
    pub cost: Option<UploadCost>,
    #[serde(skip)]
    pub(super) blocks: u64,
    #[serde(skip)]
    pub(super) small_writes: u64,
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
        self.kept.entry(reason.into()).or_default().add(size);
    }

    pub(super) fn come_back_in(&mut self, wait: Duration) {
        self.next_removal = Some(self.next_removal.map_or(wait, |earlier| earlier.min(wait)));
    }

    pub(super) fn count_uploads(&mut self, uploaded: Uploaded, trees: u64, settings: Settings) {
        Volume { count: self.new_files, bytes: self.new_bytes } = uploaded.contents;
        Volume { count: self.chunks, bytes: self.stored_bytes } = uploaded.chunks;
        let tars = uploaded.chunks.count.saturating_sub(uploaded.contents.count - uploaded.members);
        let shards = uploaded.contents.count.min(if self.files > 256 * 1024 { 4096 } else { 256 });
        let thin = if settings.thin_chunks { uploaded.members } else { 0 };
        (self.blocks, self.small_writes) = (uploaded.blocks, trees + tars + shards + thin + u64::from(self.changed));
    }

    pub(super) fn estimate_cost(&mut self, options: &repository::Options) {
        let chunks = Volume { count: self.chunks, bytes: self.stored_bytes };
        self.cost =
            options.prices.as_ref().map(|prices| prices.upload(options.tier, chunks, self.blocks, self.small_writes));
    }
}
