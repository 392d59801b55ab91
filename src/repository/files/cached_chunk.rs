//! One chunk, which a thread decodes into a scratch file. Each content can be read as soon as it has been verified.

use std::collections::HashMap;
use std::ops::{ControlFlow, Range};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use super::content_reader::{from_chunk_or_copy, wrong_hash};
use super::scratch_file::{Extent, ScratchFile};
use crate::format::ContentHash;
use crate::format::bundle::{TAR_LIMIT, TAR_SIZE};
use crate::format::shard::IndexEntry;
use crate::repository::chunks::{self, ChunkSource};
use crate::repository::{BlobId, Context, Damage, Error, Reader, Result};

/// A content weighs at least this, which bounds the memory that the cache's lists take.
const MIN_CONTENT_WEIGHT: u64 = 4096;
/// Programs repeat a failed read. For this long a damaged chunk is not downloaded again for them.
const DAMAGE_REMEMBERED_FOR: Duration = Duration::from_secs(30);

pub(super) struct CachedChunk {
    blob: BlobId,
    scratch: Arc<ScratchFile>,
    expected_weight: u64,
    progress: Mutex<Progress>,
    changed: Condvar,
}

#[derive(Default)]
struct Progress {
    verified: HashMap<ContentHash, Extent>,
    weight: u64,
    /// The contents that readers are waiting for. Waking them for any other would only cost time.
    awaited: Vec<ContentHash>,
    end: Option<DownloadEnd>,
}

struct DownloadEnd {
    at: Instant,
    /// Why contents may be absent. `None` if the whole chunk was intact.
    error: Option<Error>,
}

impl CachedChunk {
    /// Starts to download the chunk that holds this content. The download ends early if the result is dropped.
    pub(super) fn download(reader: &Arc<Reader>, indexed: IndexEntry) -> Result<Arc<Self>> {
        let scratch = Arc::new(ScratchFile::new(reader)?);
        let chunk = Arc::new(Self {
            blob: BlobId::Chunk(indexed.chunk),
            scratch: scratch.clone(),
            expected_weight: if indexed.is_large() { indexed.size } else { TAR_SIZE },
            progress: Mutex::default(),
            changed: Condvar::new(),
        });
        let reader = reader.clone();
        let target = Arc::downgrade(&chunk);
        let work = move || {
            let outcome = decode(&reader, indexed, &scratch, &target);
            if let Some(chunk) = target.upgrade() {
                chunk.progress.lock().end = Some(DownloadEnd { at: Instant::now(), error: outcome.err() });
                chunk.changed.notify_all();
            }
        };
        std::thread::Builder::new().spawn(work).context("cannot start a download")?;
        Ok(chunk)
    }

    /// Waits until the content has been verified, or is known to be absent.
    pub(super) fn wait_for(&self, content: ContentHash) -> Result<Extent> {
        let mut progress = self.progress.lock();
        loop {
            if let Some(extent) = progress.verified.get(&content) {
                return Ok(*extent);
            }
            if let Some(end) = &progress.end {
                let absence = || Damage::corrupt(self.blob.clone(), "it lacks a content that the index names").into();
                return Err(end.error.clone().unwrap_or_else(absence));
            }
            progress.awaited.push(content);
            self.changed.wait(&mut progress);
        }
    }

    pub(super) fn wait_for_end(&self) {
        self.changed.wait_while(&mut self.progress.lock(), |progress| progress.end.is_none());
    }

    pub(super) fn read(&self, extent: Extent, range: Range<u64>, out: &mut Vec<u8>) -> Result<()> {
        Ok(self.scratch.read(extent, range, out)?)
    }

    pub(super) fn is_downloading(&self) -> bool {
        self.progress.lock().end.is_none()
    }

    /// About how many bytes it takes on disk, or will take.
    pub(super) fn weight(&self) -> u64 {
        let progress = self.progress.lock();
        if progress.end.is_some() { progress.weight } else { progress.weight.max(self.expected_weight) }
    }

    /// Whether the download failed before this content, and another try may succeed.
    pub(super) fn needs_retry_for(&self, content: ContentHash) -> bool {
        let progress = self.progress.lock();
        let Some(DownloadEnd { at, error: Some(error) }) = &progress.end else { return false };
        let is_fresh_damage = matches!(error, Error::Damage(_)) && at.elapsed() < DAMAGE_REMEMBERED_FOR;
        !is_fresh_damage && !progress.verified.contains_key(&content)
    }

    fn add(&self, content: ContentHash, extent: Extent) {
        let mut progress = self.progress.lock();
        progress.verified.insert(content, extent);
        progress.weight += extent.size.max(MIN_CONTENT_WEIGHT);
        if progress.awaited.contains(&content) {
            progress.awaited.clear();
            self.changed.notify_all();
        }
    }
}

/// A content with the wrong hash costs no other content of the chunk.
fn decode(reader: &Reader, indexed: IndexEntry, scratch: &ScratchFile, target: &Weak<CachedChunk>) -> Result<()> {
    let mut appender = scratch.appender();
    let mut is_intact = true;
    from_chunk_or_copy(ChunkSource::of(&indexed), |source| {
        // An earlier try may have broken off within a content, whose bytes must not become the start of the next.
        appender.end_content()?;
        chunks::read(reader, source, |content| {
            let hash = content.hash;
            let limit = content.size.unwrap_or(indexed.size_bound().min(TAR_LIMIT));
            let is_verified = content.read_verified(limit, |bytes| appender.push(bytes))?;
            let extent = appender.end_content()?;
            let Some(chunk) = target.upgrade() else { return Ok(ControlFlow::Break(())) };
            if is_verified {
                chunk.add(hash, extent);
            }
            is_intact &= is_verified;
            Ok(ControlFlow::Continue(()))
        })
    })?;
    if is_intact { Ok(()) } else { Err(wrong_hash(indexed.chunk)) }
}
