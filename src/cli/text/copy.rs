//! The wording of a copy's report.

use super::{LATER, Text, count_lines, counted_with_size, tense};
use crate::cli::wording::{counted, size};
use crate::steps::copy::Report;

const OTHER_KEY: &str = "\
The target has another key, so it is no sibling of the source, and the two cannot heal each other.
Pointer files that were written for the source mean nothing in the target. The files that they stand
for are in the copied snapshots: a restore from the target brings them back, with new pointers.";

impl Text for Report {
    fn text(&self) -> String {
        let mut lines = Vec::new();
        if self.created_repository {
            let key = if self.rekeyed { "" } else { ", with the key of the source" };
            lines.push(format!("{} the target{key}", tense(self.dry_run, "created", "would create")));
        }
        let copied = tense(self.dry_run, "copied", "would copy");
        lines.push(format!("{copied} {}", counted(self.copied.len() as u64, "snapshot")));
        if self.dry_run && self.needed_chunks.count > 0 {
            lines.push(format!("would read {}", counted_with_size(self.needed_chunks, "chunk")));
        }
        if self.contents.count > 0 {
            let chunks = counted_with_size(self.chunks, "chunk");
            lines.push(format!("stored {} of new content, in {chunks}", size(self.contents.bytes)));
        }
        let counts = [
            ("the target already had", self.already_there, "snapshot", ""),
            ("skipped", self.dropped_there, "snapshot", " that the target has expired or forgotten"),
            ("could not copy", self.failed, "snapshot", ""),
            ("asked for the rehydration of", self.requested_chunks, "chunk", ""),
            ("deleted", self.deleted_copies, "rehydrated chunk", ""),
        ];
        lines.extend(count_lines(&counts));
        if self.pending_chunks > 0 {
            let snapshots = counted(self.pending, "snapshot");
            let chunks = counted(self.pending_chunks, "chunk");
            lines.push(format!("pending: {snapshots}, with {chunks} being rehydrated; {LATER}"));
        }
        if self.rekeyed {
            lines.push(OTHER_KEY.to_owned());
        }
        lines.join("\n")
    }
}
