//! The wording of `forget`: what would be lost, and what was done.

use super::Text;
use crate::cli::wording::counted;
use crate::monitor::printable;
use crate::steps::cleanup::{FilesAtRisk, Forgotten, Undone};

const FILES_SHOWN: usize = 20;

impl Text for FilesAtRisk {
    fn text(&self) -> String {
        let name = &self.snapshot;
        let mut lines = Vec::new();
        if !self.paths.is_empty() {
            lines.push(format!("snapshot {name} has the only copy of {}:", counted(self.paths.len() as u64, "file")));
        }
        for path in self.paths.iter().take(FILES_SHOWN) {
            lines.push(format!("  {}", printable(path)));
        }
        let more = self.paths.len().saturating_sub(FILES_SHOWN);
        if more > 0 {
            lines.push(format!("  and {}", counted(more as u64, "other file")));
        }
        if self.is_partial {
            lines.push(format!("snapshot {name} cannot be read in full, and may have a file's only copy"));
        }
        if self.is_repairable {
            lines.push("`arius-run repair` restores it from a copy".to_owned());
        }
        if self.is_pinned {
            lines.push(format!("snapshot {name} has the last good bytes of a file that seemed damaged on disk"));
        }
        lines.join("\n")
    }
}

impl Text for Forgotten {
    fn text(&self) -> String {
        let name = &self.snapshot;
        if self.was_in_trash {
            return format!("snapshot {name} is in the trash already");
        }
        let mut text =
            format!("moved snapshot {name} to the trash, where it can be restored for {}", self.restorable_for);
        if self.held_only_copy {
            text += "\nthe files that only it has will then be lost; `arius-run forget --undo` takes it out again";
        }
        text
    }
}

impl Text for Undone {
    fn text(&self) -> String {
        if self.was_in_trash {
            format!("took snapshot {} out of the trash; `keep` applies to it again", self.snapshot)
        } else {
            format!("snapshot {} is not in the trash", self.snapshot)
        }
    }
}
