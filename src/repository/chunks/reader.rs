//! Reading contents out of a chunk, each checked against its hash.

use std::collections::HashSet;
use std::io::{self, Read};
use std::ops::ControlFlow;
use std::path::Path;

use crate::format::bundle::TAR_LIMIT;
use crate::format::shard::IndexEntry;
use crate::format::{ChunkHash, ContentHash, Malformed};
use crate::monitor::Counter;
use crate::repository::blobs::{Plaintext, ReadFailures};
use crate::repository::{BlobId, Error, Reader, Result};
use crate::store;

const PIECE: usize = 256 * 1024;
/// How much may follow a tar's last member.
const MAX_TAR_END_BYTES: u64 = 1 << 20;

/// Which chunk to read, as what, and from where.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ChunkSource {
    pub hash: ChunkHash,
    /// It is one content, and not a tar.
    pub is_large: bool,
    /// Read its rehydrated copy.
    pub from_copy: bool,
}

impl ChunkSource {
    pub(crate) fn large(hash: ChunkHash) -> Self {
        Self { hash, is_large: true, from_copy: false }
    }

    pub(crate) fn tar(hash: ChunkHash) -> Self {
        Self { hash, is_large: false, from_copy: false }
    }

    pub(crate) fn of(entry: &IndexEntry) -> Self {
        Self { hash: entry.chunk, is_large: entry.is_large(), from_copy: false }
    }

    pub(crate) fn blob(&self) -> BlobId {
        if self.from_copy { BlobId::RehydratedCopy(self.hash) } else { BlobId::Chunk(self.hash) }
    }
}

/// One content of a chunk that is being read.
pub(crate) struct Content<'a> {
    pub hash: ContentHash,
    /// What a tar's header says. A large chunk has no header.
    pub size: Option<u64>,
    reader: &'a Reader,
    bytes: &'a mut dyn Read,
    buffer: &'a mut [u8],
    failures: &'a ReadFailures,
}

impl Content<'_> {
    /// Gives `sink` the bytes, and returns whether they have the right hash. More than `limit` bytes are wrong ones.
    pub(crate) fn read_verified(self, limit: u64, mut sink: impl FnMut(&[u8])) -> Result<bool> {
        self.try_read_verified(limit, |piece| {
            sink(piece);
            Ok(())
        })
    }

    /// The same, for a sink that can fail.
    pub(crate) fn try_read_verified(self, limit: u64, mut sink: impl FnMut(&[u8]) -> Result<()>) -> Result<bool> {
        let mut hasher = self.reader.hasher().clone();
        let mut total = 0;
        loop {
            self.reader.monitor.stop.check()?;
            let length = self.bytes.read(self.buffer).map_err(|error| self.failures.classify(error))?;
            if length == 0 {
                return Ok(hasher.finish::<ContentHash>() == self.hash);
            }
            total += length as u64;
            if total > limit {
                return Ok(false);
            }
            hasher.update(&self.buffer[..length]);
            sink(&self.buffer[..length])?;
        }
    }
}

/// Shows `visit` each content of a chunk, until it breaks. A content that it does not read is skipped.
pub(crate) fn read(
    reader: &Reader,
    source: ChunkSource,
    mut visit: impl FnMut(Content<'_>) -> Result<ControlFlow<()>>,
) -> Result<()> {
    reader.monitor.add(Counter::ChunksRead, 1);
    let Plaintext { reader: mut bytes, failures, .. } = reader.open_blob(&source.blob())?;
    let mut buffer = vec![0; PIECE];
    if source.is_large {
        let hash = source.hash.own_content();
        let content = Content { hash, size: None, reader, bytes: &mut bytes, buffer: &mut buffer, failures: &failures };
        // There is nothing after the one content, whatever the visitor answers.
        let _ = visit(content)?;
        return Ok(());
    }

    let mut tar = tar::Archive::new(&mut bytes);
    let members = tar.entries().map_err(|error| failures.classify(error))?;
    // Raw entries skip pax headers unread, whatever size they claim. A hash always fits the plain name field.
    for member in members.raw(true) {
        reader.monitor.stop.check()?;
        let mut member = member.map_err(|error| failures.classify(error))?;
        if member.raw_file_position().saturating_add(member.size()) > TAR_LIMIT {
            let problem = Malformed(format!("it is longer than the limit of {TAR_LIMIT} bytes for a tar"));
            return Err(failures.classify(problem));
        }
        if !member.header().entry_type().is_file() {
            continue;
        }
        let Some(hash) = ContentHash::parse(member.header().path_bytes()) else { continue };
        let size = Some(member.size());
        let content = Content { hash, size, reader, bytes: &mut member, buffer: &mut buffer, failures: &failures };
        if visit(content)?.is_break() {
            return Ok(());
        }
    }
    // Reading on to the end shows a body that was cut after its last member.
    let mut end = tar.into_inner().take(MAX_TAR_END_BYTES);
    io::copy(&mut end, &mut io::sink()).map_err(|error| failures.classify(error))?;
    Ok(())
}

/// Drops a chunk from the page cache, if the repository is a folder. This is a hint, so it cannot fail.
pub(crate) fn uncache(reader: &Reader, source: ChunkSource) {
    if let Some(folder) = reader.folder() {
        store::folder::uncache(folder, &source.blob().to_string());
    }
}

/// Reads a chunk of the repository at `folder` from the disk itself, and returns the contents that have the right
/// hash. A chunk with damage anywhere gives none. `None` if the chunk could not be dropped from the page cache.
pub(crate) fn read_back(reader: &Reader, folder: &Path, source: ChunkSource) -> Result<Option<HashSet<ContentHash>>> {
    if let Err(error) = store::folder::drop_from_page_cache(folder, &source.blob().to_string()) {
        tracing::debug!(%error, "cannot read a chunk back");
        return Ok(None);
    }
    let mut verified = HashSet::new();
    let outcome = read(reader, source, |content| {
        let hash = content.hash;
        // The bytes go nowhere, so they need no limit.
        if content.read_verified(u64::MAX, |_| {})? {
            verified.insert(hash);
        }
        Ok(ControlFlow::Continue(()))
    });
    match outcome {
        Ok(()) => Ok(Some(verified)),
        Err(Error::Damage(_)) => Ok(Some(HashSet::new())),
        Err(error) => Err(error),
    }
}
