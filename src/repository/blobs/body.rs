//! A blob of any size on its way up: compressed, verified, encrypted and staged in blocks.

use std::io::Read;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};

use bytes::Bytes;
use xxhash_rust::xxh3::Xxh3Default;

use super::BlobId;
use super::codec::Envelope;
use super::level::{Compressibility, Compression, FASTEST};
use super::scheduler::Part;
use super::uploads::SendPermit;
use crate::format::compression::{Compressor, Window};
use crate::monitor::Unsent;
use crate::repository::{Error, Result, Writer};
use crate::store::{self, Block, Store, UploadId, WriteOptions};

/// One in this many of a store's blocks is kept for data that grows when it is encoded.
const SPARE_BLOCKS: u32 = 50;
/// A block's buffer can run over by one piece of compressed output, which then moves to the next.
pub(in crate::repository) const BLOCK_SLACK: usize = 160 * 1024;
/// A bigger body is worth threads of its own, since it may be the only work there is.
const THREADED_FROM: u64 = 256 << 20;
/// About how much plaintext a compressor with threads can hold before it gives any output.
const COMPRESSOR_BACKLOG: u64 = 24 << 20;
/// Under `auto`, the level is chosen again after so much plaintext.
const BYTES_PER_LEVEL: usize = 1 << 20;

/// How many threads compress one body.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Threads {
    One,
    All,
}

impl Threads {
    pub(in crate::repository) fn for_size(size: u64) -> Self {
        if size >= THREADED_FROM { Self::All } else { Self::One }
    }
}

/// Takes plaintext, and stages each full block in the background.
pub(in crate::repository) struct BodyWriter {
    compressor: Compressor,
    threads: Threads,
    /// Of the bytes since the level was last chosen. `None` once the level is settled.
    recent: Option<Compressibility>,
    blocks: BlockWriter,
}

impl BodyWriter {
    /// `size` is the exact length of the plaintext. A tar has none yet.
    /// `options` are those of the commit, as far as they are known.
    pub(crate) fn new(
        writer: &Arc<Writer>,
        blob: &BlobId,
        size: Option<u64>,
        options: WriteOptions,
        threads: Threads,
    ) -> Result<Self> {
        let most_blocks = writer.profile.max_blocks - writer.profile.max_blocks / SPARE_BLOCKS;
        let smallest_block = (size.unwrap_or(0) / u64::from(most_blocks)) as usize;
        let block_size = writer.profile.block_size.max(smallest_block);
        let first_block_size = match size {
            Some(size) => block_size.min(size as usize),
            None => block_size,
        };
        let mut block = writer.buffers.take(first_block_size + BLOCK_SLACK);
        let envelope = writer.codec.envelope(&mut block);
        let upload = Upload::new(writer, blob)?;
        let (outcome_sender, outcomes) = channel();
        let staged = StagedBlocks { upload, count: 0, bytes: 0, outcomes };
        let blocks = BlockWriter {
            writer: writer.clone(),
            envelope: Some(envelope),
            block,
            block_size,
            options,
            staged,
            outcome_sender,
            unsent: writer.monitor.unsent(),
            checksum: writer.body_checksums.is_started().then(Xxh3Default::new),
        };
        let (level, recent) = match writer.settings.compression {
            Compression::Level(level) => (level, None),
            Compression::Auto => (writer.uploads.affordable_level(), Some(Compressibility::default())),
        };
        // A wide window saves about 5%, and costs the memory and the cache that a disk's many tars would need.
        let window = if writer.settings.tars_in_parallel { Window::OfLevel } else { Window::Wide };
        let compressor = writer.codec.compressor(level, size, threads, window)?;
        Ok(Self { compressor, threads, recent, blocks })
    }

    pub(crate) fn write(&mut self, plaintext: Bytes) -> Result<()> {
        self.blocks.unsent.add(plaintext.len() as u64);
        self.adapt_level(&plaintext)?;
        self.compressor.write(plaintext, &mut |piece| self.blocks.push(piece))
    }

