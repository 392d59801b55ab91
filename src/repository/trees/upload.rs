//! Stores the filetrees, piece lists and attribute segments that the repository lacks.

use std::collections::HashSet;
use std::fs::File;
use std::hash::Hash;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

use super::Pieces;
use super::reader::read_verified;
use crate::format::pieces::PieceSize;
use crate::format::{ContentHash, SegmentHash, TreeHash, filetree, layout};
use crate::parallel::join;
use crate::platform::FileExt;
use crate::repository::blobs::{BodyWriter, Threads, Uploads};
use crate::repository::chunks::ChunkWriter;
use crate::repository::{BlobId, Damage, Error, Reader, Result};
use crate::spool::{Spill, Spilled, scratch_error};
use crate::store::{Condition, WriteOptions};

/// A longer text goes up by itself.
const MAX_BATCHED_BYTES: usize = 64 * 1024;
const BATCH_BLOBS: usize = 32;
const PIECE: usize = 1 << 20;

/// Any thread can use it.
pub(crate) struct TreeUploader {
    pub(super) chunks: Arc<ChunkWriter>,
    /// `None` stands for the writer's queue.
    own_queue: Option<Uploads>,
    /// Those that are stored and not known to be damaged, or on their way.
    trees: Mutex<HashSet<TreeHash>>,
    segments: Mutex<HashSet<SegmentHash>>,
    /// Blobs wait here to go up together, where a write costs less than handing it to another thread.
    batch: Mutex<Vec<(BlobId, Vec<u8>)>>,
    blobs_stored: AtomicU64,
}

/// A split file that the repository has.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SplitFile {
    pub size: u64,
    pub piece_size: PieceSize,
}

/// The filetrees and segments that a listing of the store showed.
pub(crate) struct TreeListing {
    trees: HashSet<TreeHash>,
    segments: HashSet<SegmentHash>,
}

impl TreeListing {
    pub(crate) fn take(reader: &Reader) -> Result<Self> {
        let (segments, trees) =
            join(|| stored_hashes(reader, layout::SEGMENTS), || stored_hashes(reader, layout::TREES));
        Ok(Self { trees: trees?, segments: segments? })
    }
}

impl TreeUploader {
    pub(crate) fn new(chunks: &Arc<ChunkWriter>) -> Result<Arc<Self>> {
        Ok(Self::with_listing(chunks, TreeListing::take(&chunks.writer)?))
    }

    /// The listing must have been taken under the writer's lock.
    pub(crate) fn with_listing(chunks: &Arc<ChunkWriter>, listing: TreeListing) -> Arc<Self> {
        Self::with_queue(chunks, listing, None)
    }

    /// One that neither waits for the writer's other uploads, nor fails with them.
    pub(crate) fn with_own_queue(chunks: &Arc<ChunkWriter>) -> Result<Arc<Self>> {
        let listing = TreeListing::take(&chunks.writer)?;
        Ok(Self::with_queue(chunks, listing, Some(Uploads::new(chunks.writer.profile))))
    }

    fn with_queue(chunks: &Arc<ChunkWriter>, listing: TreeListing, own_queue: Option<Uploads>) -> Arc<Self> {
        let TreeListing { mut trees, mut segments } = listing;
        for blob in chunks.damage_flags.blobs() {
            if let BlobId::Tree(tree) = blob {
                trees.remove(&tree);
            } else if let BlobId::Segment(segment) = blob {
                segments.remove(&segment);
            }
        }
        Arc::new(Self {
            chunks: chunks.clone(),
            own_queue,
            trees: Mutex::new(trees),
            segments: Mutex::new(segments),
            batch: Mutex::default(),
            blobs_stored: AtomicU64::new(0),
        })
    }

    /// Whether this filetree or segment is stored or on its way, and not known to be damaged.
    pub(crate) fn has(&self, blob: &BlobId) -> bool {
        match blob {
            BlobId::Tree(tree) => self.trees.lock().contains(tree),
            BlobId::Segment(segment) => self.segments.lock().contains(segment),
            _ => false,
        }
    }

    pub(crate) fn blobs_stored(&self) -> u64 {
        self.blobs_stored.load(Relaxed)
    }

    /// The split file with this top list, if the store has all its lists and every piece passes `is_present`.
    pub(crate) fn find_split(
        &self,
        top_list: TreeHash,
        is_present: impl Fn(ContentHash) -> Result<bool>,
    ) -> Result<Option<SplitFile>> {
        if !self.has(&BlobId::Tree(top_list)) {
            return Ok(None);
        }
        match self.check_split(top_list, is_present) {
            Err(Error::Damage(Damage::Corrupt { blob: BlobId::Tree(list), .. })) => {
                self.flag_if_unreadable(list)?;
                Ok(None)
            }
            Err(Error::Damage(_)) => Ok(None),
            outcome => outcome,
        }
    }

