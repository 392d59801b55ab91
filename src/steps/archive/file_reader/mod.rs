//! Reads one file, again if it changes meanwhile, and compares what it finds with the hash cache.

mod storing;

use std::io;

use super::context::RunContext;
use super::failure::Failure;
use super::pack::GroupPacker;
use super::split_policy::{FileFacts, LastFile, Method};
use super::stages::{HashedFile, Ingested, Steadiness, UnreadFile};
use crate::format::pieces::PieceSize;
use crate::format::{ContentHash, TreeHash};
use crate::monitor::Counter;
use crate::platform::{self, FileSystem, FileTime, Kind, Stat};
use crate::repository::{BlobId, Result};
use crate::source::hash_cache::CacheRow;
use crate::source::reading::{self, FINGERPRINT_VERSION, SourceFile};
use crate::source::scan::EntryLocation;
use crate::source::verdict::{CacheTrust, Verdict, is_racy};

/// How often a file that changes under us is read. The last read is stored as it is.
const TRIES: usize = 3;
/// A file this long is worth a second stat before its first read, which may come long after the scan's.
const WORTH_FRESH_STAT: u64 = 1 << 20;
const DAY_SECONDS: i64 = 86_400;

pub(super) fn ingest(
    context: &RunContext,
    location: &EntryLocation,
    file: UnreadFile,
    packer: &mut GroupPacker<'_>,
) -> Result<Ingested> {
    let UnreadFile { leaf, stat, cached, verdict, seems_stored, cached_piece_size, last } = file;
    let mut reader = FileReader {
        context,
        location,
        cached,
        cached_piece_size,
        last: last.map(|last| *last),
        verdict,
        stat,
        has_fresh_stat: false,
        length: stat.size,
        seems_stored,
        is_changing: false,
        differs_from_cache: false,
        tries_left: TRIES,
        counted_bytes: 0,
    };
    match reader.read_once_for_all_links(packer) {
        Ok(file) => Ok(Ingested::File(leaf, Box::new(file))),
        Err(Failure::File(error)) => Ok(Ingested::Unreadable(Kind::File, error)),
        Err(Failure::Run(error)) => Err(error),
    }
}

struct FileReader<'a> {
    context: &'a RunContext,
    location: &'a EntryLocation,
    cached: Option<CacheRow>,
    cached_piece_size: Option<PieceSize>,
    last: Option<LastFile>,
    verdict: Verdict,
    stat: Stat,
    /// `stat` was taken just before the file was opened.
    has_fresh_stat: bool,
    /// How many bytes the file is expected to give. On FUSE that need not be its stated size.
    length: u64,
    seems_stored: bool,
    is_changing: bool,
    /// A read gave other bytes than the hash cache has. Only a hash in the same form as the cached one can show that.
    differs_from_cache: bool,
    tries_left: usize,
    counted_bytes: u64,
}

