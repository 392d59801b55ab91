//! The wording of a repair's report.

use super::{Text, count_lines};
use crate::cli::wording::counted;
use crate::steps::repair::Report;

impl Text for Report {
    fn text(&self) -> String {
        let chunks = counted(self.listed_chunks, "chunk");
        let entries = counted(self.rebuilt_entries, "distinct file");
        let shards = counted(self.rebuilt_shards, "shard");
        let stale = counted(self.deleted_stale_shards, "stale shard");
        let mut lines = vec![format!("rebuilt the index from {chunks}: {entries} in {shards}; deleted {stale}")];
        let counts = [
            ("skipped", self.skipped_chunks, "unfinished or unknown chunk", ""),
            ("wrote", self.thin_chunks_written, "thin chunk", ""),
            ("salvaged", self.salvaged_files, "file", ""),
            ("forgot", self.dropped_entries, "lost file", ""),
        ];
        lines.extend(count_lines(&counts));
        for blob in &self.restored {
            lines.push(format!("restored {blob}"));
        }
        for name in &self.dropped_snapshots {
            lines.push(format!("gave up snapshot {name}"));
        }
        if let Some(name) = &self.snapshot {
            lines.push(format!("wrote snapshot {name}, so that Arius sees the new index"));
        }
        if self.lost_paths > 0 {
            let paths = counted(self.lost_paths, "path");
            lines.push(format!("{paths} cannot be restored for now; archive again to store what the source still has"));
        }
        lines.join("\n")
    }
}
