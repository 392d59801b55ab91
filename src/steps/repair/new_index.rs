//! The index that a repair has worked out, and how it is stored: the blobs that back it first, and then the shards.

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::iter::Peekable;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

use super::Report;
use crate::format::bundle::Member;
use crate::format::shard::IndexEntry;
use crate::format::{ChunkHash, ContentHash};
use crate::parallel::in_flight;
use crate::repository::chunks::{ChunkWriter, bundles, for_arius};
use crate::repository::index::RootEntries;
use crate::repository::{BlobId, Result, Writer};
use crate::spool::Spool;

pub(super) struct NewIndex {
    /// In the order of their contents' hashes.
    pub entries: Spool<IndexEntry>,
    /// The entries whose thin chunk is missing, or leads to no usable tar.
    pub thin_chunks: Spool<IndexEntry>,
    /// The members of each of our tars that has no readable manifest.
    pub manifests: HashMap<ChunkHash, Vec<Member>>,
    pub lost: Vec<LostContent>,
    /// The missing tars that the thin chunks of lost contents still point at.
    pub missing_thin_parents: BTreeSet<ChunkHash>,
    /// How many contents the old index has and this one lacks.
    pub dropped_entries: u64,
}

/// A content that no chunk holds any more, and a missing chunk that held it.
pub(super) struct LostContent {
    pub content: ContentHash,
    pub chunk: ChunkHash,
}

impl NewIndex {
    pub(super) fn new(scratch: &Path) -> Self {
        Self {
            entries: Spool::new(scratch),
            thin_chunks: Spool::new(scratch),
            manifests: HashMap::new(),
            lost: Vec::new(),
            missing_thin_parents: BTreeSet::new(),
            dropped_entries: 0,
        }
    }

    pub(super) fn write(self, chunks: &ChunkWriter, report: &mut Report) -> Result<()> {
        let writer = &chunks.writer;
        // Without a damage flag, a missing tar's thin chunks would stop every later repair.
        for tar in &self.missing_thin_parents {
            chunks.damage_flags.add(writer, &BlobId::Chunk(*tar))?;
        }
        for (tar, members) in &self.manifests {
            bundles::write(writer, *tar, members)?;
            report.restored.push(BlobId::BundleManifest(*tar));
        }
        report.thin_chunks_written = write_thin_chunks(writer, self.thin_chunks)?;
        if self.entries.count() > 0 && for_arius::write_marker(writer)? {
            report.restored.push(BlobId::Marker);
        } else if !for_arius::needs_marker(writer) && writer.has_blob(&BlobId::Marker)? {
            writer.delete_all([BlobId::Marker])?;
        }

        report.rebuilt_entries = self.entries.count();
        report.dropped_entries = self.dropped_entries;
        let mut entries = self.entries.into_items()?.peekable();
        let roots = std::iter::from_fn(|| next_root(&mut entries).transpose());
        let changes = chunks.index.replace_all(writer, roots)?;
        report.rebuilt_shards = changes.written;
        report.uploaded_shards = changes.written;
        report.deleted_stale_shards = changes.deleted;
        tracing::info!(report.rebuilt_entries, report.dropped_entries, "replaced the index");
        Ok(())
    }
}

/// Returns how many it had to write, once they are durable.
fn write_thin_chunks(writer: &Writer, entries: Spool<IndexEntry>) -> Result<u64> {
    let written = AtomicU64::new(0);
    in_flight(writer.profile.small_requests, entries.into_items()?, |entry| -> Result<()> {
        if for_arius::write_thin_chunk(writer, &entry?)? {
            written.fetch_add(1, Ordering::Relaxed);
        }
        Ok(())
    })?;
    writer.flush()?;
    Ok(written.into_inner())
}

/// Takes the next entries whose hashes start with the same byte. It fails rather than give only some of them.
fn next_root(sorted: &mut Peekable<impl Iterator<Item = io::Result<IndexEntry>>>) -> Result<Option<RootEntries>> {
    let Some(first) = sorted.next() else { return Ok(None) };
    let first = first?;
    let first_byte = first.content.0[0];
    let belongs_here = |next: &io::Result<IndexEntry>| match next {
        Ok(entry) => entry.content.0[0] == first_byte,
        // An error is taken too, so that it fails this root.
        Err(_) => true,
    };

    let mut entries = vec![first];
    while let Some(entry) = sorted.next_if(belongs_here) {
        entries.push(entry?);
    }
    Ok(Some(RootEntries { first_byte, entries }))
}
