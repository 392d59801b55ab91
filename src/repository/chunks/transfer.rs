//! Copies contents from one repository into another. Each is checked against its hash before it is stored.

use std::collections::BTreeMap;
use std::io::BufRead;
use std::ops::ControlFlow;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;

use super::{
    ChunkSource, ChunkWriter, Content, Packer, Renaming, Sink, Supplied, TarWriter, read, store_large, verbatim,
};
use crate::bits::BitSet;
use crate::cost::Volume;
use crate::format::pieces::MAX_PIECE;
use crate::format::shard::IndexEntry;
use crate::format::{ChunkHash, ContentHash};
use crate::monitor::Counter;
use crate::parallel::in_flight;
use crate::platform;
use crate::repository::blobs::Threads;
use crate::repository::index::Lookup;
use crate::repository::{Damage, Error, Index, Reader, Result};
use crate::spool::{Spill, scratch_error};

/// The contents to copy, by the source's chunks.
#[derive(Default)]
pub(crate) struct Wanted {
    /// Their entries in the source's index.
    slots: BitSet,
    pub chunks: BTreeMap<ChunkHash, WantedChunk>,
}

#[derive(Clone, Copy)]
pub(crate) struct WantedChunk {
    pub is_large: bool,
    pub contents: Volume,
}

impl Wanted {
    /// A content that the source's index lacks is passed over. Whoever needs it finds that the target lacks it too.
    pub(crate) fn add(&mut self, lookup: Lookup) {
        if let Lookup::Found { slot, entry } = lookup
            && self.slots.insert(slot)
        {
            let nothing_yet = WantedChunk { is_large: entry.is_large(), contents: Volume::default() };
            self.chunks.entry(entry.chunk).or_insert(nothing_yet).contents.add(entry.size);
        }
    }
}

pub(crate) struct ContentTransfer<'a> {
    pub source: &'a Reader,
    pub index: &'a Index,
    pub target: &'a Arc<ChunkWriter>,
    pub renaming: &'a Renaming,
    pub wanted: &'a Wanted,
}

