//! What a check found.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::cost::Volume;
use crate::format::{ContentHash, layout};
use crate::repository::Damaged;
use crate::repository::damage::Loss;
use crate::steps::counted;

pub const FILES_LISTED: usize = 1000;
const THIN_CHUNKS_NAMED: u64 = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(into = "String")]
pub enum Mend {
    Repair,
    DropLost,
    /// For filetrees and attributes, which only a source that is still the same can give back.
    DropLostOrForget,
    /// For content that the index lacks: its chunk may or may not be there.
    RepairOrDropLost,
}

impl From<Mend> for String {
    fn from(mend: Mend) -> Self {
        Self::from(match mend {
            Mend::Repair => "`arius-run repair`",
            Mend::DropLost => "`arius-run repair --drop-lost`, then archive again",
            Mend::DropLostOrForget => {
                "`arius-run repair --drop-lost`, then archive again, and `arius-run forget` the snapshots that still lack it"
            }
            Mend::RepairOrDropLost => {
                "`arius-run repair`; if that finds nothing, archive again, and `arius-run forget` the snapshots that still lack a file"
            }
        })
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub blob: String,
    pub problem: String,
    pub mend: Mend,
    /// The first thousand of the paths that cannot be restored, each with its snapshots.
    pub affected: Vec<Loss>,
    pub affected_count: u64,
}

impl Finding {
    pub fn summary(&self) -> String {
        let first = self.affected.first().map(|loss| match self.affected_count - 1 {
            0 => format!("; it affects {} in {}", loss.path, loss.affected_snapshots()),
            more => format!(
                "; it affects {} in {}, and {}",
                loss.path,
                loss.affected_snapshots(),
                counted(more, "other path")
            ),
        });
        format!("{}{}; mend with {}", self.problem, first.unwrap_or_default(), String::from(self.mend))
    }
}

/// One finding for each blob.
#[derive(Default)]
pub struct Findings {
    by_blob: BTreeMap<String, Finding>,
    missing_thin: u64,
}

impl Findings {
    fn entry(&mut self, blob: &str, problem: String, mend: Mend) -> &mut Finding {
        let finding = || Finding { blob: blob.to_owned(), problem, mend, affected: Vec::new(), affected_count: 0 };
        self.by_blob.entry(blob.to_owned()).or_insert_with(finding)
    }

    pub fn add(&mut self, damage: Damaged, mend: Mend) {
        self.entry(&damage.blob, damage.what(), mend);
    }

    pub fn add_all(&mut self, damage: impl IntoIterator<Item = Damaged>, mend: Mend) {
        damage.into_iter().for_each(|damage| self.add(damage, mend));
    }

    pub fn add_missing_thin(&mut self, content: ContentHash) {
        self.missing_thin += 1;
        if self.missing_thin <= THIN_CHUNKS_NAMED {
            self.entry(&layout::chunk(content.own_chunk()), "is missing (a thin chunk)".into(), Mend::Repair);
        } else {
            let problem = format!("lacks {} in all", counted(self.missing_thin, "thin chunk"));
            self.entry(layout::CHUNKS, String::new(), Mend::Repair).problem = problem;
        }
    }

    /// A blob with no finding of its own is a shard that lacks the entry.
    pub fn attach(&mut self, blob: &str, loss: Loss) {
        let finding =
            self.entry(blob, "is missing, or lacks content that a snapshot needs".into(), Mend::RepairOrDropLost);
        finding.affected_count += 1;
        finding.affected.extend((finding.affected.len() < FILES_LISTED).then_some(loss));
    }

    pub fn remove(&mut self, blob: &str) {
        self.by_blob.remove(blob);
    }

    pub fn is_empty(&self) -> bool {
        self.by_blob.is_empty()
    }

    pub fn into_vec(self) -> Vec<Finding> {
        self.by_blob.into_values().collect()
    }
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Report {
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
}
