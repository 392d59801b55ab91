//! The wording of an archive step's report.

use super::{Text, tense};
use crate::cli::wording::{counted, size};
use crate::source::verdict::Verdict;
use crate::steps::archive::Report;

impl Text for Report {
    fn text(&self) -> String {
        let mut lines = vec![headline(self)];
        if self.new_files > 0 {
            lines.push(stored(self));
        }
        lines.extend(fast_hash_verdicts(self));
        if self.pointers_written > 0 {
            let wrote = tense(self.dry_run, "wrote", "would write");
            lines.push(format!("{wrote} {}", counted(self.pointers_written, "pointer")));
        }
        if self.removed.count > 0 {
            let removed = tense(self.dry_run, "removed", "would remove");
            let files = counted(self.removed.count, "file");
            lines.push(format!("{removed} {files}, freeing {}", size(self.removed.bytes)));
        }
        for (reason, kept) in &self.kept {
            let files = counted(kept.count, "file");
            lines.push(format!("kept {files}, {}: {}", size(kept.bytes), reason.describe()));
        }
        if let Some(cost) = self.cost
            && (self.dry_run || self.new_files > 0)
        {
            let caveat = if self.dry_run { ", before compression" } else { "" };
            let upload = cost.currency.format(cost.upload);
            let monthly = cost.currency.format(cost.added_monthly);
            lines.push(format!("estimated cost{caveat}: {upload} to upload, {monthly} more a month"));
        }
        lines.join("\n")
    }
}

fn headline(report: &Report) -> String {
    let mut line = match &report.snapshot {
        Some(name) => format!("snapshot {name}"),
        None if report.changed => "would make a snapshot".to_owned(),
        None => "no change".to_owned(),
    };
    if !report.complete {
        line += " (incomplete)";
    }
    line += &format!(": {}, {}", counted(report.files, "file"), size(report.bytes));
    let others =
        [(report.symlinks, "symlink"), (report.special_files, "special file"), (report.pointer_only, "lone pointer")];
    for (count, noun) in others {
        if count > 0 {
            line += &format!(", {}", counted(count, noun));
        }
    }
    if report.carried_over > 0 {
        line += &format!(", {} carried over", counted(report.carried_over, "file"));
    }
    if report.unsteady > 0 {
        line += &format!(", {} stored as read", counted(report.unsteady, "changing file"));
    }
    line
}

fn stored(report: &Report) -> String {
    let files = counted(report.new_files, "new file");
    let bytes = size(report.new_bytes);
    let chunks = counted(report.chunks, "chunk");
    if report.dry_run {
        format!("would store {files}, {bytes}, in {chunks}")
    } else {
        format!("stored {files}, {bytes}, in {chunks} of {} in all", size(report.stored_bytes))
    }
}

/// Says why files were hashed or not. With `fast-hash` off there is nothing to explain.
fn fast_hash_verdicts(report: &Report) -> Option<String> {
    let off: &str = Verdict::FastHashOff.into();
    if report.verdicts.keys().all(|verdict| *verdict == off) {
        return None;
    }
    let mut reasons = Vec::new();
    for (verdict, count) in &report.verdicts {
        reasons.push(format!("{} {count}", verdict.replace('_', " ")));
    }
    Some(format!("reused {}, hashed {} ({})", report.reused, report.hashed, reasons.join(", ")))
}
