//! The wording of an archive step's report.

use super::{Text, tense};
use crate::cli::wording::{counted, size};
use crate::source::verdict::Verdict;
use crate::steps::archive::Report;

impl Text for Report {
    fn text(&self) -> String {
        let mut lines = vec![headline(self)];
        if self.took_key_of_sibling {
            let created = tense(self.dry_run, "created", "would create");
            lines.push(format!("{created} the repository, with the recovery key of its sibling"));
        }
        if self.has_other_key {
            lines.push("it has another key than the job's first repository, so the two cannot heal each other".into());
        }
        if let Some(sibling) = &self.copied_from
            && self.chunks > 0
        {
            let chunks = counted(self.chunks, "chunk");
            lines.push(format!(
                "copied {} from {sibling}, in {chunks} of {} in all",
                size(self.new_bytes),
                size(self.stored_bytes)
            ));
        } else if self.new_files > 0 {
            lines.push(stored(self));
        }
        if self.from_siblings.count > 0 {
            let took = tense(self.dry_run, "took", "would take");
            lines.push(format!(
                "{took} {} from a sibling, which it had lost or never had",
                size(self.from_siblings.bytes)
            ));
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
        if let Some(short @ 1..) = self.files_short_of_copies {
            lines.push(format!("{} with fewer copies than `min-copies`", counted(short, "file")));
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
