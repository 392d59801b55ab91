//! Takes snapshots from another repository into a job's history here, each in its place among those that it has.
//!
//! A copy keeps its name, time and contents. Its sequence number and its link to the previous snapshot are this
//! repository's own, since the two histories need not be the same.

use std::collections::HashMap;

use super::publish::write;
use super::{History, StoredSnapshot, sequence};
use crate::format::snapshot::Snapshot;
use crate::repository::{BlobId, Result, Writer};
use crate::store::Condition;

/// One job's snapshots in the target, oldest first.
pub(crate) struct Lineage<'a> {
    writer: &'a Writer,
    links: Vec<Link>,
    /// The order of the job's snapshots in the source, by name.
    source_positions: HashMap<&'a str, usize>,
    highest_sequence: u64,
}

struct Link {
    name: String,
    sequence: u64,
    protects: Vec<String>,
}

impl<'a> Lineage<'a> {
    /// `history` is the target's, with its trash, and was read under the writer's lock.
    pub(crate) fn new(writer: &'a Writer, history: &History, source: &'a History, job: &str) -> Result<Self> {
        let mut links = Vec::new();
        for stored in history.of_job(job) {
            if let Some(origin) = stored.origin() {
                let protects = origin.protects.clone();
                links.push(Link { name: stored.name.clone(), sequence: origin.sequence, protects });
            }
        }
        let source_names = source.of_job(job).into_iter().map(|stored| stored.name.as_str());
        let source_positions = source_names.zip(0..).collect();
        let highest_sequence = sequence::highest_taken(writer, history, job)?;
        Ok(Self { writer, links, source_positions, highest_sequence })
    }

    /// The commit point of a copy. Everything that the snapshot names must be durable here.
    pub(crate) fn publish(&mut self, name: &str, mut snapshot: Snapshot, condition: Condition) -> Result<()> {
        if let Some(origin) = &mut snapshot.arius_run {
            let last_earlier = self.links.iter().rposition(|link| self.comes_before(&link.name, name));
            let position = last_earlier.map_or(0, |earlier| earlier + 1);
            let earlier = last_earlier.map(|earlier| &self.links[earlier]);
            let after = earlier.map_or(0, |link| link.sequence);

            origin.sequence = match self.links.get(position) {
                Some(later) => number_between(after, origin.sequence, later.sequence),
                None => origin.sequence.max(self.highest_sequence.saturating_add(1)),
            };
            origin.previous = earlier.map(|link| link.name.clone());
            origin.index_checksum = None;
            for protected in earlier.iter().flat_map(|link| &link.protects) {
                if !origin.protects.contains(protected) {
                    origin.protects.push(protected.clone());
                }
            }

            // The number is taken first. A crash in between only skips it.
            sequence::reserve(self.writer, origin)?;
            self.highest_sequence = self.highest_sequence.max(origin.sequence);
            let link = Link { name: name.to_owned(), sequence: origin.sequence, protects: origin.protects.clone() };
            self.links.insert(position, link);
        }
        write(self.writer, &BlobId::Snapshot(name.to_owned()), &snapshot, condition)?;
        tracing::info!(snapshot = name, "published a copied snapshot");
        Ok(())
    }

    /// The source's order holds whatever its clock did. Only names can place a snapshot that the source lacks.
    fn comes_before(&self, first: &str, second: &str) -> bool {
        match (self.source_positions.get(first), self.source_positions.get(second)) {
            (Some(first), Some(second)) => first < second,
            _ => first < second,
        }
    }
}

/// Where no number is free, an older snapshot ranks with the one before it, and their names order the two.
fn number_between(after: u64, own: u64, before: u64) -> u64 {
    if after < own && own < before {
        own
    } else if after.saturating_add(1) < before {
        after + 1
    } else {
        after
    }
}

impl StoredSnapshot {
    /// Whether the two restore the same files with the same attributes. Under two keys, that cannot be told.
    pub(crate) fn holds_same_as(&self, other: &Self) -> bool {
        let checksum = |stored: &Self| stored.origin().map(|origin| origin.attributes_checksum.clone());
        self.snapshot.root_hash == other.snapshot.root_hash && checksum(self) == checksum(other)
    }
}