    /// Takes these for the bytes that come next.
    pub(crate) fn adapt_level(&mut self, plaintext: &[u8]) -> Result<()> {
        let Some(recent) = &mut self.recent else { return Ok(()) };
        recent.add(plaintext);
        // Without threads, zstd keeps the level that it has at its first byte.
        let is_last_choice = self.threads == Threads::One;
        if is_last_choice || recent.bytes() >= BYTES_PER_LEVEL {
            let level = if recent.is_worth_effort() { self.blocks.writer.uploads.affordable_level() } else { FASTEST };
            self.compressor.set_level(level)?;
            self.recent = if is_last_choice { None } else { Some(Compressibility::default()) };
        }
        Ok(())
    }

    /// Succeeds only if the compressed bytes decoded to exactly what was written.
    pub(crate) fn finish(mut self) -> Result<Body> {
        self.compressor.finish(Bytes::new(), &mut |piece| self.blocks.push(piece))?;
        self.blocks.finish()?;
        let blocks = self.blocks;
        blocks.writer.codec.recycle(self.compressor, self.threads);
        if let Some(checksum) = blocks.checksum_so_far() {
            blocks.writer.body_checksums.add(BlobId::parse(&blocks.staged.upload.name), checksum);
        }
        Ok(blocks.into_body())
    }

    /// Takes a body that is encoded already, in place of any plaintext.
    /// `None` unless all of it could be read, and it has this checksum.
    pub(crate) fn fill_verbatim(self, mut stored: impl Read, checksum: u128) -> Result<Option<Body>> {
        let mut blocks = self.blocks;
        blocks.block.clear();
        blocks.checksum = Some(Xxh3Default::new());
        loop {
            blocks.writer.monitor.stop.check()?;
            match stored.by_ref().take(BLOCK_SLACK as u64).read_to_end(&mut blocks.block) {
                Ok(0) => break,
                Ok(_) => blocks.stage_full_blocks()?,
                Err(_) => return Ok(None),
            }
        }
        Ok(if blocks.checksum_so_far() == Some(checksum) { Some(blocks.into_body()) } else { None })
    }
}

/// Encrypts compressed bytes into blocks.
struct BlockWriter {
    writer: Arc<Writer>,
    /// `None` once it is finished.
    envelope: Option<Envelope>,
    block: Vec<u8>,
    block_size: usize,
    options: WriteOptions,
    staged: StagedBlocks,
    outcome_sender: Sender<store::Result<()>>,
    /// The plaintext that no staged block stands for yet.
    unsent: Unsent,
    /// Of the staged blocks. `None` where nobody will ask for it.
    checksum: Option<Xxh3Default>,
}

impl BlockWriter {
    fn checksum_so_far(&self) -> Option<u128> {
        let mut checksum = self.checksum.clone()?;
        checksum.update(&self.block);
        Some(checksum.digest128())
    }

    fn into_body(mut self) -> Body {
        // The queue is bounded by memory, and a link needs a backlog to cover a stretch that is slow to compress.
        if self.writer.profile.remote {
            self.block.shrink_to_fit();
        }
        let memory = self.block.capacity().saturating_sub(BLOCK_SLACK);
        let last_block = self.writer.buffers.lend(self.block);
        Body { staged: self.staged, last_block, memory, _unsent: self.unsent, permit: None }
    }

    fn push(&mut self, compressed: &[u8]) -> Result<()> {
        self.stage_full_blocks()?;
        let envelope = self.envelope.as_mut().expect("nothing is pushed after the end");
        envelope.append(compressed, &mut self.block)
    }

    /// Leaves the last block, which may be the only one.
    fn finish(&mut self) -> Result<()> {
        if let Some(envelope) = self.envelope.take() {
            envelope.finish(&mut self.block)?;
        }
        // A body that one request can carry is not split for the sake of a few bytes.
        if self.staged.count == 0 {
            return Ok(());
        }
        self.stage_full_blocks()
    }

    fn stage_full_blocks(&mut self) -> Result<()> {
        while self.block.len() > self.block_size {
            // Some stores take only blocks of exactly one length.
            let overrun = self.block.split_off(self.block_size);
            self.stage_block()?;
            self.block.extend_from_slice(&overrun);
        }
        Ok(())
    }