    fn check_split(
        &self,
        top_list: TreeHash,
        is_present: impl Fn(ContentHash) -> Result<bool>,
    ) -> Result<Option<SplitFile>> {
        let mut pieces = Pieces::open_for_all(&self.chunks.writer, top_list)?;
        let mut checked_list = None;
        while let Some(piece) = pieces.next_piece()? {
            // A list may have been read from the cache, which does not show that the store still has it.
            let innermost = pieces.open_lists().last();
            if innermost != checked_list && !pieces.open_lists().all(|list| self.has(&BlobId::Tree(list))) {
                return Ok(None);
            }
            checked_list = innermost;
            if !is_present(piece.content)? {
                return Ok(None);
            }
        }
        Ok(Some(SplitFile { size: pieces.size(), piece_size: pieces.piece_size() }))
    }

    /// The listing shows a corrupt list's name, so without a flag it would never be stored again. A pointer can name
    /// any filetree, though, and one that is merely no piece list is not damaged.
    fn flag_if_unreadable(&self, list: TreeHash) -> Result<()> {
        let writer = &self.chunks.writer;
        let blob = BlobId::Tree(list);
        if let Err(Error::Damage(_)) = read_verified(writer, &blob, list.0, filetree::LIMIT) {
            self.chunks.damage_flags.add(writer, &blob)?;
            self.trees.lock().remove(&list);
        }
        Ok(())
    }

    /// Stores those of a split file's lists that the repository lacks.
    pub(crate) fn add_piece_lists(&self, lists: Vec<(TreeHash, Vec<u8>)>) -> Result<()> {
        for (hash, text) in lists {
            let is_new = self.trees.lock().insert(hash);
            if is_new {
                self.store(BlobId::Tree(hash), text)?;
            }
        }
        Ok(())
    }

    /// Hashes a filetree, and stores it unless the repository has it.
    pub(super) fn add_tree(&self, text: Spill) -> Result<TreeHash> {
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
        let is_new = self.trees.lock().insert(tree);
        if is_new {
            match text {
                Spilled::InMemory(bytes) => self.store(BlobId::Tree(tree), bytes)?,
                Spilled::OnDisk(file) => self.store_from_file(&BlobId::Tree(tree), &file, size)?,
            }
        }
        Ok(tree)
    }

    pub(super) fn store_segment(&self, hash: SegmentHash, text: Vec<u8>) -> Result<()> {
        self.segments.lock().insert(hash);
        self.store(BlobId::Segment(hash), text)
    }

    /// Starts the upload of every blob that still waits.
    pub(crate) fn send_batch(&self) -> Result<()> {
        let batch = std::mem::take(&mut *self.batch.lock());
        if batch.is_empty() {
            return Ok(());
        }
        let memory = batch.iter().map(|(_, text)| text.len()).sum();
        let chunks = self.chunks.clone();
        self.queue().submit(memory, move || {
            for (blob, text) in batch {
                write(&chunks, &blob, text)?;
            }
            Ok(())
        })
    }

    /// Writes the blobs that still wait, on this thread. They go on waiting too, so that no other thread misses them.
    pub(crate) fn write_waiting(&self) -> Result<()> {
        let waiting = self.batch.lock().clone();
        for (blob, text) in waiting {
            write(&self.chunks, &blob, text)?;
        }
        Ok(())
    }

    /// Waits until every upload in its queue has ended.
    pub(crate) fn wait(&self) -> Result<()> {
        self.queue().wait()
    }

    fn queue(&self) -> &Uploads {
        self.own_queue.as_ref().unwrap_or(&self.chunks.writer.uploads)
    }

    fn store(&self, blob: BlobId, text: Vec<u8>) -> Result<()> {
        self.blobs_stored.fetch_add(1, Relaxed);
        let goes_alone = text.len() > MAX_BATCHED_BYTES || self.chunks.writer.profile.remote;
        let mut batch = self.batch.lock();
        batch.push((blob, text));
        let is_due = goes_alone || batch.len() >= BATCH_BLOBS;
        drop(batch);
        if is_due {
            self.send_batch()?;
        }
        Ok(())
    }

    fn store_from_file(&self, blob: &BlobId, text: &File, size: u64) -> Result<()> {
        self.blobs_stored.fetch_add(1, Relaxed);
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

impl Drop for TreeUploader {
    /// No upload may outlive the lock, and the lock waits only for the writer's queue.
    fn drop(&mut self) {
        if let Some(queue) = &self.own_queue {
            let _ = queue.wait();
        }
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
