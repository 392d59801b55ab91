//! The second parallel stage: read and hash the files that need it, and store those that are new and large or many.

use std::io;
use std::sync::Arc;

use anyhow::Result;

use super::batch::{Batch, Entry, Examined, HashedFile, UnreadFile};
use super::context::Context;
use super::grouping::{self, Group, Groups, keep_for};
use crate::format::ContentHash;
use crate::format::attributes::Record;
use crate::monitor::Counter;
use crate::parallel::Ordered;
use crate::platform::{self, FileSystem, FileTime, Kind, Stat};
use crate::repository::Packer;
use crate::source::hash_cache::Row;
use crate::source::reading::ReadError::{self, Unreadable};
use crate::source::reading::{self, FINGERPRINT_VERSION, Hashed, Keep, Kept, SourceFile};
use crate::source::scan::Location;
use crate::source::verdict::{Reliance, Verdict, is_racy};

/// How often a file that changes under us is read before it is left out.
const TRIES: usize = 3;
const DAY: i64 = 86_400;
/// A group's memory is planned from stated sizes, so a file may be longer than that only by a little.
const MOST_UNPLANNED: u64 = 64 << 10;

/// Reads ahead as far as a budget of memory allows.
pub fn batches(
    context: &Arc<Context>,
    examined: impl Iterator<Item = Result<Batch<Examined>>>,
) -> impl Iterator<Item = Result<Batch<Entry>>> {
    let groups = Groups::new(context, examined);
    let context = context.clone();
    // A group can take long, and must not keep the next entries from being examined.
    Ordered::new(groups, grouping::budget(), move |group: Result<Group>| read_group(&context, group?)).on_own_threads()
}

fn read_group(context: &Context, Group { batch, own_tar }: Group) -> Result<Batch<Entry>> {
    let mut items = Vec::with_capacity(batch.items.len());
    let read_all = |mut packer: Option<&mut Packer>| {
        for (location, examined) in batch.items {
            let mut entry = match examined {
                Examined::Settled(entry) => entry,
                Examined::Unread(unread) => read_entry(context, &location, unread)?,
            };
            if let Some(packer) = &mut packer {
                pack(&mut entry, packer)?;
            }
            items.push((location, entry));
        }
        packer.map_or(Ok(()), Packer::close_if_nearly_full)
    };
    match own_tar {
        Some(threads) => context.packers.with(threads, |packer| read_all(Some(packer)))?,
        None => read_all(None)?,
    }
    Ok(Batch { items, stale_rows: batch.stale_rows })
}

/// Hands over a file's content, if it still waits for a tar.
pub fn pack(entry: &mut Entry, packer: &mut Packer) -> Result<()> {
    if let Entry::File(_, file) = entry
        && let Some(bytes) = file.to_pack.take()
    {
        packer.add_unless_held(file.row.content, bytes)?;
    }
    Ok(())
}

fn read_entry(context: &Context, location: &Location, unread: UnreadFile) -> Result<Entry> {
    let UnreadFile { leaf, stat, cached, verdict, seems_stored } = unread;
    let mut reader = Reader { context, location, cached, verdict, stat, length: stat.size, seems_stored, counted: 0 };
    match reader.read_once_for_all_links() {
        Ok(file) => Ok(Entry::File(leaf, file)),
        Err(error) => match error.downcast::<ReadError>()? {
            Unreadable(error) => Ok(Entry::Unreadable(Kind::File, error)),
            ReadError::Stopped(stopped) => Err(stopped.into()),
        },
    }
}

/// Reads one file, again and again if it changes meanwhile.
struct Reader<'a> {
    context: &'a Context,
    location: &'a Location,
    cached: Option<Row>,
    verdict: Verdict,
    stat: Stat,
    length: u64,
    seems_stored: bool,
    counted: u64,
}

