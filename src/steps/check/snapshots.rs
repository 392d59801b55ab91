//! Checks that no snapshot is lost, and that filetrees, attributes and the index agree.

use std::sync::Arc;

use super::chunks::ChunkCheck;
use super::findings::Findings;
use super::report::Remedy;
use crate::cost::Volume;
use crate::format::TreeHash;
use crate::format::path::TreePathBuf;
use crate::format::shard::IndexEntry;
use crate::platform::Kind;
use crate::repository::index::Lookup;
use crate::repository::snapshots::{History, LocalCopies, StoredSnapshot, trash};
use crate::repository::trees::{Entry, Pieces, Usage};
use crate::repository::{BlobId, Damage, Error, Index, Reader, Result};
use crate::steps::repair;

/// Finds the snapshots that cannot be read, and those that have vanished.
pub(super) fn check_history(reader: &Reader, history: &History, findings: &mut Findings) -> Result<()> {
    let local_copies = LocalCopies::load(reader);
    let remedy_for = |name: &str| {
        let has_copy = repair::copy_of_snapshot(history, &local_copies, name).is_some();
        if has_copy { Remedy::Repair } else { Remedy::DropLost }
    };
    for unreadable in &history.unreadable {
        findings.add(&unreadable.damage, remedy_for(&unreadable.name));
    }
    match trash::read_purged_list(reader) {
        Ok(purged) => {
            for name in history.vanished(&local_copies, &purged) {
                let remedy = remedy_for(&name);
                findings.add(&Damage::Missing(BlobId::Snapshot(name)), remedy);
            }
        }
        Err(Error::Damage(damage)) => findings.add(&damage, Remedy::DropLost),
        Err(error) => return Err(error),
    }
    Ok(())
}

pub(super) struct TreeCheck {
    /// What all the snapshots need.
    pub usage: Usage,
    pub inconsistent_snapshots: Vec<Damage>,
}

/// Reads every tree and segment, and compares each job's latest snapshot with its attributes and the index.
pub(super) fn check_trees(
    reader: &Arc<Reader>,
    index: &Index,
    history: &History,
    chunks: &ChunkCheck,
) -> Result<TreeCheck> {
    let mut usage = Usage::default();
    let mut inconsistent_snapshots = Vec::new();
    for job in history.jobs() {
        let Some(latest) = history.latest(job) else { continue };
        // A snapshot of Arius has no attributes to compare with.
        if latest.origin().is_none() {
            continue;
        }
        let mut comparison =
            Comparison { chunks, files: Volume::default(), split_files: Vec::new(), first_mismatch: None };
        let is_whole = usage.add_by_walking(reader, index, latest, |entry, indexed| comparison.add(entry, indexed))?;
        if is_whole && let Some(mismatch) = comparison.finish(reader, latest)? {
            inconsistent_snapshots.push(Damage::corrupt(BlobId::Snapshot(latest.name.clone()), mismatch));
        }
    }
    let snapshots: Vec<_> = history.snapshots.iter().collect();
    usage.add_files(reader, index, &snapshots)?;
    usage.add_attributes(reader, &snapshots)?;
    usage.verify_piece_lists(reader, |piece, size| match index.look_up(piece)? {
        Lookup::Found { entry, .. } => Ok(entry.size == size || !chunks.has_exact_size(&entry)),
        // Either is a finding of its own.
        Lookup::Absent | Lookup::Unknown(_) => Ok(true),
    })?;
    Ok(TreeCheck { usage, inconsistent_snapshots })
}

/// Compares what the filetrees, the attributes and the index say about the entries of one snapshot.
struct Comparison<'a> {
    chunks: &'a ChunkCheck,
    files: Volume,
    split_files: Vec<SplitFile>,
    first_mismatch: Option<String>,
}

struct SplitFile {
    path: TreePathBuf,
    list: TreeHash,
    recorded_size: u64,
}

impl Comparison<'_> {
    fn add(&mut self, entry: &Entry, indexed: Option<IndexEntry>) {
        let is_in_filetree = entry.file().is_some();
        let belongs_in_filetree = entry.kind == Kind::File && !entry.is_left_out();
        let record = match &entry.record {
            Some(record) if is_in_filetree == belongs_in_filetree => record,
            _ => return self.note("its filetrees and attributes disagree about", entry),
        };
        if !is_in_filetree {
            return;
        }
        self.files.add(record.size);
        if let Some(list) = entry.file().and_then(|file| file.piece_list()) {
            self.split_files.push(SplitFile { path: entry.path.clone(), list, recorded_size: record.size });
        }
        if let Some(indexed) = indexed
            && indexed.size != record.size
            && self.chunks.has_exact_size(&indexed)
        {
            self.note("the index gives another size for", entry);
        }
    }

    fn note(&mut self, mismatch: &str, entry: &Entry) {
        if self.first_mismatch.is_none() {
            self.first_mismatch = Some(format!("{mismatch} {}", entry.path.display()));
        }
    }

    /// The first thing that is wrong with the snapshot, if anything is.
    fn finish(self, reader: &Reader, stored: &StoredSnapshot) -> Result<Option<String>> {
        if self.first_mismatch.is_some() {
            return Ok(self.first_mismatch);
        }
        for file in &self.split_files {
            match Pieces::open(reader, file.list) {
                Ok(pieces) if pieces.size() != file.recorded_size => {
                    return Ok(Some(format!("its piece list gives another size for {}", file.path.display())));
                }
                // A damaged list is a finding of its own.
                Ok(_) | Err(Error::Damage(_)) => {}
                Err(error) => return Err(error),
            }
        }
        let Volume { count, bytes } = self.files;
        if count == stored.snapshot.file_count && bytes == stored.snapshot.original_size {
            return Ok(None);
        }
        Ok(Some(format!("it has {count} files of {bytes} bytes, which is not what it says")))
    }
}
