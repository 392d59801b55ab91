//! What an archive step did, or on a dry run would do.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use serde::Serialize;

use crate::cost::{UploadCost, Volume, euros};
use crate::repository::{self, Settings, Uploaded};
use crate::source::removal::KeptBecause;
use crate::source::verdict::Verdict;
use crate::steps::{counted, size};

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

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let incomplete = if self.complete { "" } else { " (incomplete)" };
        match &self.snapshot {
            Some(name) => write!(out, "snapshot {name}{incomplete}")?,
            None if self.changed => write!(out, "would make a snapshot{incomplete}")?,
            None => write!(out, "no change{incomplete}")?,
        }
        write!(out, ": {}, {}", counted(self.files, "file"), size(self.bytes))?;
        for (count, noun) in
            [(self.symlinks, "symlink"), (self.special_files, "special file"), (self.pointer_only, "lone pointer")]
        {
            if count > 0 {
                write!(out, ", {}", counted(count, noun))?;
            }
        }
        if self.carried_over > 0 {
            write!(out, ", {} carried over", counted(self.carried_over, "file"))?;
        }
        let tense = |done, planned| if self.dry_run { planned } else { done };
        if self.new_files > 0 {
            let (files, chunks) = (counted(self.new_files, "new file"), counted(self.chunks, "chunk"));
            write!(out, "\n{} {files}, {}, in {chunks}", tense("stored", "would store"), size(self.new_bytes))?;
            if !self.dry_run {
                write!(out, " of {} in all", size(self.stored_bytes))?;
            }
        }
        if self.verdicts.keys().any(|verdict| *verdict != <&str>::from(Verdict::FastHashOff)) {
            let reasons: Vec<_> =
                self.verdicts.iter().map(|(verdict, count)| format!("{} {count}", verdict.replace('_', " "))).collect();
            write!(out, "\nreused {}, hashed {} ({})", self.reused, self.hashed, reasons.join(", "))?;
        }
        if self.pointers_written > 0 {
            write!(out, "\n{} {}", tense("wrote", "would write"), counted(self.pointers_written, "pointer"))?;
        }
        if self.removed.count > 0 {
            let files = counted(self.removed.count, "file");
            write!(out, "\n{} {files}, freeing {}", tense("removed", "would remove"), size(self.removed.bytes))?;
        }
        for (reason, kept) in &self.kept {
            write!(out, "\nkept {}, {}: {}", counted(kept.count, "file"), size(kept.bytes), reason.replace('_', " "))?;
        }
        if let Some(cost) = self.cost.filter(|_| self.dry_run || self.new_files > 0) {
            let bound = tense("", ", before compression");
            write!(
                out,
                "\nestimated cost{bound}: {} to upload, {} more a month",
                euros(cost.upload),
                euros(cost.added_monthly)
            )?;
        }
        Ok(())
    }
}
