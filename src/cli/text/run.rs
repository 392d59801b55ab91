//! The wording of a job's steps and of their progress.

use super::Text;
use crate::cli::wording::size;
use crate::journal::{Progress, StepReport};

impl Text for StepReport {
    fn text(&self) -> String {
        match self {
            Self::Archive(report) => report.text(),
            Self::Cleanup(report) => report.text(),
            Self::Repair(report) => report.text(),
            Self::Check(report) => report.text(),
            Self::WouldRun => "would run".to_owned(),
        }
    }
}

impl Text for Progress {
    fn text(&self) -> String {
        let mut parts = vec![self.phase.clone()];
        parts.extend(progress_amounts(self));
        parts.join(", ")
    }
}

/// The counts that have begun to move, such as "12/80 files" and "1.2 MiB/8.0 MiB".
pub(crate) fn progress_amounts(progress: &Progress) -> Vec<String> {
    let mut amounts = Vec::new();
    if let Some(files) = fraction(progress.files_done, progress.files_total, |count| count.to_string()) {
        amounts.push(format!("{files} files"));
    }
    if let Some(bytes) = fraction(progress.bytes_done, progress.bytes_total, size) {
        amounts.push(bytes);
    }
    amounts
}

fn fraction(done: u64, total: u64, show: fn(u64) -> String) -> Option<String> {
    if done == 0 && total == 0 {
        None
    } else if total < done {
        Some(show(done))
    } else {
        Some(format!("{}/{}", show(done), show(total)))
    }
}