impl ContentTransfer<'_> {
    /// Copies the wanted contents of these chunks, and returns once they are committed. The result is the chunks that
    /// did not give all of theirs.
    pub(crate) fn run(&self, chunks: Vec<ChunkSource>) -> Result<BTreeMap<ChunkHash, Damage>> {
        let writer = &self.target.writer;
        let total = chunks.iter().map(|chunk| self.wanted.chunks[&chunk.hash].contents.bytes).sum();
        writer.monitor.add(Counter::BytesTotal, total);

        let packer = Packer::new(self.target, writer.settings.tier);
        let damage = Mutex::new(BTreeMap::new());
        let copied = in_flight(self.threads(), chunks, |chunk| match self.copy_chunk(chunk, &packer) {
            Err(Error::Damage(found)) if *found.blob() == chunk.blob() => {
                damage.lock().insert(chunk.hash, found);
                Ok(())
            }
            outcome => outcome,
        });

        // What has been packed is worth keeping, however the rest ended.
        let closed = packer.finish();
        let committed = writer.wait_for_uploads();
        writer.cache.save();
        copied.and(closed).and(committed)?;
        Ok(damage.into_inner())
    }

    fn threads(&self) -> usize {
        if !self.target.writer.settings.tars_in_parallel {
            // One tar at a time crosses a slow link, so that a stopped run keeps what it had time for.
            1
        } else if self.source.profile.remote {
            self.source.profile.large_requests
        } else {
            platform::cores()
        }
    }

    fn copy_chunk(&self, chunk: ChunkSource, packer: &Packer) -> Result<()> {
        let monitor = &self.target.writer.monitor;
        monitor.stop.check()?;
        let wanted = self.wanted.chunks[&chunk.hash].contents;
        if self.renaming.keeps_hashes() && verbatim::copy(self.source, chunk, wanted, self.target, packer)? {
            monitor.add(Counter::BytesDone, wanted.bytes);
            return Ok(());
        }

        let mut tar = packer.tar_writer(Threads::One);
        let mut copied = BitSet::default();
        let mut contents_left = wanted.count;
        read(self.source, chunk, |content| {
            if let Lookup::Found { slot, entry } = self.index.look_up(content.hash)?
                && entry.chunk == chunk.hash
                && self.wanted.slots.contains(slot)
                && self.copy_content(content, &entry, &mut tar)? == Supplied::AsHashed
                && copied.insert(slot)
            {
                contents_left -= 1;
            }
            Ok(if contents_left == 0 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
        })?;
        if contents_left > 0 {
            return Err(Damage::corrupt(chunk.blob(), "a content in it is missing or has the wrong hash").into());
        }
        Ok(())
    }

    fn copy_content(&self, content: Content<'_>, entry: &IndexEntry, tar: &mut TarWriter<'_>) -> Result<Supplied> {
        // Arius can record the length of a symlink for the file that it leads to.
        let known_size = if self.source.config().arius_first { content.size } else { Some(entry.size) };
        match known_size {
            Some(size) if self.renaming.keeps_hashes() => {
                self.store(entry, entry.content, size, tar, |sink| self.read_into(content, size, sink))
            }
            _ => self.copy_through_scratch(content, entry, tar),
        }
    }

    /// For a content whose hash or length in the target is known only once it has been read.
    fn copy_through_scratch(
        &self,
        content: Content<'_>,
        entry: &IndexEntry,
        tar: &mut TarWriter<'_>,
    ) -> Result<Supplied> {
        let writer = &self.target.writer;
        let mut spill = Spill::new(writer.state.scratch());
        let mut hasher = writer.hasher().clone();
        let limit = content.size.unwrap_or(entry.size_bound());
        let supplied = self.read_into(content, limit, &mut |piece| {
            hasher.update(&piece);
            Ok(spill.push(&piece)?)
        })?;
        if supplied == Supplied::Changed {
            return Ok(supplied);
        }
        let renamed: ContentHash = hasher.finish();
        self.renaming.note(writer, entry.content, renamed);

        let size = spill.length();
        let mut bytes = spill.finish()?.into_reader();
        self.store(entry, renamed, size, tar, |sink| {
            // The scratch file is hashed again, since nothing is stored under a hash that it does not have.
            let mut hasher = writer.hasher().clone();
            loop {
                let piece = Bytes::copy_from_slice(bytes.fill_buf().map_err(scratch_error)?);
                if piece.is_empty() {
                    break;
                }
                bytes.consume(piece.len());
                hasher.update(&piece);
                sink(piece)?;
            }
            if hasher.finish::<ContentHash>() != renamed {
                return Err(Error::Local("a temporary file gave other bytes than were written to it".to_owned()));
            }
            Ok(Supplied::AsHashed)
        })
    }

    fn store(
        &self,
        original: &IndexEntry,
        content: ContentHash,
        size: u64,
        tar: &mut TarWriter<'_>,
        supply: impl FnOnce(Sink<'_>) -> Result<Supplied>,
    ) -> Result<Supplied> {
        // A piece always lies in a tar, which hides its length.
        let may_be_piece = !original.is_large() && size <= MAX_PIECE as u64;
        if size >= self.target.writer.settings.bundle_below && !may_be_piece {
            return store_large(self.target, content, size, supply);
        }
        let mut pieces = Vec::new();
        let supplied = supply(&mut |piece| {
            pieces.push(piece);
            Ok(())
        })?;
        if supplied == Supplied::AsHashed {
            tar.add_padded_if_new(content, pieces)?;
        }
        Ok(supplied)
    }

    fn read_into(&self, content: Content<'_>, limit: u64, sink: Sink<'_>) -> Result<Supplied> {
        let has_right_hash = content.try_read_verified(limit, |piece| {
            sink(Bytes::copy_from_slice(piece))?;
            self.target.writer.monitor.add(Counter::BytesDone, piece.len() as u64);
            Ok(())
        })?;
        Ok(if has_right_hash { Supplied::AsHashed } else { Supplied::Changed })
    }
}
