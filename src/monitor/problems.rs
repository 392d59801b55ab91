//! What went wrong with single files or blobs, while the work went on.

use serde::{Deserialize, Serialize};

const MAX_LISTED: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    /// Something was left out or left as it was.
    Incomplete,
    /// Something is damaged or could not be done.
    Failure,
}

/// Something that went wrong with one file or blob, while the rest of the work went on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Problem {
    pub severity: Severity,
    pub path: String,
    pub message: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Problems {
    pub(crate) count: u64,
    pub(crate) worst: Option<Severity>,
    /// The first thousand. The observer hears of every one.
    pub(crate) listed: Vec<Problem>,
}

impl Problems {
    pub(super) fn record(&mut self, problem: Problem) {
        self.count += 1;
        self.worst = self.worst.max(Some(problem.severity));
        if self.listed.len() < MAX_LISTED {
            self.listed.push(problem);
        }
    }
}
