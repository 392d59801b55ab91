//! The wording of a cleanup's report.

use super::{Text, counted_with_size, tense};
use crate::cli::wording::{counted, size};
use crate::steps::cleanup::Report;

impl Text for Report {
    fn text(&self) -> String {
        let mut lines = Vec::new();
        for decision in &self.snapshots {
            let verdict = if decision.keep { "keep  " } else { "expire" };
            let reasons = decision.reasons_text();
            lines.push(format!("{verdict} {} {}: {reasons}", decision.job, decision.snapshot));
        }
        if !self.trashed.is_empty() {
            let moved = tense(self.dry_run, "moved", "would move");
            lines.push(format!("{moved} {} to the trash", counted(self.trashed.len() as u64, "snapshot")));
        }
        let deleted = tense(self.dry_run, "deleted", "would delete");
        if !self.purged.is_empty() {
            lines.push(format!("{deleted} {} for good", counted(self.purged.len() as u64, "snapshot")));
        }
        let deletions = [
            (self.chunks, "chunk"),
            (self.trees, "filetree"),
            (self.segments, "attribute segment"),
            (self.debris, "leftover blob"),
            (self.rehydrated_copies, "rehydrated chunk"),
        ];
        for (volume, noun) in deletions {
            if volume.count > 0 {
                lines.push(format!("{deleted} {}", counted_with_size(volume, noun)));
            }
        }
        if self.repacked.count > 0 {
            let repacked = tense(self.dry_run, "repacked", "would repack");
            lines.push(format!("{repacked} {}", counted(self.repacked.count, "mostly unused tar")));
        }
        if self.unfinished_uploads > 0 {
            let aborted = tense(self.dry_run, "aborted", "would abort");
            lines.push(format!("{aborted} {}", counted(self.unfinished_uploads, "unfinished upload")));
        }
        let held_back =
            [(self.held_by_minimum_stay, "their tier's minimum stay"), (self.held_by_trash_for, "trash-for")];
        for (volume, reason) in held_back {
            if volume.count > 0 {
                lines.push(format!("held back by {reason}: {}", counted_with_size(volume, "unused chunk")));
            }
        }
        if self.shared {
            lines.push("the repository is shared with Arius, so its chunks, filetrees and snapshots all stay".into());
        }
        let freed = tense(self.dry_run, "freed", "would free");
        lines.push(format!("{freed} {}", size(self.freed_bytes)));
        lines.join("\n")
    }
}
