//! Packs small contents into tars, in the order in which they come. Every tar is packed here.

use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;

use super::commit::ChunkBody;
use super::{ChunkWriter, Supplied, bundles};
use crate::cost::Tier;
use crate::format::bundle::{self, Member, TAR_SIZE};
use crate::format::layout::ChunkKind;
use crate::format::shard::IndexEntry;
use crate::format::{ChunkHash, ContentHash};
use crate::platform::random;
use crate::repository::blobs::{Body, Threads};
use crate::repository::{BlobId, Result};

const KIND: ChunkKind = ChunkKind::Tar { ours: true };
const MAX_PADDING: usize = 32 << 10;
const NEARLY_FULL: u64 = TAR_SIZE / 8 * 7;

/// Lets several threads pack at once, each with a [`TarWriter`]. A tar that one leaves open, the next fills up.
pub(crate) struct Packer {
    chunks: Arc<ChunkWriter>,
    tier: Tier,
    /// The tars that are neither full nor being written to.
    open_tars: Mutex<Vec<Tar>>,
}

struct Tar {
    /// Random, so that the tar can go up as it is packed.
    name: ChunkHash,
    body: ChunkBody,
    members: Vec<Member>,
    /// Of the members with their headers, before compression.
    size: u64,
    has_pieces: bool,
}

impl Packer {
    pub(crate) fn new(chunks: &Arc<ChunkWriter>, tier: Tier) -> Self {
        Self { chunks: chunks.clone(), tier, open_tars: Mutex::default() }
    }

    /// `threads` holds for the tars that this writer begins.
    pub(crate) fn tar_writer(&self, threads: Threads) -> TarWriter<'_> {
        TarWriter { packer: self, threads, tar: None }
    }

    /// Starts the upload of every open tar that no [`TarWriter`] holds.
    pub(crate) fn finish(&self) -> Result<()> {
        let open_tars = std::mem::take(&mut *self.open_tars.lock());
        for tar in open_tars {
            self.upload(tar)?;
        }
        Ok(())
    }

    /// Stores a tar that a sibling has packed. `fill` returns its body, or `None` if that was not the right one.
    pub(super) fn add_whole_tar(
        &self,
        name: ChunkHash,
        members: Vec<Member>,
        fill: impl FnOnce(ChunkBody) -> Result<Option<Body>>,
    ) -> Result<Supplied> {
        let empty_body = self.chunks.committer.begin(BlobId::Chunk(name), KIND, self.tier, Threads::One)?;
        let Some(body) = fill(empty_body)? else { return Ok(Supplied::Changed) };
        for member in &members {
            self.chunks.note_uploading(member.content, member.size);
            self.chunks.committer.count_member(member.size);
        }
        self.submit(name, members, body)?;
        Ok(Supplied::AsHashed)
    }

    fn open_tar(&self, threads: Threads) -> Result<Tar> {
        if let Some(tar) = self.open_tars.lock().pop() {
            return Ok(tar);
        }
        let name = ChunkHash(random());
        let body = self.chunks.committer.begin(BlobId::Chunk(name), KIND, self.tier, threads)?;
        Ok(Tar { name, body, members: Vec::new(), size: 0, has_pieces: false })
    }

    fn upload(&self, tar: Tar) -> Result<()> {
        let Tar { name, mut body, members, size, has_pieces } = tar;
        body.write(bundle::tar_end())?;
        if has_pieces {
            body.write(padding())?;
        }
        self.submit(name, members, body.finish(&self.chunks.writer, size)?)
    }

    fn submit(&self, name: ChunkHash, members: Vec<Member>, body: Body) -> Result<()> {
        let writer = &self.chunks.writer;
        let mut memory = members.len() * size_of::<IndexEntry>();
        if writer.settings.thin_chunks {
            // Thin chunks take many requests, so few tars may be at that stage together.
            memory = memory.max(2 * writer.profile.block_size);
        }
        let chunks = self.chunks.clone();
        let tier = self.tier;
        body.submit(writer, memory, move |body| commit(&chunks, name, &members, body, tier))
    }
}

/// Random bytes, of a random length. A tar with few pieces would otherwise give their lengths away by its own.
fn padding() -> Bytes {
    let length = usize::from(u16::from_le_bytes(random())) % MAX_PADDING;
    Bytes::copy_from_slice(&random::<MAX_PADDING>()[..length])
}

