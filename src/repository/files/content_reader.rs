//! From a snapshot's entry to the verified bytes of its file.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;

use super::StoredFile;
use super::cache::ChunkCache;
use super::cached_chunk::CachedChunk;
use super::online_check::{OnlineCheck, archived};
use super::oversized::OversizedContent;
use super::scratch_file::Extent;
use crate::format::cutting;
use crate::format::filetree::FileLine;
use crate::format::pieces::Piece;
use crate::format::shard::IndexEntry;
use crate::format::{ChunkHash, ContentHash};
use crate::platform::{self, Kind};
use crate::repository::chunks::ChunkSource;
use crate::repository::trees::{Entry, Pieces};
use crate::repository::{BlobId, Damage, Error, Index, Reader, Result, refuse};

/// The cache takes half of the free space in the state folder, within these bounds. The pieces of one file can
/// alternate between several tars, which would push each other out of a smaller cache.
const MIN_CACHE_BYTES: u64 = 640 << 20;
const MAX_CACHE_BYTES: u64 = 2 << 30;
/// The most that a sink is given at once.
const STEP: u64 = 1 << 20;
/// How far a long read looks ahead for the next chunk to download.
const READ_AHEAD_BYTES: u64 = 64 << 20;
/// Each holds about ten megabytes of memory for every place at which it is being read.
const MAX_OVERSIZED: usize = 4;

/// Reads the files of any snapshot, from any number of threads. It takes no lock and rehydrates nothing.
///
/// It can be kept for as long as the process runs, since it follows what writers add and move.
pub(crate) struct ContentReader {
    pub(super) reader: Arc<Reader>,
    pub(super) index: Index,
    cache: ChunkCache,
    /// A longer content bypasses the cache.
    max_cached_size: u64,
    /// The one that was used last comes first.
    oversized: Mutex<VecDeque<Arc<OversizedContent>>>,
}

/// A content that is known to have the right hash.
enum Verified {
    Zeros { size: u64 },
    Cached { chunk: Arc<CachedChunk>, extent: Extent },
    Oversized { content: Arc<OversizedContent>, size: u64 },
}

impl ContentReader {
    pub(crate) fn new(reader: &Arc<Reader>) -> Result<Self> {
        let free_space = platform::free_space(reader.state.scratch()).unwrap_or(0);
        Self::with_capacity(reader, (free_space / 2).clamp(MIN_CACHE_BYTES, MAX_CACHE_BYTES))
    }

    pub(super) fn with_capacity(reader: &Arc<Reader>, capacity: u64) -> Result<Self> {
        Ok(Self {
            reader: reader.clone(),
            index: Index::open(reader)?,
            cache: ChunkCache::new(reader, capacity),
            max_cached_size: capacity / 2,
            oversized: Mutex::default(),
        })
    }

    /// It reads no chunk, unless the entry has no attributes: only its content then tells the exact size.
    pub(crate) fn open(&self, entry: &Entry) -> Result<StoredFile> {
        if entry.kind != Kind::File {
            refuse!("it is not a regular file");
        }
        if entry.is_left_out() {
            refuse!("it could not be read when the snapshot was made");
        }
        let Some(line) = entry.file() else { refuse!("its filetree is damaged; `arius-run check` says more") };
        let recorded_size = entry.record.as_ref().map(|record| record.size);
        let size = match (line.piece_list(), recorded_size) {
            (Some(top_list), _) => Pieces::open_for_all(&self.reader, top_list)?.size(),
            (None, Some(size)) => size,
            (None, None) => self.verify(line.content)?.size(),
        };
        if let Some(recorded_size) = recorded_size {
            require_size(size, recorded_size)?;
        }
        Ok(StoredFile::new(line, size))
    }

    /// The size of a file that has no attributes. It reads no chunk, so it may be what Arius recorded wrongly.
    #[cfg_attr(not(target_os = "linux"), allow(dead_code, reason = "only `mount` uses it"))]
    pub(crate) fn indexed_size(&self, line: FileLine) -> Result<u64> {
        match line.piece_list() {
            Some(top_list) => Ok(Pieces::open(&self.reader, top_list)?.size()),
            None => Ok(self.locate(line.content)?.size),
        }
    }

    /// Fails with [`Error::Offline`] if any of the file is archived. It reads no chunk.
    ///
    /// Call it before a long read, which would otherwise fail only on reaching that part.
    pub(crate) fn require_online(&self, file: &StoredFile) -> Result<()> {
        let mut check = OnlineCheck::new(self);
        check.add(file.line)?;
        check.finish()
    }

    /// Verifies the first piece, which is all of a file that is stored whole.
    pub(crate) fn verify_start(&self, file: &StoredFile) -> Result<()> {
        if let Some(piece) = file.piece_at(&self.reader, 0)? {
            self.verify_piece(&piece)?;
        }
        Ok(())
    }