    fn stage_block(&mut self) -> Result<()> {
        if self.staged.count == 0 {
            let Upload { store, name, id } = &*self.staged.upload;
            store.begin_upload(name, *id, &self.options)?;
        }
        if let Some(checksum) = &mut self.checksum {
            checksum.update(&self.block);
        }
        let block = self.writer.buffers.lend(std::mem::take(&mut self.block));
        let place = self.staged.next_place();
        self.staged.count += 1;
        self.staged.bytes += block.len() as u64;

        // The compressor may still hold some plaintext, so this is the least that the block stands for.
        let compressed_by_now = self.unsent.bytes().saturating_sub(COMPRESSOR_BACKLOG);
        let unsent = self.unsent.split_off(compressed_by_now.max(block.len() as u64));

        let upload = self.staged.upload.clone();
        let outcome_sender = self.outcome_sender.clone();
        let part = Part { upload: upload.id, bytes: block.len() };
        self.writer.uploads.submit_part(self.block_size, part, move |_permit| {
            let outcome = upload.store.stage(&upload.name, place, block);
            drop(unsent);
            // Nobody listens if the body has been given up.
            let _ = outcome_sender.send(outcome.clone());
            Ok(outcome?)
        })?;
        self.block = self.writer.buffers.take(self.block_size + BLOCK_SLACK);
        Ok(())
    }
}

/// The blocks of one body that are staged or on their way.
struct StagedBlocks {
    upload: Arc<Upload>,
    count: u32,
    bytes: u64,
    /// One for each block.
    outcomes: Receiver<store::Result<()>>,
}

impl StagedBlocks {
    fn next_place(&self) -> Block {
        Block { upload: self.upload.id, index: self.count, offset: self.bytes }
    }

    fn wait(&self) -> Result<()> {
        for _ in 0..self.count {
            match self.outcomes.recv() {
                Ok(outcome) => outcome?,
                Err(_) => return Err(Error::Local(format!("a block of {} was not uploaded", self.upload.name))),
            }
        }
        Ok(())
    }
}

/// Frees its staged blocks when the last holder that could commit them lets go.
struct Upload {
    store: Arc<dyn Store>,
    name: String,
    id: UploadId,
}

impl Upload {
    fn new(writer: &Writer, blob: &BlobId) -> Result<Arc<Self>> {
        Ok(Arc::new(Self { store: writer.store()?.clone(), name: blob.to_string(), id: UploadId::random() }))
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        self.store.abandon(self.id);
    }
}

/// A verified body that is not yet visible in the store.
pub(in crate::repository) struct Body {
    staged: StagedBlocks,
    last_block: Bytes,
    /// The capacity of the last block's buffer.
    memory: usize,
    /// Keeps the rest of the plaintext out of the progress until the body is committed.
    _unsent: Unsent,
    permit: Option<SendPermit>,
}

impl Body {
    /// Has no bytes, and only claims a size. It is for a store that discards its writes.
    pub(crate) fn placeholder(writer: &Writer, blob: &BlobId, stored_size: u64) -> Result<Self> {
        let upload = Upload::new(writer, blob)?;
        let (_, outcomes) = channel();
        let staged = StagedBlocks { upload, count: 0, bytes: stored_size, outcomes };
        Ok(Self { staged, last_block: Bytes::new(), memory: 0, _unsent: writer.monitor.unsent(), permit: None })
    }

    pub(crate) fn stored_size(&self) -> u64 {
        self.staged.bytes + self.last_block.len() as u64
    }

    /// Waits for a place on the link, and then runs `commit` in the background, which holds at least `memory` bytes.
    pub(crate) fn submit(
        mut self,
        writer: &Writer,
        memory: usize,
        commit: impl FnOnce(Self) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let part = Part { upload: self.staged.upload.id, bytes: self.last_block.len() };
        writer.uploads.submit_part(self.memory.max(memory), part, move |permit| {
            self.permit = Some(permit);
            commit(self)
        })
    }

    /// Body, metadata and tier appear together.
    pub(crate) fn commit(mut self, options: &WriteOptions) -> Result<()> {
        let Upload { store, name, id } = &*self.staged.upload;
        if self.staged.count == 0 {
            store.put(name, self.last_block, options)?;
            return Ok(());
        }
        store.stage(name, self.staged.next_place(), self.last_block)?;
        // The commit itself needs no bandwidth.
        self.permit = None;
        self.staged.wait()?;
        store.commit(name, *id, self.staged.count + 1, options)?;
        Ok(())
    }
}