impl FileReader<'_> {
    fn read_once_for_all_links(&mut self, packer: &mut GroupPacker<'_>) -> Result<HashedFile, Failure> {
        let Some(shared) = self.context.linked_reads.of(&self.stat) else { return self.read(packer) };
        let mut shared = shared.lock();
        if let Some(file) = &*shared
            && file.row.stat.same_signals(&self.stat)
        {
            self.differs_from_cache = file.content_before_silent_change.is_some();
            return Ok(self.compared_with_cache(file.clone()));
        }
        let file = self.read(packer)?;
        if !file.row.sampled && file.steadiness == Steadiness::Steady {
            *shared = Some(file.clone());
        }
        Ok(file)
    }

    fn read(&mut self, packer: &mut GroupPacker<'_>) -> Result<HashedFile, Failure> {
        // The first try retains nothing of a file that seems stored, so it cannot store one that proves new.
        if self.seems_stored {
            self.tries_left += 1;
        }
        if self.stat.size >= WORTH_FRESH_STAT {
            self.refresh_stat()?;
        }
        while self.tries_left > 0 {
            self.tries_left -= 1;
            if let Some(file) = self.try_once(packer)? {
                return Ok(file);
            }
            self.refresh_stat()?;
            if self.verdict.reuses() {
                self.verdict = Verdict::FingerprintDiffers;
            }
            if self.seems_stored {
                self.is_changing = true;
                self.seems_stored = false;
            }
        }
        let mut cause = "it kept changing while it was being read".to_owned();
        if let Some(reason) = self.context.writer().why_no_splitting() {
            cause += &format!(", and so big a file can be stored as read only in pieces: {reason}");
        }
        Err(Failure::File(io::Error::other(cause)))
    }

    fn refresh_stat(&mut self) -> Result<(), Failure> {
        let now = self.location.dir.stat(self.location.name()).map_err(Failure::File)?;
        if !now.same_signals(&self.stat) {
            self.length = now.size;
            self.is_changing = true;
            self.seems_stored = false;
            if self.verdict.reuses() {
                self.verdict = Verdict::SeenChanging;
            }
        }
        self.stat = now;
        self.has_fresh_stat = true;
        Ok(())
    }

    /// `None` if the file must be read again: it changed, or it proved not to be what it seemed.
    fn try_once(&mut self, packer: &mut GroupPacker<'_>) -> Result<Option<HashedFile>, Failure> {
        let context = self.context;
        let stat = self.stat;
        let native = self.location.file_system == FileSystem::Native;
        // The times of a file that misstates its size say nothing about its content either.
        let racy = is_racy(&stat, native, FileTime::now()) || self.length != stat.size;
        let mut source = SourceFile::open(&self.location.dir, self.location.name(), stat, context.monitor())?;
        source.length = self.length;
        source.size_is_exact = native;
        let xattrs = platform::xattrs_of(&source.file).map_err(Failure::File)?;
        let has_xattrs = !xattrs.is_empty();
        let sparse = platform::has_holes(&source.file, &stat);

        if let Some(cached) = self.cached
            && self.verdict == Verdict::FingerprintMatches
            && reading::is_sampled(stat.size)
        {
            if source.fingerprint()? != Some(cached.fingerprint) || !source.is_unchanged()? {
                return Ok(None);
            }
            let row = CacheRow { stat, native, racy, sampled: true, has_xattrs, sparse, ..cached };
            let mut file = HashedFile::from_cache(row, self.cached_piece_size, xattrs, self.verdict);
            file.row_is_new = row != cached;
            return Ok(Some(file));
        }

        let stored = match self.method(&source)? {
            Method::Split(piece_size) => self.store_split(&source, piece_size)?,
            Method::SplitUnlessKnown(piece_size) => self.store_whole(&source, Some(piece_size), packer)?,
            Method::Whole => self.store_whole(&source, None, packer)?,
        };
        let Some(stored) = stored else { return Ok(None) };
        if self.verdict == Verdict::FingerprintMatches && !self.is_as_cached(stored.content) {
            self.verdict = Verdict::FingerprintDiffers;
        }
        let row = CacheRow {
            stat,
            native,
            racy: racy || stored.steadiness != Steadiness::Steady,
            content: stored.content,
            fingerprint: stored.fingerprint,
            fingerprint_version: FINGERPRINT_VERSION,
            verified: context.reuse_policy.now,
            sampled: false,
            has_xattrs,
            sparse,
            piece_size: stored.piece_size,
        };
        let mut file = HashedFile::from_cache(row, stored.piece_size, xattrs, self.verdict);
        file.record.size = stored.length;
        file.steadiness = stored.steadiness;
        Ok(Some(self.compared_with_cache(file)))
    }

    fn method(&self, source: &SourceFile<'_>) -> Result<Method> {
        let policy = &self.context.split_policy;
        if let Some(cached) = &self.cached
            && self.context.peers.any()
            && !self.seems_stored
            && cached.stat.same_signals(&self.stat)
        {
            return Ok(policy.as_cached(cached));
        }
        match self.cached_piece_size {
            Some(piece_size) if policy.may_split(self.length) => Ok(Method::Split(piece_size)),
            _ if self.seems_stored => Ok(Method::Whole),
            _ => {
                let name = self.location.name();
                policy.choose(self.context, &FileFacts { name, source, last: self.last, is_changing: self.is_changing })
            }
        }
    }

    fn is_as_cached(&self, content: ContentHash) -> bool {
        self.cached.is_some_and(|cached| cached.content == content)
    }

    /// Whether the hash cache has a hash of the whole file, and not that of a piece list.
    fn is_cached_whole(&self) -> bool {
        let Some(cached) = self.cached else { return false };
        let is_known_whole = self.seems_stored || !self.context.split_policy.may_split(cached.stat.size);
        is_known_whole
            && cached.piece_size.is_none()
            && !self.context.trees.has(&BlobId::Tree(TreeHash(cached.content.0)))
    }

    /// Compares what a full read gave with what the hash cache had for this path.
    fn compared_with_cache(&self, mut file: HashedFile) -> HashedFile {
        let row = file.row;
        file.content_before_silent_change = None;
        if let Some(cached) = self.cached
            && self.differs_from_cache
            && file.steadiness == Steadiness::Steady
        {
            let signals_are_reliable = row.native && cached.native && !cached.racy && !cached.sampled;
            if signals_are_reliable && cached.stat.same_signals(&row.stat) && cached.content != row.content {
                file.content_before_silent_change = Some(cached.content);
            }
        }
        file.row_is_new = !self.is_cached(&row);
        file.verdict = self.verdict;
        file.counted_bytes = self.counted_bytes;
        file
    }

    /// Where every run reads everything, a row is not rewritten just to move its date by less than a day.
    fn is_cached(&self, row: &CacheRow) -> bool {
        let Some(cached) = self.cached else { return false };
        let is_recent = (0..DAY_SECONDS).contains(&(row.verified - cached.verified));
        if self.context.reuse_policy.cache_trust == CacheTrust::None && is_recent {
            return CacheRow { verified: cached.verified, ..*row } == cached;
        }
        *row == cached
    }

    fn count(&mut self, bytes: u64) {
        let bytes = bytes.min(self.length.saturating_sub(self.counted_bytes));
        self.counted_bytes += bytes;
        self.context.monitor().add(Counter::BytesDone, bytes);
    }
}
