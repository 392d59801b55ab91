//! Reads, hashes and stores one file, again and again if it changes meanwhile.

use std::io;

use super::context::RunContext;
use super::grouping::what_to_retain;
use super::pack::GroupPacker;
use super::stages::{HashedFile, Ingested, UnreadFile, file_record};
use crate::format::attributes::Record;
use crate::monitor::Counter;
use crate::platform::{self, FileSystem, FileTime, Kind, Stat};
use crate::repository::chunks::{self, Sink, Supplied};
use crate::repository::{self, Result};
use crate::source::hash_cache::CacheRow;
use crate::source::reading::{self, FINGERPRINT_VERSION, Hashed, ReadError, Retain, Retained, SourceFile};
use crate::source::scan::EntryLocation;
use crate::source::verdict::{CacheTrust, Verdict, is_racy};

/// How often a file that changes under us is read before it is left out.
const TRIES: usize = 3;
const DAY_SECONDS: i64 = 86_400;
/// A group's memory is planned from stated sizes, so a file may be longer than that only by a little.
const MAX_UNPLANNED: u64 = 64 << 10;

pub(super) fn ingest(
    context: &RunContext,
    location: &EntryLocation,
    file: UnreadFile,
    packer: &mut GroupPacker<'_>,
) -> Result<Ingested> {
    let UnreadFile { leaf, stat, cached, verdict, seems_stored } = file;
    let length = stat.size;
    let mut reader = FileReader { context, location, cached, verdict, stat, length, seems_stored, counted_bytes: 0 };
    match reader.read_once_for_all_links(packer) {
        Ok(file) => Ok(Ingested::File(leaf, file)),
        Err(Failure::File(error)) => Ok(Ingested::Unreadable(Kind::File, error)),
        Err(Failure::Run(error)) => Err(error),
    }
}

enum Failure {
    /// This one file cannot be read, and the run goes on without it.
    File(io::Error),
    Run(repository::Error),
}

impl From<ReadError> for Failure {
    fn from(error: ReadError) -> Self {
        match error {
            ReadError::Unreadable(error) => Self::File(error),
            ReadError::Stopped(stopped) => Self::Run(stopped.into()),
        }
    }
}

impl From<repository::Error> for Failure {
    fn from(error: repository::Error) -> Self {
        Self::Run(error)
    }
}

struct FileReader<'a> {
    context: &'a RunContext,
    location: &'a EntryLocation,
    cached: Option<CacheRow>,
    verdict: Verdict,
    stat: Stat,
    /// How many bytes the file is expected to give. On FUSE that need not be its stated size.
    length: u64,
    seems_stored: bool,
    counted_bytes: u64,
}

