//! Stores the filetrees and attribute segments that the repository lacks.

use std::collections::HashSet;
use std::fs::File;
use std::hash::Hash;
use std::io;
use std::sync::Arc;

use crate::format::{SegmentHash, TreeHash, layout};
use crate::platform::FileExt;
use crate::repository::blobs::{BodyWriter, Threads};
use crate::repository::chunks::ChunkWriter;
use crate::repository::{BlobId, Reader, Result};
use crate::spool::{Spill, Spilled, scratch_error};
use crate::store::{Condition, WriteOptions};

/// A longer text goes up by itself.
const MAX_BATCHED_BYTES: usize = 64 * 1024;
const BATCH_BLOBS: usize = 32;
const PIECE: usize = 1 << 20;

pub(super) struct TreeUploader {
    chunks: Arc<ChunkWriter>,
    /// Those that are stored and not known to be damaged, or on their way.
    trees: HashSet<TreeHash>,
    segments: HashSet<SegmentHash>,
    /// Blobs wait here to go up together, where a write costs less than handing it to another thread.
    batch: Vec<(BlobId, Vec<u8>)>,
    pub blobs_stored: u64,
}

impl TreeUploader {
    pub(super) fn new(chunks: &Arc<ChunkWriter>) -> Result<Self> {
        let mut trees = stored_hashes(&chunks.writer, layout::TREES)?;
        let mut segments = stored_hashes(&chunks.writer, layout::SEGMENTS)?;
        for blob in chunks.damage_flags.blobs() {
            if let BlobId::Tree(tree) = blob {
                trees.remove(&tree);
            } else if let BlobId::Segment(segment) = blob {
                segments.remove(&segment);
            }
        }
        Ok(Self { chunks: chunks.clone(), trees, segments, batch: Vec::new(), blobs_stored: 0 })
    }

    pub(super) fn has(&self, blob: &BlobId) -> bool {
        match blob {
            BlobId::Tree(tree) => self.trees.contains(tree),
            BlobId::Segment(segment) => self.segments.contains(segment),
            _ => false,
        }
    }

    /// Hashes a filetree, and stores it unless the repository has it.
    pub(super) fn add_tree(&mut self, text: Spill) -> Result<TreeHash> {
        let size = text.length();
        let text = text.finish()?;
        let mut hasher = self.chunks.writer.hasher().clone();
        match &text {
            Spilled::InMemory(bytes) => hasher.update(bytes),
            Spilled::OnDisk(file) => {
                for piece in pieces(file, size) {
                    hasher.update(&piece?);
                }
            }
        }
        let tree = hasher.finish();
        if self.trees.insert(tree) {
            match text {
                Spilled::InMemory(bytes) => self.store(BlobId::Tree(tree), bytes)?,
                Spilled::OnDisk(file) => self.store_from_file(&BlobId::Tree(tree), &file, size)?,
            }
        }
        Ok(tree)
    }

    pub(super) fn store_segment(&mut self, hash: SegmentHash, text: Vec<u8>) -> Result<()> {
        self.segments.insert(hash);
        self.store(BlobId::Segment(hash), text)
    }

    /// Starts the upload of every blob that still waits.
    pub(super) fn send_batch(&mut self) -> Result<()> {
        let batch = std::mem::take(&mut self.batch);
        if batch.is_empty() {
            return Ok(());
        }
        let memory = batch.iter().map(|(_, text)| text.len()).sum();
        let chunks = self.chunks.clone();
        self.chunks.writer.uploads.submit(memory, move || {
            for (blob, text) in batch {
                write(&chunks, &blob, text)?;
            }
            Ok(())
        })
    }

    fn store(&mut self, blob: BlobId, text: Vec<u8>) -> Result<()> {
        self.blobs_stored += 1;
        let goes_alone = text.len() > MAX_BATCHED_BYTES || self.chunks.writer.profile.remote;
        self.batch.push((blob, text));
        if goes_alone || self.batch.len() >= BATCH_BLOBS {
            self.send_batch()?;
        }
        Ok(())
    }

    fn store_from_file(&mut self, blob: &BlobId, text: &File, size: u64) -> Result<()> {
        self.blobs_stored += 1;
        let writer = &self.chunks.writer;
        let options = writer.write_options(Condition::Always);
        let mut body = BodyWriter::new(writer, blob, Some(size), options.clone(), Threads::for_size(size))?;
        for piece in pieces(text, size) {
            body.write(piece?.into())?;
        }
        body.finish()?.commit(&options)?;
        self.chunks.damage_flags.remove(writer, blob)
    }
}

fn write(chunks: &ChunkWriter, blob: &BlobId, text: Vec<u8>) -> Result<()> {
    let writer = &chunks.writer;
    // The replacement for a damaged blob must be durable before its damage flag goes.
    let deferred = !chunks.damage_flags.contains(blob);
    writer.write_blob(blob, text, &WriteOptions { deferred, ..writer.write_options(Condition::Always) })?;
    chunks.damage_flags.remove(writer, blob)
}

/// A blob that was cut to nothing counts as gone, and so is stored again.
fn stored_hashes<H: From<[u8; 32]> + Eq + Hash>(reader: &Reader, prefix: &'static str) -> Result<HashSet<H>> {
    let mut hashes = HashSet::new();
    for listed in reader.store.list_hashed(prefix) {
        let (hash, blob) = listed?;
        if blob.size > 0 {
            hashes.insert(hash);
        }
    }
    Ok(hashes)
}

fn pieces(file: &File, size: u64) -> impl Iterator<Item = io::Result<Vec<u8>>> {
    (0..size).step_by(PIECE).map(move |start| {
        let mut piece = vec![0; PIECE.min((size - start) as usize)];
        file.read_exact_at(&mut piece, start).map_err(scratch_error)?;
        Ok(piece)
    })
}
