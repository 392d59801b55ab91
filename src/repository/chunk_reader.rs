//! Reading contents out of a chunk, each checked against its hash.

use std::io::{self, Read};
use std::ops::ControlFlow;

use anyhow::Result;

use super::Repository;
use super::blobs::Blame;
use crate::format::bundle::TAR_LIMIT;
use crate::format::{ChunkHash, ContentHash};
use crate::monitor::Counter;

const PIECE: usize = 256 * 1024;

/// One content of a chunk that is being read.
pub struct Content<'a> {
    pub hash: ContentHash,
    /// What a tar's header says.
    pub size: Option<u64>,
    repository: &'a Repository,
    reader: &'a mut dyn Read,
    buffer: &'a mut [u8],
    blame: &'a Blame,
}

impl Content<'_> {
    /// Hands over the bytes, and says whether they have the right hash. Reading ends once there are over `limit`.
    pub fn pour(self, limit: u64, mut sink: impl FnMut(&[u8])) -> Result<bool> {
        let (mut hasher, mut total) = (self.repository.hasher().clone(), 0);
        loop {
            self.repository.monitor.stop.check()?;
            let length = self.reader.read(self.buffer).map_err(|error| self.blame.on(error))?;
            total += length as u64;
            if length == 0 || total > limit {
                return Ok(length == 0 && hasher.finish::<ContentHash>() == self.hash);
            }
            hasher.update(&self.buffer[..length]);
            sink(&self.buffer[..length]);
        }
    }
}

impl Repository {
    /// Reads the chunk `hash` from the blob `name`, which is the chunk itself or a rehydrated copy.
    pub fn read_chunk(
        &self,
        hash: ChunkHash,
        name: &str,
        is_large: bool,
        mut visit: impl FnMut(Content<'_>) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        self.monitor.add(Counter::ChunksRead, 1);
        let mut plain = self.open_blob(name)?;
        let (blame, buffer) = (&plain.blame, &mut vec![0; PIECE][..]);
        if is_large {
            let reader = &mut plain.reader;
            return visit(Content { hash: hash.own_content(), size: None, repository: self, reader, buffer, blame })
                .map(drop);
        }
        let mut tar = tar::Archive::new(&mut plain.reader);
        // Raw entries skip pax headers unread, whatever size they claim. A hash always fits the plain name field.
        for member in tar.entries().map_err(|error| blame.on(error))?.raw(true) {
            self.monitor.stop.check()?;
            let mut member = member.map_err(|error| blame.on(error))?;
            if member.raw_file_position().saturating_add(member.size()) > TAR_LIMIT {
                return Err(blame.on(format!("it is longer than the limit of {TAR_LIMIT} bytes for a tar")));
            }
            let hash =
                ContentHash::parse(member.header().path_bytes()).filter(|_| member.header().entry_type().is_file());
            let Some(hash) = hash else { continue };
            let size = Some(member.size());
            if visit(Content { hash, size, repository: self, reader: &mut member, buffer, blame })?.is_break() {
                return Ok(());
            }
        }
        // Reading on to the end shows a body that was cut after its last member.
        io::copy(&mut tar.into_inner().take(1 << 20), &mut io::sink()).map_err(|error| blame.on(error))?;
        Ok(())
    }
}
