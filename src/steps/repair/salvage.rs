//! For `--drop-lost`: saves what damaged chunks still hold, and then gives each a damage flag.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};
use std::ops::ControlFlow;
use std::sync::Arc;

use bytes::Bytes;

use super::Report;
use crate::format::ChunkHash;
use crate::format::layout::ChunkKind;
use crate::repository::chunks::{self, Chunk, ChunkSource, ChunkWriter, Packer, Sink, Supplied, catalog};
use crate::repository::index::Lookup;
use crate::repository::{BlobId, Error, Reader, Result};

pub(super) fn run(chunks: &Arc<ChunkWriter>, wrong_length: &BTreeSet<ChunkHash>, report: &mut Report) -> Result<()> {
    let writer = &chunks.writer;
    let mut suspects = writer.state.suspect_chunks()?;
    suspects.extend(wrong_length);
    // Those with a damage flag are tried again, in case the fault lay in the reading or they have been put back.
    for blob in chunks.damage_flags.blobs() {
        if let BlobId::Chunk(hash) = blob {
            suspects.insert(hash);
        }
    }

    for &hash in &suspects {
        let Some(chunk) = catalog::head(writer, hash)? else { continue };
        if !chunk.holds_data() {
            continue;
        }
        tracing::debug!(chunk = %hash, "salvaging");
        let blob = BlobId::Chunk(hash);
        if chunk.tier.is_online() {
            if let Some(size) = size_if_good_large_chunk(chunks, &chunk)? {
                // Its content is right, so it is the recorded length that is wrong.
                if wrong_length.contains(&hash) {
                    store_again(chunks, hash, size)?;
                    report.restored.push(blob.clone());
                }
                chunks.damage_flags.remove(writer, &blob)?;
                continue;
            }
            if !matches!(chunk.kind(), Some(ChunkKind::Large { .. })) {
                report.salvaged_files += copy_good_members(chunks, &chunk, &suspects)?;
            }
        }
        if !chunks.damage_flags.contains(&blob) {
            chunks.damage_flags.add(writer, &blob)?;
            writer.monitor.notice(format!("{blob} is damaged, and is no longer used"));
        }
    }
    Ok(())
}

/// The length of the content, if the chunk turns out to be a large one whose content has the right hash.
fn size_if_good_large_chunk(chunks: &ChunkWriter, chunk: &Chunk) -> Result<Option<u64>> {
    // Limit the read only when metadata and index both give a size; use the larger. One wrong size then cannot
    // make a good chunk look damaged.
    let limit = match (chunk.kind(), chunks.index.look_up(chunk.hash.own_content())?) {
        (Some(ChunkKind::Tar { .. }), _) => return Ok(None),
        (Some(ChunkKind::Large { size: Some(size) }), Lookup::Found { entry, .. }) => size.max(entry.size_bound()),
        (_, Lookup::Found { .. } | Lookup::Absent | Lookup::Unknown(_)) => u64::MAX,
    };
    read_large(&chunks.writer, chunk.hash, limit, &mut |_piece| Ok(()))
}

/// Replaces a large chunk with its own content, which records its length afresh.
fn store_again(chunks: &Arc<ChunkWriter>, hash: ChunkHash, size: u64) -> Result<()> {
    let supply = |sink: Sink<'_>| -> Result<Supplied> {
        match read_large(&chunks.writer, hash, size, sink)? {
            Some(_size) => Ok(Supplied::AsHashed),
            None => Ok(Supplied::Changed),
        }
    };
    // If this reading differs from the first, nothing is stored, and the next check finds the chunk again.
    let _supplied = chunks::replace_large(chunks, hash.own_content(), size, supply)?;
    chunks.writer.wait_for_uploads()
}

/// Copies into a new tar the good members that no sound chunk holds, and returns how many.
fn copy_good_members(chunks: &Arc<ChunkWriter>, tar: &Chunk, suspects: &BTreeSet<ChunkHash>) -> Result<u64> {
    let sound_chunks = SoundChunks { reader: &chunks.writer, suspects, known: RefCell::default() };
    let is_wanted = |content| match chunks.index.look_up(content)? {
        Lookup::Found { entry, .. } => Ok(!sound_chunks.contains(entry.chunk)?),
        // Where the shard is damaged, a copy too many is the safe mistake.
        Lookup::Absent | Lookup::Unknown(_) => Ok(true),
    };
    let packer = Packer::new(chunks, tar.tier);
    let copied = chunks::copy_members(&chunks.writer, tar.hash, &packer, is_wanted)?;
    packer.finish()?;
    chunks.writer.wait_for_uploads()?;
    Ok(copied.members)
}

/// The chunks that exist, hold data and are not suspect. The store is asked about each only once.
struct SoundChunks<'a> {
    reader: &'a Reader,
    suspects: &'a BTreeSet<ChunkHash>,
    known: RefCell<HashMap<ChunkHash, bool>>,
}

impl SoundChunks<'_> {
    fn contains(&self, hash: ChunkHash) -> Result<bool> {
        if self.suspects.contains(&hash) {
            return Ok(false);
        }
        if let Some(is_sound) = self.known.borrow().get(&hash) {
            return Ok(*is_sound);
        }
        let is_sound = catalog::head(self.reader, hash)?.is_some_and(|chunk| chunk.holds_data());
        self.known.borrow_mut().insert(hash, is_sound);
        Ok(is_sound)
    }
}

/// Reads a chunk as a large one, and returns its content's length if that has the right hash.
fn read_large(reader: &Reader, hash: ChunkHash, limit: u64, sink: Sink<'_>) -> Result<Option<u64>> {
    let mut size = 0;
    let mut has_right_hash = false;
    let mut sink_outcome = Ok(());
    let read_outcome = chunks::read(reader, ChunkSource::large(hash), |content| {
        has_right_hash = content.read_verified(limit, |piece| {
            size += piece.len() as u64;
            if sink_outcome.is_ok() {
                sink_outcome = sink(Bytes::copy_from_slice(piece));
            }
        })?;
        Ok(ControlFlow::Break(()))
    });
    sink_outcome?;
    match read_outcome {
        Ok(()) if has_right_hash => Ok(Some(size)),
        Ok(()) | Err(Error::Damage(_)) => Ok(None),
        Err(error) => Err(error),
    }
}