impl FileReader<'_> {
    fn read_once_for_all_links(&mut self, packer: &mut GroupPacker<'_>) -> Result<HashedFile, Failure> {
        let Some(shared) = self.context.linked_reads.of(&self.stat) else { return self.read(packer) };
        let mut shared = shared.lock();
        if let Some((row, record)) = &*shared
            && row.stat.same_signals(&self.stat)
        {
            return Ok(self.fully_read(*row, record.clone()));
        }
        let file = self.read(packer)?;
        if !file.row.sampled {
            *shared = Some((file.row, file.record.clone()));
        }
        Ok(file)
    }

    fn read(&mut self, packer: &mut GroupPacker<'_>) -> Result<HashedFile, Failure> {
        // The first try retains nothing of a file that seems stored, so it cannot store one that proves new.
        let tries = if self.seems_stored { TRIES + 1 } else { TRIES };
        for _ in 0..tries {
            if let Some(file) = self.try_once(packer)? {
                return Ok(file);
            }
            let now = self.location.dir.stat(self.location.name()).map_err(Failure::File)?;
            let has_changed = !now.same_signals(&self.stat);
            if self.verdict.reuses() {
                self.verdict = if has_changed { Verdict::SeenChanging } else { Verdict::FingerprintDiffers };
            }
            if has_changed {
                self.length = now.size;
            }
            self.stat = now;
            self.seems_stored = false;
        }
        Err(Failure::File(io::Error::other("it kept changing while it was being read")))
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

        let awaits_fingerprint = self.verdict == Verdict::FingerprintMatches;
        if let Some(cached) = self.cached
            && awaits_fingerprint
            && reading::is_sampled(stat.size)
        {
            if source.fingerprint()? != Some(cached.fingerprint) || !source.is_unchanged()? {
                return Ok(None);
            }
            let row = CacheRow { stat, native, racy, sampled: true, has_xattrs, sparse, ..cached };
            let mut file = HashedFile::from_cache(row, xattrs, self.verdict);
            file.row_is_new = row != cached;
            return Ok(Some(file));
        }

        // A file that is too small to sample costs nothing to retain, which spares a second read if it has changed.
        let expects_known_content = self.seems_stored && !awaits_fingerprint;
        let Some(hashed) = self.hash(&source, expects_known_content)? else { return Ok(None) };
        let Hashed { content, fingerprint, .. } = hashed;
        let is_as_cached = self.cached.is_some_and(|cached| cached.content == content);
        if awaits_fingerprint && !is_as_cached {
            self.verdict = Verdict::FingerprintDiffers;
        }
        let is_stored = (self.seems_stored && is_as_cached) || context.chunks.has(content)?;
        if !is_stored && self.store(&source, hashed, packer)? == Supplied::Changed {
            return Ok(None);
        }
        let row = CacheRow {
            stat,
            native,
            racy,
            content,
            fingerprint,
            fingerprint_version: FINGERPRINT_VERSION,
            verified: context.reuse_policy.now,
            sampled: false,
            has_xattrs,
            sparse,
        };
        let mut record = file_record(&row, xattrs);
        record.size = self.length;
        Ok(Some(self.fully_read(row, record)))
    }

    /// `None` if the file changed meanwhile, or has another length than was thought.
    fn hash(&mut self, source: &SourceFile<'_>, expects_known_content: bool) -> Result<Option<Hashed>, ReadError> {
        let context = self.context;
        let retain = if self.length > self.stat.size.saturating_add(MAX_UNPLANNED) {
            Retain::Checksum
        } else {
            what_to_retain(context, self.length, expects_known_content)
        };
        // New content counts once the store has taken it, not as it is hashed.
        let counts_now = self.seems_stored;
        let hashed = source.hash(context.writer().hasher(), retain, |length| {
            if counts_now {
                self.count(length);
            }
        })?;
        if !source.is_unchanged()? {
            return Ok(None);
        }
        if hashed.is_none() {
            self.length = source.measure()?;
        }
        Ok(hashed)
    }

    fn store(
        &mut self,
        source: &SourceFile<'_>,
        hashed: Hashed,
        packer: &mut GroupPacker<'_>,
    ) -> Result<Supplied, Failure> {
        let context = self.context;
        let content = hashed.content;
        match hashed.retained {
            // The file was expected to be unchanged, and is not.
            Retained::Nothing => Ok(Supplied::Changed),
            Retained::Bytes(pieces) if self.length < context.writer().settings.bundle_below => {
                packer.add(content, pieces)?;
                Ok(Supplied::AsHashed)
            }
            Retained::Bytes(pieces) => chunks::store_large(&context.chunks, content, self.length, |sink| {
                for piece in pieces {
                    sink(piece)?;
                }
                Ok(Supplied::AsHashed)
            }),
            Retained::Checksum(checksum) => {
                chunks::store_large(&context.chunks, content, self.length, |sink| self.reread(source, checksum, sink))
            }
        }
    }

    fn reread(&mut self, source: &SourceFile<'_>, checksum: u128, sink: Sink<'_>) -> Result<Supplied, Failure> {
        let is_as_hashed = source.reread(checksum, |piece| -> Result<(), Failure> {
            let length = piece.len() as u64;
            sink(piece)?;
            self.count(length);
            Ok(())
        })?;
        Ok(if is_as_hashed { Supplied::AsHashed } else { Supplied::Changed })
    }

    /// Compares what a full read gave with what the hash cache had for this path.
    fn fully_read(&self, row: CacheRow, record: Record) -> HashedFile {
        let mut content_before_silent_change = None;
        if let Some(cached) = self.cached {
            let signals_are_reliable = row.native && cached.native && !cached.racy && !cached.sampled;
            if signals_are_reliable && cached.stat.same_signals(&row.stat) && cached.content != row.content {
                content_before_silent_change = Some(cached.content);
            }
        }
        HashedFile {
            row,
            row_is_new: !self.is_cached(&row),
            record,
            verdict: self.verdict,
            content_before_silent_change,
            counted_bytes: self.counted_bytes,
        }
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
