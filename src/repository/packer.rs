//! Packs small contents into tars, in the order in which they come.

use std::sync::Arc;

use anyhow::Result;
use bytes::Bytes;
use parking_lot::Mutex;

use super::ChunkWriter;
use super::body::{BodyWriter, Threads};
use crate::cost::Tier;
use crate::format::bundle::{self, Member};
use crate::format::layout::{self, ChunkKind};
use crate::format::shard::IndexEntry;
use crate::format::{ChunkHash, ContentHash};
use crate::platform::random;

/// Lets several threads pack at once. A tar that one leaves open, the next fills up.
pub struct Packers {
    writer: Arc<ChunkWriter>,
    tier: Tier,
    idle: Mutex<Vec<Tar>>,
}

impl Packers {
    pub fn new(writer: &Arc<ChunkWriter>, tier: Tier) -> Self {
        Self { writer: writer.clone(), tier, idle: Mutex::default() }
    }

    /// `threads` holds for the tars that `work` begins.
    pub fn with(&self, threads: Threads, work: impl FnOnce(&mut Packer) -> Result<()>) -> Result<()> {
        let mut packer = Packer { threads, open: self.idle.lock().pop(), ..Packer::new(&self.writer, self.tier) };
        let outcome = work(&mut packer);
        self.idle.lock().extend(packer.open);
        outcome
    }

    /// Hands every open tar over to be committed. No thread may be packing.
    pub fn close(&self) -> Result<()> {
        while !self.idle.lock().is_empty() {
            self.with(Threads::One, Packer::close)?;
        }
        Ok(())
    }
}

pub struct Packer {
    writer: Arc<ChunkWriter>,
    tier: Tier,
    threads: Threads,
    open: Option<Tar>,
}

struct Tar {
    /// Random, so that the tar can go up as it is packed.
    name: ChunkHash,
    /// `None` on a dry run.
    body: Option<BodyWriter>,
    members: Vec<Member>,
    size: u64,
}

impl Packer {
    pub fn new(writer: &Arc<ChunkWriter>, tier: Tier) -> Self {
        Self { writer: writer.clone(), tier, threads: Threads::All, open: None }
    }

    pub fn add_unless_held(&mut self, content: ContentHash, pieces: Vec<Bytes>) -> Result<()> {
        self.writer.clone().unless_held(content, || self.add(content, pieces)).map(drop)
    }

    /// `pieces` must be the very bytes that were hashed.
    pub fn add(&mut self, content: ContentHash, pieces: Vec<Bytes>) -> Result<()> {
        // A tar that fails half way through a member is dropped, so that it can never be committed.
        let mut tar = self.open.take().map_or_else(|| self.begin(), Ok)?;
        let member = Member { content, size: pieces.iter().map(|piece| piece.len() as u64).sum() };
        if let Some(body) = &mut tar.body {
            [member.header()]
                .into_iter()
                .chain(pieces)
                .chain([member.padding()])
                .try_for_each(|piece| body.write(piece))?;
        }
        tar.members.push(member);
        tar.size += bundle::room_for(member.size);
        self.writer.note_under_way(content, member.size, true);
        if self.open.insert(tar).size >= bundle::TAR_SIZE { self.close() } else { Ok(()) }
    }

    fn begin(&self) -> Result<Tar> {
        let name = ChunkHash(random());
        let mut body = None;
        if !self.writer.dry_run {
            body = Some(self.writer.begin_chunk(layout::chunk(name), None, self.threads)?);
        }
        Ok(Tar { name, body, members: Vec::new(), size: 0 })
    }

    /// A few members more would come from far away in the source, and are better off with their neighbours.
    pub fn close_if_nearly_full(&mut self) -> Result<()> {
        if self.open.as_ref().is_some_and(|tar| tar.size >= bundle::TAR_SIZE / 8 * 7) { self.close() } else { Ok(()) }
    }

    /// Hands the open tar over to be committed.
    pub fn close(&mut self) -> Result<()> {
        let Some(Tar { name, body, members, size }) = self.open.take() else { return Ok(()) };
        let (writer, tier) = (self.writer.clone(), self.tier);
        let entries = move |members: &[Member], stored_size| -> Vec<_> {
            let entry = |member: &Member| IndexEntry {
                content: member.content,
                chunk: name,
                size: member.size,
                stored_size,
                tier,
            };
            members.iter().map(entry).collect()
        };
        let Some(mut body) = body else {
            writer.note_chunk(size);
            return writer.index_tar(name, &entries(&members, size));
        };
        body.write(bundle::tar_end())?;
        let body = body.finish()?;
        let repository = &self.writer.repository;
        // Thin chunks take many requests, so few tars may be at that stage together.
        let weight = if repository.settings.thin_chunks { 2 * repository.profile.block_size } else { 0 };
        body.submit(repository, weight.max(members.len() * size_of::<IndexEntry>()), move |body| {
            let stored_size = body.size;
            writer.repository.write_bundle(name, &members)?;
            body.commit(&writer.chunk_options(ChunkKind::Tar { ours: true }, stored_size, tier))?;
            writer.note_chunk(stored_size);
            writer.index_tar(name, &entries(&members, stored_size))
        })
    }
}
