//! Begins and commits the body of a chunk, large or a tar, and counts what a run has stored.

use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;

use super::for_arius;
use crate::cost::{Tier, Volume};
use crate::format::layout::{self, ChunkKind, ChunkMetadata};
use crate::monitor::Counter;
use crate::repository::blobs::{Body, BodyWriter, Threads};
use crate::repository::{BlobId, Result, Writer};
use crate::store::WriteOptions;

/// What a run stored, or on a dry run would store if nothing compressed.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Uploaded {
    pub contents: Volume,
    pub chunks: Volume,
    /// How many of the contents went into tars.
    pub members: u64,
    /// How many of those are pieces of split files.
    pub pieces: u64,
    /// Of the chunks that are too long for one request.
    pub blocks: u64,
}

pub(super) struct Committer {
    writer: Arc<Writer>,
    /// A store that discards its writes gets empty bodies, which spares a dry run the compression and a second read.
    encodes: bool,
    has_written_marker: Mutex<bool>,
    uploaded: Mutex<Uploaded>,
}

/// A chunk that is being filled.
pub(super) enum ChunkBody {
    Encoded(Box<BodyWriter>),
    Skipped(BlobId),
}

impl ChunkBody {
    pub(super) fn needs_bytes(&self) -> bool {
        matches!(self, Self::Encoded(_))
    }

    pub(super) fn write(&mut self, plaintext: Bytes) -> Result<()> {
        match self {
            Self::Encoded(body) => body.write(plaintext),
            Self::Skipped(_) => Ok(()),
        }
    }

    /// Shows the body a sample of what it will get, by which it chooses how hard to compress.
    pub(super) fn preview(&mut self, plaintext: &[u8]) -> Result<()> {
        match self {
            Self::Encoded(body) => body.adapt_level(plaintext),
            Self::Skipped(_) => Ok(()),
        }
    }

    /// A body that was not encoded is taken to have `estimated_size`.
    pub(super) fn finish(self, writer: &Writer, estimated_size: u64) -> Result<Body> {
        match self {
            Self::Encoded(body) => body.finish(),
            Self::Skipped(blob) => Body::placeholder(writer, &blob, estimated_size),
        }
    }
}

impl Committer {
    pub(super) fn new(writer: &Arc<Writer>) -> Result<Self> {
        Ok(Self {
            writer: writer.clone(),
            encodes: !writer.store()?.discards_writes(),
            has_written_marker: Mutex::new(false),
            uploaded: Mutex::default(),
        })
    }

    /// A large chunk's `kind` has the exact length of its plaintext.
    pub(super) fn begin(&self, blob: BlobId, kind: ChunkKind, tier: Tier, threads: Threads) -> Result<ChunkBody> {
        if !self.encodes {
            return Ok(ChunkBody::Skipped(blob));
        }
        let mut has_written_marker = self.has_written_marker.lock();
        if !*has_written_marker {
            for_arius::write_marker(&self.writer)?;
            *has_written_marker = true;
        }
        drop(has_written_marker);
        let size = if let ChunkKind::Large { size } = kind { size } else { None };
        let body = BodyWriter::new(&self.writer, &blob, size, self.options(kind, None, tier), threads)?;
        Ok(ChunkBody::Encoded(Box::new(body)))
    }

    pub(super) fn options(&self, kind: ChunkKind, stored_size: Option<u64>, tier: Tier) -> WriteOptions {
        let is_tar = matches!(kind, ChunkKind::Tar { .. });
        WriteOptions {
            content_type: layout::content_type(self.writer.codec.is_encrypted(), is_tar),
            tier: Some(tier),
            metadata: ChunkMetadata { kind, stored_size }.to_map(),
            ..WriteOptions::default()
        }
    }

    pub(super) fn commit(&self, body: Body, options: &WriteOptions) -> Result<()> {
        let stored_size = body.stored_size();
        body.commit(options)?;
        if self.encodes {
            self.writer.monitor.add(Counter::ChunksCommitted, 1);
        }
        let mut uploaded = self.uploaded.lock();
        uploaded.chunks.add(stored_size);
        let blocks = stored_size.div_ceil(self.writer.profile.block_size as u64);
        if blocks > 1 {
            uploaded.blocks += blocks;
        }
        Ok(())
    }

    pub(super) fn count_large_content(&self, size: u64) {
        self.uploaded.lock().contents.add(size);
    }

    pub(super) fn count_member(&self, size: u64) {
        let mut uploaded = self.uploaded.lock();
        uploaded.contents.add(size);
        uploaded.members += 1;
    }

    pub(super) fn count_piece(&self) {
        self.uploaded.lock().pieces += 1;
    }

    pub(super) fn uploaded(&self) -> Uploaded {
        *self.uploaded.lock()
    }
}
