//! Collects the findings of one pass, one for each blob.

use std::collections::BTreeMap;

use super::report::{FILES_LISTED, Finding, Remedy};
use crate::format::ContentHash;
use crate::repository::trees::losses::Loss;
use crate::repository::{BlobId, Damage};
use crate::steps::counted;

/// Missing thin chunks beyond this many share one finding.
const THIN_CHUNKS_NAMED: u64 = 100;

/// The first problem that is found with a blob is the one that is reported.
#[derive(Default)]
pub(super) struct Findings {
    /// By the blob's name.
    by_name: BTreeMap<String, Finding>,
    missing_thin_chunks: u64,
}

impl Findings {
    pub(super) fn add(&mut self, damage: &Damage, remedy: Remedy) {
        self.get_or_insert(damage.blob().clone(), &damage.problem(), remedy);
    }

    pub(super) fn add_all<'a>(&mut self, all_damage: impl IntoIterator<Item = &'a Damage>, remedy: Remedy) {
        for damage in all_damage {
            self.add(damage, remedy);
        }
    }

    pub(super) fn add_missing_thin_chunk(&mut self, content: ContentHash) {
        self.missing_thin_chunks += 1;
        if self.missing_thin_chunks <= THIN_CHUNKS_NAMED {
            self.get_or_insert(BlobId::Chunk(content.own_chunk()), "is missing (a thin chunk)", Remedy::Repair);
        } else {
            let problem = format!("lacks {} in all", counted(self.missing_thin_chunks, "thin chunk"));
            self.get_or_insert(BlobId::all_chunks(), "", Remedy::Repair).problem = problem;
        }
    }

    /// Adds a path to a blob's finding. A blob that has no finding yet is a shard that lacks the path's entry.
    pub(super) fn attach(&mut self, blob: BlobId, loss: Loss) {
        let problem = "is missing, or lacks content that a snapshot needs";
        let finding = self.get_or_insert(blob, problem, Remedy::RepairOrDropLost);
        finding.affected_count += 1;
        if finding.affected.len() < FILES_LISTED {
            finding.affected.push(loss);
        }
    }

    pub(super) fn remove(&mut self, blob: &BlobId) {
        self.by_name.remove(&blob.to_string());
    }

    pub(super) fn is_empty(&self) -> bool {
        self.by_name.is_empty()
    }

    pub(super) fn into_vec(self) -> Vec<Finding> {
        self.by_name.into_values().collect()
    }

    fn get_or_insert(&mut self, blob: BlobId, problem: &str, remedy: Remedy) -> &mut Finding {
        self.by_name.entry(blob.to_string()).or_insert_with(|| Finding {
            blob,
            problem: problem.to_owned(),
            mend: remedy,
            affected: Vec::new(),
            affected_count: 0,
        })
    }
}