/// The manifest goes first, so that no committed tar lacks one.
fn commit(chunks: &ChunkWriter, tar: ChunkHash, members: &[Member], body: Body, tier: Tier) -> Result<()> {
    let stored_size = body.stored_size();
    bundles::write(&chunks.writer, tar, members)?;
    let options = chunks.committer.options(KIND, Some(stored_size), tier);
    chunks.committer.commit(body, &options)?;
    tracing::debug!(%tar, members = members.len(), stored_size, "committed a tar");
    let mut entries = Vec::with_capacity(members.len());
    for member in members {
        entries.push(IndexEntry { content: member.content, chunk: tar, size: member.size, stored_size, tier });
    }
    chunks.add_tar_to_index(tar, &entries)
}

/// Adds contents to one tar after another. When it is dropped, its unfinished tar goes back to the [`Packer`].
pub(crate) struct TarWriter<'a> {
    packer: &'a Packer,
    threads: Threads,
    tar: Option<Tar>,
}

impl TarWriter<'_> {
    /// Adds a content unless the repository has it. `pieces` must be the very bytes that were hashed.
    pub(crate) fn add_if_new(&mut self, content: ContentHash, pieces: Vec<Bytes>) -> Result<()> {
        let Some(_guard) = self.packer.chunks.lock_if_new(content)? else { return Ok(()) };
        self.add(content, pieces)
    }

    /// The same for a piece of a split file. Returns whether it was new.
    pub(crate) fn add_piece_if_new(&mut self, content: ContentHash, bytes: Bytes) -> Result<bool> {
        let Some(_guard) = self.packer.chunks.lock_if_new(content)? else { return Ok(false) };
        let tar = self.take_tar()?;
        self.add_to(Tar { has_pieces: true, ..tar }, content, vec![bytes])?;
        self.packer.chunks.committer.count_piece();
        Ok(true)
    }

    /// The same for a content that comes from another repository's tar, and so may be a piece.
    pub(super) fn add_padded_if_new(&mut self, content: ContentHash, pieces: Vec<Bytes>) -> Result<()> {
        let Some(_guard) = self.packer.chunks.lock_if_new(content)? else { return Ok(()) };
        self.add_padded(content, pieces)
    }

    /// Adds a member of another tar, whatever the index says. It may be a piece, whose length must not show.
    pub(super) fn add_padded(&mut self, content: ContentHash, pieces: Vec<Bytes>) -> Result<()> {
        let tar = self.take_tar()?;
        let has_pieces = self.packer.chunks.writer.why_no_splitting().is_none();
        self.add_to(Tar { has_pieces, ..tar }, content, pieces)
    }

    /// Adds a content, whatever the index says.
    pub(super) fn add(&mut self, content: ContentHash, pieces: Vec<Bytes>) -> Result<()> {
        let tar = self.take_tar()?;
        self.add_to(tar, content, pieces)
    }

    fn take_tar(&mut self) -> Result<Tar> {
        match self.tar.take() {
            Some(tar) => Ok(tar),
            None => self.packer.open_tar(self.threads),
        }
    }

    /// The tar is put back only on success, so one that fails half way through a member is never committed.
    fn add_to(&mut self, mut tar: Tar, content: ContentHash, pieces: Vec<Bytes>) -> Result<()> {
        let size = pieces.iter().map(|piece| piece.len() as u64).sum();
        let member = Member { content, size };
        if tar.members.is_empty()
            && let Some(first) = pieces.first()
        {
            tar.body.preview(first)?;
        }
        tar.body.write(member.header())?;
        for piece in pieces {
            tar.body.write(piece)?;
        }
        tar.body.write(member.padding())?;
        tar.members.push(member);
        tar.size += bundle::room_for(size);
        self.packer.chunks.note_uploading(content, size);
        self.packer.chunks.committer.count_member(size);
        if tar.size >= TAR_SIZE {
            return self.packer.upload(tar);
        }
        self.tar = Some(tar);
        Ok(())
    }

    /// Uploads a nearly full tar now, so that unrelated files do not top it up.
    pub(crate) fn upload_if_nearly_full(&mut self) -> Result<()> {
        match self.tar.take_if(|tar| tar.size >= NEARLY_FULL) {
            Some(tar) => self.packer.upload(tar),
            None => Ok(()),
        }
    }
}

impl Drop for TarWriter<'_> {
    fn drop(&mut self) {
        if let Some(tar) = self.tar.take() {
            self.packer.open_tars.lock().push(tar);
        }
    }
}
