//! The wording of reports: what a person reads where `--json` is not given. Each command has a file.

mod archive;
mod check;
mod cleanup;
mod copy;
mod entries;
mod forget;
mod quote;
mod repair;
mod restore;
mod run;
mod snapshots;
mod stats;
mod upgrade;

pub(super) use run::progress_amounts;

use super::wording::{counted, size};
use crate::cost::Volume;

/// What to do about a rehydration that is still pending.
const LATER: &str = "run the same command again later, or add --wait";

/// A result that can be put into words.
pub(super) trait Text {
    /// One or more lines, with no newline after the last.
    fn text(&self) -> String;
}

/// Picks the verb for what was done, or for what a dry run would do.
fn tense(dry_run: bool, done: &'static str, planned: &'static str) -> &'static str {
    if dry_run { planned } else { done }
}

/// A line for each count that is not zero. A row holds the words before, the count, its noun and the words after.
fn count_lines(rows: &[(&str, u64, &str, &str)]) -> Vec<String> {
    let mut lines = Vec::new();
    for &(before, count, noun, after) in rows {
        if count > 0 {
            lines.push(format!("{before} {}{after}", counted(count, noun)));
        }
    }
    lines
}

/// A count with its size, such as "3 chunks (1.5 MiB)".
fn counted_with_size(volume: Volume, noun: &str) -> String {
    format!("{} ({})", counted(volume.count, noun), size(volume.bytes))
}