impl Reader<'_> {
    fn read_once_for_all_links(&mut self) -> Result<HashedFile> {
        let Some(shared) = self.context.linked_reads.of(&self.stat) else { return self.read() };
        let mut shared = shared.lock();
        if let Some((row, record)) = shared.as_ref().filter(|(row, _)| row.stat.same_signals(&self.stat)) {
            return Ok(self.fully_read(*row, record.clone()));
        }
        let file = self.read()?;
        if !file.row.sampled {
            *shared = Some((file.row, file.record.clone()));
        }
        Ok(file)
    }

    fn read(&mut self) -> Result<HashedFile> {
        for _ in 0..TRIES + usize::from(self.seems_stored) {
            if let Some(file) = self.attempt()? {
                return Ok(file);
            }
            let now = self.location.dir.stat(self.location.name()).map_err(Unreadable)?;
            let has_moved = !now.same_signals(&self.stat);
            if self.verdict.reuses() {
                self.verdict = if has_moved { Verdict::SeenChanging } else { Verdict::FingerprintDiffers };
            }
            if has_moved {
                self.length = now.size;
            }
            self.stat = now;
            self.seems_stored = false;
        }
        Err(Unreadable(io::Error::other("it kept changing while it was being read")).into())
    }

    /// `None` if the file must be read again: it changed, or it proved not to be what it seemed.
    fn attempt(&mut self) -> Result<Option<HashedFile>> {
        let context = self.context;
        let stat = self.stat;
        let native = self.location.file_system == FileSystem::Native;
        // The times of a file that misstates its size say nothing about its content either.
        let racy = is_racy(&stat, native, FileTime::now()) || self.length != stat.size;
        let mut source = SourceFile::open(&self.location.dir, self.location.name(), stat, context.monitor())?;
        source.length = self.length;
        source.size_is_exact = native;
        let xattrs = platform::xattrs_of(&source.file).map_err(Unreadable)?;
        let has_xattrs = !xattrs.is_empty();
        let sparse = platform::has_holes(&source.file, &stat);

        let to_compare = self.cached.filter(|_| self.verdict == Verdict::FingerprintMatches);
        if let Some(cached) = to_compare.filter(|_| reading::is_sampled(stat.size)) {
            if source.fingerprint()? != Some(cached.fingerprint) || !source.held_still()? {
                return Ok(None);
            }
            let row = Row { stat, native, racy, sampled: true, has_xattrs, sparse, ..cached };
            return Ok(Some(HashedFile { row_is_new: row != cached, ..HashedFile::new(row, xattrs, self.verdict) }));
        }

        // A small file costs nothing to keep, and that spares a second read if it has changed after all.
        let Some(Hashed { content, fingerprint, kept }) = self.hash(&source, to_compare.is_some())? else {
            return Ok(None);
        };
        let is_as_cached = self.cached.is_some_and(|cached| cached.content == content);
        if to_compare.is_some() && !is_as_cached {
            self.verdict = Verdict::FingerprintDiffers;
        }
        let is_stored = self.seems_stored && is_as_cached || context.writer.holds(content)?;
        let mut to_pack = None;
        if !is_stored {
            match kept {
                Kept::Bytes(bytes) if self.length < context.repository().settings.bundle_below => to_pack = Some(bytes),
                kept => {
                    if !self.store_large(&source, content, kept)? {
                        return Ok(None);
                    }
                }
            }
        }
        let row = Row {
            stat,
            native,
            racy,
            content,
            fingerprint,
            fingerprint_version: FINGERPRINT_VERSION,
            verified: context.ladder.now,
            sampled: false,
            has_xattrs,
            sparse,
        };
        let record = Record { size: self.length, ..HashedFile::new(row, xattrs, self.verdict).record };
        Ok(Some(HashedFile { to_pack, ..self.fully_read(row, record) }))
    }

    /// `None` if the file changed meanwhile, or has another length than was thought.
    fn hash(&mut self, source: &SourceFile<'_>, may_be_new: bool) -> Result<Option<Hashed>> {
        let context = self.context;
        let keep = if self.length > self.stat.size.saturating_add(MOST_UNPLANNED) {
            Keep::Checksum
        } else {
            keep_for(context, self.length, self.seems_stored && !may_be_new)
        };
        // New content counts once the store has taken it, not as it is hashed.
        let progress = |length| self.count(if self.seems_stored { length } else { 0 });
        let hashed = source.hash(context.repository().hasher(), keep, progress)?;
        if !source.held_still()? {
            return Ok(None);
        }
        if hashed.is_none() {
            self.length = source.measure()?;
        }
        Ok(hashed)
    }

    /// Says whether the content was stored. It is not if the file no longer has the bytes that were hashed.
    fn store_large(&mut self, source: &SourceFile<'_>, content: ContentHash, kept: Kept) -> Result<bool> {
        let writer = &self.context.writer;
        match kept {
            Kept::Nothing => Ok(false),
            Kept::Bytes(bytes) => writer.store_large(content, self.length, |sink| {
                bytes.into_iter().try_for_each(sink)?;
                Ok(true)
            }),
            Kept::Checksum(checksum) => writer.store_large(content, self.length, |sink| {
                source.reread(checksum, |piece| {
                    let length = piece.len() as u64;
                    sink(piece)?;
                    self.count(length);
                    Ok(())
                })
            }),
        }
    }

    /// Compares what a full read gave with what the hash cache had for this path.
    fn fully_read(&self, row: Row, record: Record) -> HashedFile {
        let had_same_signals = |cached: &Row| {
            let is_reliable = row.native && cached.native && !cached.racy && !cached.sampled;
            is_reliable && cached.stat.same_signals(&row.stat)
        };
        let silently_changed = self.cached.filter(|cached| cached.content != row.content && had_same_signals(cached));
        HashedFile {
            row,
            row_is_new: !self.is_cached(&row),
            record,
            verdict: self.verdict,
            to_pack: None,
            silently_was: silently_changed.map(|cached| cached.content),
            counted: self.counted,
        }
    }

    /// Where every run reads everything, a row is not rewritten just to move its date by less than a day.
    fn is_cached(&self, row: &Row) -> bool {
        let Some(cached) = self.cached else { return false };
        let is_recent = (0..DAY).contains(&(row.verified - cached.verified));
        if self.context.ladder.reliance == Reliance::None && is_recent {
            return Row { verified: cached.verified, ..*row } == cached;
        }
        *row == cached
    }

    fn count(&mut self, bytes: u64) {
        let bytes = bytes.min(self.length.saturating_sub(self.counted));
        self.counted += bytes;
        self.context.monitor().add(Counter::BytesDone, bytes);
    }
}
