//! The wording of a restore's report.

use super::{LATER, Text, count_lines, tense};
use crate::cli::wording::{counted, local_time, size};
use crate::steps::restore::Report;

impl Text for Report {
    fn text(&self) -> String {
        if self.pending_metadata > 0 {
            return pending_metadata(self);
        }
        let mut lines = vec![headline(self)];
        for sibling in &self.from_siblings {
            let files = counted(sibling.files.count, "file");
            lines.push(format!("took {files}, {}, from the sibling {}", size(sibling.files.bytes), sibling.repository));
        }
        let counts = [
            ("restored", self.special_files, "symlink or special file", ""),
            (tense(self.dry_run, "skipped", "would skip"), self.identical, "identical file", ""),
            (tense(self.dry_run, "left", "would leave"), self.kept, "path", " as found"),
            (tense(self.dry_run, "left out", "would leave out"), self.left_out, "path", ""),
            ("the snapshot is incomplete at", self.marked.len() as u64, "path", ""),
            ("could not restore", self.failed, "path", ""),
            ("wrote", self.pointers_written, "pointer", ""),
            ("asked for the rehydration of", self.requested_chunks, "chunk", ""),
            ("deleted", self.deleted_copies, "rehydrated chunk", ""),
        ];
        lines.extend(count_lines(&counts));
        if !self.keeps_modes {
            lines.push("the target's file system keeps no modes or owners, so those are as it is mounted".into());
        }
        if let Some(until) = self.held_until {
            lines.push(format!("remove-local leaves these files alone until {}", local_time(until)));
        }
        if self.pending_chunks > 0 {
            let files = counted(self.pending.count, "file");
            let bytes = size(self.pending.bytes);
            let chunks = counted(self.pending_chunks, "chunk");
            lines.push(format!("pending: {files}, {bytes}, in {chunks} being rehydrated; {LATER}"));
        }
        lines.join("\n")
    }
}

fn headline(report: &Report) -> String {
    let restored = tense(report.dry_run, "restored", "would restore");
    let files = if report.dry_run { report.planned } else { report.restored };
    format!("{restored} {}, {}, from snapshot {}", counted(files.count, "file"), size(files.bytes), report.snapshot)
}

fn pending_metadata(report: &Report) -> String {
    let blobs = counted(report.pending_metadata, "blob");
    if report.dry_run {
        format!("nothing more can be planned until {blobs} are rehydrated")
    } else {
        format!("nothing can be restored until {blobs} are rehydrated; {LATER}")
    }
}
