//! The second parallel stage: read and hash the files that need it, and store those that are new and large or many.

use std::io;
use std::sync::Arc;

use anyhow::Result;

use super::examine::{Batch, Context, Fate, File, Item, Unread};
use super::grouping::{self, Group, Groups, keep_for};
use crate::monitor::Counter;
use crate::parallel::Ordered;
use crate::platform::{self, FileSystem, FileTime, Stat};
use crate::repository::Packer;
use crate::source::hash_cache::Row;
use crate::source::reading::{self, FINGERPRINT_VERSION, Hashed, Keep, Kept, SourceFile, Unreadable};
use crate::source::scan::Found;
use crate::source::verdict::{Reliance, Verdict, is_racy};

/// How often a file that changes under us is read before it is left out.
const TRIES: usize = 3;
const DAY: i64 = 86_400;

/// Reads ahead as far as a budget of memory allows.
pub fn batches(
    context: &Arc<Context>,
    examined: impl Iterator<Item = Result<Batch>>,
) -> impl Iterator<Item = Result<Batch>> {
    let (groups, context) = (Groups::new(context, examined), context.clone());
    let read_group = move |group: Result<Group>| {
        let Group { mut batch, own_tar } = group?;
        if let Some(threads) = own_tar {
            context.packers.with(threads, |packer| {
                read_all(&context, &mut batch.items, Some(packer))?;
                packer.close_if_nearly_full()
            })?;
        } else {
            read_all(&context, &mut batch.items, None)?;
        }
        Ok(batch)
    };
    // A group can take long, and must not keep the next entries from being examined.
    Ordered::new(groups, grouping::budget(), read_group).on_own_threads()
}

fn read_all(context: &Context, items: &mut [Item], mut packer: Option<&mut Packer>) -> Result<()> {
    for Item { found, fate } in items {
        if let Fate::Unread(unread) = fate {
            *fate = match read(context, found, unread) {
                Ok(file) => Fate::File(file),
                Err(error) => Fate::Failed(error.downcast::<Unreadable>()?.0),
            };
        }
        packer.as_mut().map_or(Ok(()), |packer| fate.pack(packer))?;
    }
    Ok(())
}

fn read(context: &Context, found: &Found, unread: &Unread) -> Result<File> {
    let mut reader = Reader { context, found, old: unread.row, verdict: unread.verdict, counted: 0 };
    let (mut stat, mut seems_held) = (unread.stat, unread.seems_held);
    for _ in 0..TRIES + usize::from(seems_held) {
        if let Some(file) = reader.attempt(stat, seems_held)? {
            return Ok(File { counted: reader.counted, ..file });
        }
        let now = found.dir.stat(found.name()).map_err(Unreadable)?;
        if reader.verdict.reuses() {
            reader.verdict = if now.same_signals(&stat) { Verdict::FingerprintDiffers } else { Verdict::SeenChanging };
        }
        (stat, seems_held) = (now, false);
    }
    Err(Unreadable(io::Error::other("it kept changing while it was being read")).into())
}

struct Reader<'a> {
    context: &'a Context,
    found: &'a Found,
    old: Option<Row>,
    verdict: Verdict,
    counted: u64,
}

impl Reader<'_> {
    /// `None` if the file must be read again: it moved, or it proved not to be what it seemed.
    fn attempt(&mut self, stat: Stat, seems_held: bool) -> Result<Option<File>> {
        let (context, native) = (self.context, self.found.file_system == FileSystem::Native);
        let racy = is_racy(&stat, native, FileTime::now());
        let source = SourceFile::open(&self.found.dir, self.found.name(), stat, context.monitor())?;
        let xattrs = platform::xattrs_of(&source.file).map_err(Unreadable)?;
        let (has_xattrs, sparse) = (!xattrs.is_empty(), platform::has_holes(&source.file, &stat));
        let to_compare = self.old.filter(|_| self.verdict == Verdict::FingerprintMatches);

        if let Some(old) = to_compare.filter(|_| reading::is_sampled(stat.size)) {
            let matches = source.fingerprint()? == Some(old.fingerprint) && source.held_still()?;
            let row = Row { stat, native, racy, sampled: true, has_xattrs, sparse, ..old };
            return Ok(matches.then(|| File { row_is_new: row != old, ..File::new(row, xattrs, self.verdict) }));
        }

        // A small file costs nothing to keep, and that spares a second read if it has changed after all.
        let keep = keep_for(context, stat.size, seems_held && to_compare.is_none());
        let progress = |length| self.count(if keep == Keep::Checksum { length / 4 } else { length }, stat.size);
        let hashed = source.hash(context.writer.repository.hasher(), keep, progress)?;
        let Some(Hashed { content, fingerprint, kept }) = hashed else { return Ok(None) };
        if !source.held_still()? {
            return Ok(None);
        }
        let is_same = self.old.is_some_and(|old| old.content == content);
        if to_compare.is_some() && !is_same {
            self.verdict = Verdict::FingerprintDiffers;
        }
        let mut to_pack = None;
        if !(seems_held && is_same || context.writer.holds(content)?) {
            let stored = match kept {
                Kept::Nothing => false,
                Kept::Bytes(bytes) if stat.size < context.writer.repository.settings.bundle_below => {
                    to_pack = Some(bytes);
                    true
                }
                Kept::Bytes(bytes) => context
                    .writer
                    .store_large(content, stat.size, |sink| bytes.into_iter().try_for_each(sink).map(|()| true))?,
                Kept::Checksum(checksum) => context.writer.store_large(content, stat.size, |sink| {
                    source.pour(checksum, |piece| {
                        self.count(piece.len() as u64 * 3 / 4, stat.size);
                        sink(piece)
                    })
                })?,
            };
            if !stored {
                return Ok(None);
            }
        }

        let (verified, fingerprint_version) = (context.ladder.now, FINGERPRINT_VERSION);
        let row = Row {
            stat,
            native,
            racy,
            content,
            fingerprint,
            fingerprint_version,
            verified,
            sampled: false,
            has_xattrs,
            sparse,
        };
        let silent =
            |old: &Row| !is_same && native && old.native && !old.racy && !old.sampled && old.stat.same_signals(&stat);
        let silently_was = self.old.filter(silent).map(|old| old.content);
        Ok(Some(File {
            row_is_new: !self.is_current(&row),
            to_pack,
            silently_was,
            ..File::new(row, xattrs, self.verdict)
        }))
    }

    /// Where every run reads everything, a row is not rewritten just to move its date by less than a day.
    fn is_current(&self, row: &Row) -> bool {
        self.old.is_some_and(|old| {
            let is_recent =
                self.context.ladder.reliance == Reliance::None && (0..DAY).contains(&(row.verified - old.verified));
            *row == old || is_recent && Row { verified: old.verified, ..*row } == old
        })
    }

    fn count(&mut self, bytes: u64, size: u64) {
        let bytes = bytes.min(size.saturating_sub(self.counted));
        self.counted += bytes;
        self.context.monitor().add(Counter::BytesDone, bytes);
    }
}
