//! What a cleanup deleted, or on a dry run would delete.

use std::fmt;

use serde::Serialize;

use super::Decision;
use crate::cost::Volume;
use crate::steps::{counted, size};

#[derive(Clone, Debug, Default, Serialize)]
pub struct Report {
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
    pub freed_bytes: u64,
    /// Chunks that nothing needs, and that Azure would bill for all the same.
    pub held_by_minimum_stay: Volume,
    /// Chunks that nothing needs, and that are younger than `trash-for`.
    pub held_by_trash_for: Volume,
}

impl Report {
    fn deletions(&self) -> [(Volume, &'static str); 5] {
        [
            (self.chunks, "chunk"),
            (self.trees, "filetree"),
            (self.segments, "attribute segment"),
            (self.debris, "leftover blob"),
            (self.rehydrated_copies, "rehydrated chunk"),
        ]
    }

    pub(super) fn totalled(self) -> Self {
        Self {
            freed_bytes: self.repacked.bytes + self.deletions().iter().map(|(volume, _)| volume.bytes).sum::<u64>(),
            ..self
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let tense = |done, planned| if self.dry_run { planned } else { done };
        for decision in &self.snapshots {
            let verdict = if decision.keep { "keep  " } else { "expire" };
            writeln!(out, "{verdict} {} {}: {}", decision.job, decision.snapshot, decision.reasons.join(", "))?;
        }
        if !self.trashed.is_empty() {
            writeln!(
                out,
                "{} {} to the trash",
                tense("moved", "would move"),
                counted(self.trashed.len() as u64, "snapshot")
            )?;
        }
        let delete = tense("deleted", "would delete");
        if !self.purged.is_empty() {
            writeln!(out, "{delete} {} for good", counted(self.purged.len() as u64, "snapshot"))?;
        }
        for (volume, noun) in self.deletions().into_iter().filter(|(volume, _)| volume.count > 0) {
            writeln!(out, "{delete} {} ({})", counted(volume.count, noun), size(volume.bytes))?;
        }
        if self.repacked.count > 0 {
            writeln!(
                out,
                "{} {}",
                tense("repacked", "would repack"),
                counted(self.repacked.count, "mostly unused tar")
            )?;
        }
        for (held, by) in
            [(self.held_by_minimum_stay, "their tier's minimum stay"), (self.held_by_trash_for, "trash-for")]
        {
            if held.count > 0 {
                writeln!(out, "held back by {by}: {} ({})", counted(held.count, "unused chunk"), size(held.bytes))?;
            }
        }
        if self.shared {
            writeln!(out, "the repository is shared with Arius, so its chunks, filetrees and snapshots all stay")?;
        }
        write!(out, "{} {}", tense("freed", "would free"), size(self.freed_bytes))
    }
}
