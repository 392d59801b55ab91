//! The wording of a check's report.

use super::{Text, counted_with_size};
use crate::cli::wording::counted;
use crate::steps::check::{FILES_LISTED, Finding, Report};

const FILES_SHOWN: usize = 20;

impl Text for Report {
    fn text(&self) -> String {
        let snapshots = counted(self.snapshots, "snapshot");
        let trees = counted(self.trees, "filetree");
        let contents = counted(self.contents.count, "distinct file");
        let chunks = counted_with_size(self.chunks, "chunk");
        let mut lines = vec![format!("checked {snapshots}, {trees}, {contents} and {chunks}")];
        if let Some(read) = self.read {
            let mut line = format!("read and hashed {}", counted_with_size(read, "chunk"));
            if self.archived.count > 0 {
                line += &format!("; archived and so unread: {}", counted_with_size(self.archived, "chunk"));
            }
            lines.push(line);
        }
        lines.extend(self.open_to_deletion.iter().map(|cause| format!("open to deletion by a stolen key: {cause}")));
        lines.extend(self.findings.iter().map(Finding::text));
        if self.findings.is_empty() {
            lines.push("no damage found".to_owned());
        } else {
            lines.push(counted(self.findings.len() as u64, "finding"));
        }
        lines.join("\n")
    }
}

impl Text for Finding {
    fn text(&self) -> String {
        let mut lines = vec![format!("{} {}", self.blob, self.problem)];
        for loss in self.affected.iter().take(FILES_SHOWN) {
            lines.push(format!("  affects {} in {}", loss.path, loss.affected_snapshots()));
        }
        let more = self.affected_count.saturating_sub(FILES_SHOWN as u64);
        if more > 0 {
            lines.push(format!("  and {}; --json lists up to {FILES_LISTED}", counted(more, "more path")));
        }
        lines.push(format!("  mend with {}", String::from(self.mend)));
        lines.join("\n")
    }
}
