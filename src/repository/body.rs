//! A blob of any size on its way up: compressed, verified, encrypted and staged in blocks.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};

use anyhow::{Result, anyhow};
use bytes::Bytes;

use super::Repository;
use super::uploads::{Part, Turn};
use crate::format::compression::Compressor;
use crate::format::envelope::Sealer;
use crate::monitor::Unsent;
use crate::platform;
use crate::store::{self, Block, Store, UploadId, WriteOptions};

/// Azure takes 50,000 blocks. This leaves room for data that grows when it is encoded.
const MOST_BLOCKS: u64 = 49_000;
/// A block is closed once it is full, so it can run over by one piece of compressed output.
pub(super) const BLOCK_SLACK: usize = 160 * 1024;
/// A bigger body is worth threads of its own, since it may be the only work there is.
const THREADED_FROM: u64 = 256 << 20;
const MOST_THREADS: usize = 8;
/// About how much plaintext a compressor with threads can hold before it gives any output.
const COMPRESSOR_BACKLOG: u64 = 24 << 20;

/// How many threads compress one body.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Threads {
    One,
    All,
}

impl Threads {
    pub(super) fn for_size(size: u64) -> Self {
        if size >= THREADED_FROM { Self::All } else { Self::One }
    }
}

pub(super) fn append(sealer: &mut Option<Sealer>, compressed: &[u8], body: &mut Vec<u8>) -> Result<()> {
    match sealer {
        Some(sealer) => sealer.seal(compressed, body)?,
        None => body.extend_from_slice(compressed),
    }
    Ok(())
}

pub(super) struct BodyWriter {
    compressor: Compressor,
    threaded: bool,
    blocks: Blocks,
}

impl BodyWriter {
    /// `size` is the exact length of the plaintext. A tar has none yet.
    pub fn new(repository: &Arc<Repository>, name: String, size: Option<u64>, threads: Threads) -> Result<Self> {
        let threaded = threads == Threads::All;
        let threads = if threaded { platform::cores().min(MOST_THREADS) as u32 } else { 0 };
        let block_size = repository.profile.block_size.max((size.unwrap_or(0) / MOST_BLOCKS) as usize);
        let mut block =
            repository.buffers.take(size.map_or(block_size, |size| block_size.min(size as usize)) + BLOCK_SLACK);
        let (staged, confirmations) = channel();
        let upload = Upload { store: repository.store.clone(), name, id: UploadId::random() };
        Ok(Self {
            compressor: repository.codec.compressor(repository.settings.compression, size, threads)?,
            threaded,
            blocks: Blocks {
                repository: repository.clone(),
                sealer: repository.codec.keyring.as_ref().map(|keyring| keyring.sealer(&mut block)),
                block,
                block_size,
                staged,
                body: Body {
                    upload: Arc::new(upload),
                    blocks: 0,
                    size: 0,
                    tail: Bytes::new(),
                    weight: 0,
                    unsent: repository.monitor.unsent(),
                    turn: None,
                    confirmations,
                },
            },
        })
    }

    pub fn write(&mut self, plain: Bytes) -> Result<()> {
        self.blocks.body.unsent.add(plain.len() as u64);
        self.compressor.write(plain, &mut |piece| self.blocks.push(piece))
    }

    /// Succeeds only if the compressed bytes decoded to exactly what was written.
    pub fn finish(mut self) -> Result<Body> {
        self.compressor.finish(Bytes::new(), &mut |piece| self.blocks.push(piece))?;
        let Blocks { repository, sealer, mut block, mut body, .. } = self.blocks;
        repository.codec.recycle(self.compressor, self.threaded);
        sealer.map(|sealer| sealer.finish(&mut block)).transpose()?;
        body.size += block.len() as u64;
        body.weight = block.capacity().saturating_sub(BLOCK_SLACK);
        body.tail = repository.buffers.lend(block);
        Ok(body)
    }
}

struct Blocks {
    repository: Arc<Repository>,
    sealer: Option<Sealer>,
    block: Vec<u8>,
    block_size: usize,
    staged: Sender<store::Result<()>>,
    body: Body,
}

impl Blocks {
    fn push(&mut self, compressed: &[u8]) -> Result<()> {
        if self.block.len() >= self.block_size {
            let block = self.repository.buffers.lend(std::mem::take(&mut self.block));
            let (upload, staged) = (self.body.upload.clone(), self.staged.clone());
            let place = Block { upload: upload.id, index: self.body.blocks, offset: self.body.size };
            self.body.blocks += 1;
            self.body.size += block.len() as u64;
            let unsent = self.take_plaintext_of(block.len() as u64);
            let part = Part { upload: upload.id, bytes: block.len() };
            self.repository.uploads.submit_part(self.block_size, part, move |_turn| {
                let outcome = upload.store.stage(&upload.name, place, block);
                drop(unsent);
                let _ = staged.send(outcome.clone());
                Ok(outcome?)
            })?;
            self.block = self.repository.buffers.take(self.block_size + BLOCK_SLACK);
        }
        append(&mut self.sealer, compressed, &mut self.block)
    }

    /// The plaintext that a block stands for, at the least. The compressor may still hold the rest.
    fn take_plaintext_of(&mut self, block_length: u64) -> Unsent {
        let unsent = &mut self.body.unsent;
        let compressed_by_now = unsent.bytes().saturating_sub(COMPRESSOR_BACKLOG);
        unsent.split_off(compressed_by_now.max(block_length))
    }
}

/// Frees its staged blocks when the last one who could commit them lets go.
struct Upload {
    store: Arc<dyn Store>,
    name: String,
    id: UploadId,
}

impl Drop for Upload {
    fn drop(&mut self) {
        self.store.abandon(self.id);
    }
}

/// A verified body that is not yet visible.
pub(super) struct Body {
    upload: Arc<Upload>,
    blocks: u32,
    pub size: u64,
    tail: Bytes,
    /// The memory that it still holds.
    weight: usize,
    /// The plaintext that no staged block stands for.
    unsent: Unsent,
    turn: Option<Turn>,
    confirmations: Receiver<store::Result<()>>,
}

impl Body {
    /// Waits for its turn on the link, and then runs `commit` in the background, which holds at least `memory`.
    pub fn submit(
        mut self,
        repository: &Repository,
        memory: usize,
        commit: impl FnOnce(Self) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let part = Part { upload: self.upload.id, bytes: self.tail.len() };
        repository.uploads.submit_part(self.weight.max(memory), part, move |turn| {
            self.turn = Some(turn);
            commit(self)
        })
    }

    /// Body, metadata and tier appear together.
    pub fn commit(mut self, options: &WriteOptions) -> Result<()> {
        let Upload { store, name, id } = &*self.upload;
        let tail = self.tail;
        if self.blocks == 0 {
            store.put(name, tail, options)?;
            return Ok(());
        }
        let last = Block { upload: *id, index: self.blocks, offset: self.size - tail.len() as u64 };
        store.stage(name, last, tail)?;
        // The commit itself needs no bandwidth.
        self.turn = None;
        for _ in 0..self.blocks {
            self.confirmations.recv().map_err(|_| anyhow!("a block of {name} was not uploaded"))??;
        }
        store.commit(name, *id, self.blocks + 1, options)?;
        Ok(())
    }
}