    /// Gives `sink` the bytes of `range` in order, as far as the file goes. Only the chunks of that range are read.
    pub(crate) fn read<E: From<Error>>(
        &self,
        file: &StoredFile,
        range: Range<u64>,
        mut sink: impl FnMut(&[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        let end = range.end.min(file.size());
        let mut buffer = Vec::new();
        let mut position = range.start;
        let mut next_look_ahead = position;
        while position < end
            && let Some(piece) = file.piece_at(&self.reader, position)?
        {
            let verified = self.verify_piece(&piece)?;
            if position >= next_look_ahead && end - position > READ_AHEAD_BYTES {
                self.read_ahead(file, position + READ_AHEAD_BYTES);
                next_look_ahead = position + READ_AHEAD_BYTES / 4;
            }
            let piece_end = end.min(piece.offset + piece.size);
            while position < piece_end {
                self.reader.monitor.stop.check().map_err(Error::from)?;
                let step_end = piece_end.min(position + STEP);
                buffer.clear();
                verified.read(position - piece.offset..step_end - piece.offset, &mut buffer)?;
                sink(&buffer)?;
                position = step_end;
            }
        }
        Ok(())
    }

    /// The bytes of `range`, as far as the file goes.
    pub(crate) fn read_to_vec(&self, file: &StoredFile, range: Range<u64>) -> Result<Vec<u8>> {
        let length = range.end.min(file.size()).saturating_sub(range.start);
        let mut bytes = Vec::with_capacity(length as usize);
        self.read(file, range, |more| {
            bytes.extend_from_slice(more);
            Ok::<_, Error>(())
        })?;
        Ok(bytes)
    }

    /// Writes the whole file. The caller's error type can tell a failure of `out` from one of the repository.
    pub(crate) fn write_to<E>(&self, file: &StoredFile, out: &mut dyn Write) -> Result<(), E>
    where
        E: From<Error> + From<io::Error>,
    {
        self.read(file, 0..file.size(), |bytes| out.write_all(bytes).map_err(E::from))
    }

    /// Starts to download the tar that holds this offset of a split file.
    fn read_ahead(&self, file: &StoredFile, offset: u64) {
        // Any failure is met again, and reported, when the read gets there.
        for piece in file.look_up(&self.reader, offset, 1).unwrap_or_default() {
            if !self.is_zeros(&piece)
                && let Ok(indexed) = self.locate(piece.content)
            {
                let _ = self.cache.get(indexed);
            }
        }
    }

    fn is_zeros(&self, piece: &Piece) -> bool {
        self.reader.cutter().is_zeros(piece)
    }

    fn verify_piece(&self, piece: &Piece) -> Result<Verified> {
        if self.is_zeros(piece) {
            return Ok(Verified::Zeros { size: piece.size });
        }
        let verified = self.verify(piece.content)?;
        require_size(verified.size(), piece.size)?;
        Ok(verified)
    }

    fn locate(&self, content: ContentHash) -> Result<IndexEntry> {
        match self.index.get(content) {
            Ok(Some(indexed)) => Ok(indexed),
            // A writer may have added it since the shards were listed.
            Ok(None) | Err(Error::Damage(_)) => {
                self.index.refresh()?;
                self.index.require(content)
            }
            Err(error) => Err(error),
        }
    }

    fn verify(&self, content: ContentHash) -> Result<Verified> {
        let indexed = self.locate(content)?;
        let damage = match self.verify_in(indexed) {
            Err(Error::Damage(damage)) => damage,
            outcome => return outcome,
        };
        // A cleanup may have moved the content to another tar.
        self.index.refresh()?;
        match self.index.get(content)? {
            Some(current) if current.chunk != indexed.chunk => self.verify_in(current),
            _ => Err(damage.into()),
        }
    }

    fn verify_in(&self, indexed: IndexEntry) -> Result<Verified> {
        // Arius may have recorded too small a size, but never too small a stored size.
        if indexed.is_large() && indexed.size.max(indexed.stored_size) > self.max_cached_size {
            let content = self.oversized_content(indexed);
            return Ok(Verified::Oversized { size: content.verified_size()?, content });
        }
        let chunk = self.cache.get(indexed)?;
        Ok(Verified::Cached { extent: chunk.wait_for(indexed.content)?, chunk })
    }

    fn oversized_content(&self, indexed: IndexEntry) -> Arc<OversizedContent> {
        let mut recent = self.oversized.lock();
        let position = recent.iter().position(|content| content.indexed.content == indexed.content);
        let known = position.and_then(|position| recent.remove(position));
        let content = known.unwrap_or_else(|| Arc::new(OversizedContent::new(&self.reader, indexed)));
        recent.push_front(content.clone());
        recent.truncate(MAX_OVERSIZED);
        content
    }
}

impl Drop for ContentReader {
    /// A download that is still ending keeps the reader alive, and may not get to drop it before the process ends.
    fn drop(&mut self) {
        self.reader.cache.save();
    }
}

impl Verified {
    fn size(&self) -> u64 {
        match self {
            Self::Cached { extent, .. } => extent.size,
            Self::Zeros { size } | Self::Oversized { size, .. } => *size,
        }
    }

    fn read(&self, range: Range<u64>, out: &mut Vec<u8>) -> Result<()> {
        match self {
            Self::Zeros { .. } => {
                out.extend_from_slice(&cutting::zeros((range.end - range.start) as usize));
                Ok(())
            }
            Self::Cached { chunk, extent } => chunk.read(*extent, range, out),
            Self::Oversized { content, .. } => content.read(range, out),
        }
    }
}

/// Calls `read` for the chunk itself and, if that is archived or gone, for a copy that a restore has rehydrated.
pub(super) fn from_chunk_or_copy<T>(source: ChunkSource, mut read: impl FnMut(ChunkSource) -> Result<T>) -> Result<T> {
    let error = match read(source) {
        Err(Error::Offline(_)) => archived(),
        Err(missing @ Error::Damage(Damage::Missing(_))) => missing,
        outcome => return outcome,
    };
    match read(ChunkSource { from_copy: true, ..source }) {
        Err(Error::Offline(_) | Error::Damage(Damage::Missing(_))) => Err(error),
        outcome => outcome,
    }
}

fn require_size(stored: u64, recorded: u64) -> Result<()> {
    if stored != recorded {
        refuse!("its content has {stored} bytes where the snapshot says {recorded}");
    }
    Ok(())
}

pub(super) fn wrong_hash(chunk: ChunkHash) -> Error {
    Damage::corrupt(BlobId::Chunk(chunk), "a content in it has the wrong hash").into()
}
