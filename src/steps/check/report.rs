//! What a check found.

use serde::Serialize;

use crate::cost::Volume;
use crate::repository::BlobId;
use crate::repository::trees::losses::Loss;
use crate::steps::counted;

/// A finding lists at most this many of the paths that it affects.
pub(crate) const FILES_LISTED: usize = 1000;

#[derive(Clone, Debug, Default, Serialize)]
pub(crate) struct Report {
    /// Those in the trash included.
    pub snapshots: u64,
    pub trees: u64,
    pub contents: Volume,
    pub chunks: Volume,
    /// `None` unless data was to be read.
    pub read: Option<Volume>,
    /// The chunks that cannot be read without paying for their rehydration.
    pub archived: Volume,
    pub findings: Vec<Finding>,
    /// The settings of the store that would let a stolen key destroy the repository. They are no damage.
    pub open_to_deletion: Vec<String>,
}

/// What is wrong with one blob, and what that costs.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Finding {
    pub blob: BlobId,
    pub problem: String,
    pub mend: Remedy,
    /// The first of the paths that cannot be restored, each with its snapshots.
    pub affected: Vec<Loss>,
    pub affected_count: u64,
}

impl Finding {
    /// The words that follow the blob's name on one line.
    pub(super) fn summary(&self) -> String {
        let mut summary = self.problem.clone();
        if let Some(first) = self.affected.first() {
            summary += &format!("; it affects {} in {}", first.path, first.affected_snapshots());
            if self.affected_count > 1 {
                summary += &format!(", and {}", counted(self.affected_count - 1, "other path"));
            }
        }
        format!("{summary}; mend with {}", String::from(self.mend))
    }
}

/// What the user should do about a finding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(into = "String")]
pub(crate) enum Remedy {
    Repair,
    DropLost,
    /// For filetrees and attributes, which only a source that is still the same can give back.
    DropLostOrForget,
    /// For content that the index lacks: its chunk may or may not be there.
    RepairOrDropLost,
}

impl From<Remedy> for String {
    fn from(remedy: Remedy) -> Self {
        let advice = match remedy {
            Remedy::Repair => "`arius-run repair`",
            Remedy::DropLost => "`arius-run repair --drop-lost`, then archive again",
            Remedy::DropLostOrForget => {
                "`arius-run repair --drop-lost`, then archive again, \
                 and `arius-run forget` the snapshots that still lack it"
            }
            Remedy::RepairOrDropLost => {
                "`arius-run repair`; if that finds nothing, archive again, \
                 and `arius-run forget` the snapshots that still lack a file"
            }
        };
        advice.to_owned()
    }
}
