//! One read of a file that stores it, whole or in pieces, and finds out whether it held still.

use super::FileReader;
use crate::format::ContentHash;
use crate::format::pieces::PieceSize;
use crate::platform::Stat;
use crate::repository::chunks::{self, Placement, Sink, Supplied};
use crate::source::reading::{self, Fingerprinter, Hashed, Retain, Retained, SourceFile};
use crate::source::splitting::{self, FileInput};
use crate::source::verdict::Verdict;
use crate::steps::archive::failure::Failure;
use crate::steps::archive::grouping::what_to_retain;
use crate::steps::archive::pack::GroupPacker;
use crate::steps::archive::stages::Steadiness;

/// A split file this long gets one try. It would hardly hold still for another, which takes long.
const LONG_READ: u64 = 256 << 20;
/// A group's memory is planned from stated sizes, so a file may be longer than that only by a little.
const MAX_UNPLANNED: u64 = 64 << 10;

/// What one read of a file stored, or found stored.
pub(super) struct StoredContent {
    pub content: ContentHash,
    /// `None` if it is whole.
    pub piece_size: Option<PieceSize>,
    pub length: u64,
    pub fingerprint: u128,
    pub steadiness: Steadiness,
}

impl FileReader<'_> {
    /// With `split_if_new`, the file is split after all if the repository has never had it whole.
    pub(super) fn store_whole(
        &mut self,
        source: &SourceFile<'_>,
        split_if_new: Option<PieceSize>,
        packer: &mut GroupPacker<'_>,
    ) -> Result<Option<StoredContent>, Failure> {
        let context = self.context;
        let hasher = context.writer().hasher();
        // A file that is too small to sample costs nothing to retain, which spares a second read if it has changed.
        let expects_known_content = self.seems_stored && self.verdict != Verdict::FingerprintMatches;
        let retain = if self.length > self.stat.size.saturating_add(MAX_UNPLANNED) {
            Retain::Checksum
        } else {
            what_to_retain(context, self.length, expects_known_content)
        };
        // New content counts once the store has taken it, not as it is hashed.
        let counts_now = self.seems_stored;
        let hashed = source.hash(hasher, retain, |length| {
            if counts_now {
                self.count(length);
            }
        })?;
        let Hashed { content, fingerprint, length, .. } = hashed;
        if let Some(piece_size) = split_if_new
            && self.last.is_none_or(|last| last.line.content != content)
            && matches!(context.chunks.locate(content)?, Placement::Absent)
        {
            drop(hashed);
            return self.store_split(source, piece_size);
        }

        let hash_again = || Ok(Some(source.hash(hasher, Retain::Nothing, |_| {})?.content));
        let Some(steadiness) = self.judge(source, content, length, hash_again)? else { return Ok(None) };
        if !self.is_as_cached(content) && self.is_cached_whole() {
            self.differs_from_cache = true;
        }
        let is_stored = (self.seems_stored && self.is_as_cached(content)) || context.chunks.has(content)?;
        if !is_stored && self.upload(source, hashed, packer)? == Supplied::Changed {
            return Ok(None);
        }
        Ok(Some(StoredContent { content, piece_size: None, length, fingerprint, steadiness }))
    }

    pub(super) fn store_split(
        &mut self,
        source: &SourceFile<'_>,
        piece_size: PieceSize,
    ) -> Result<Option<StoredContent>, Failure> {
        let context = self.context;
        let mut fingerprinter = Fingerprinter::new(self.length);
        let split = context.splitter.store(context, &mut FileInput::new(source), piece_size, |hashed| {
            if let Some(fingerprinter) = &mut fingerprinter {
                fingerprinter.update(hashed.piece.offset, &hashed.bytes);
            }
            self.count(hashed.piece.size);
        })?;
        let Some(split) = split else { return Ok(None) };
        let content = split.content;
        if split.size >= LONG_READ && !source.is_unchanged()? {
            self.tries_left = 0;
        }
        let cut_again = || splitting::identify(source, context.writer().cutter(), piece_size);
        let Some(steadiness) = self.judge(source, content, split.size, cut_again)? else { return Ok(None) };
        if !self.is_as_cached(content) && self.cached_piece_size == Some(piece_size) {
            self.differs_from_cache = true;
        }
        let fingerprint = fingerprinter.as_ref().map_or(0, Fingerprinter::finish);
        Ok(Some(StoredContent { content, piece_size: Some(piece_size), length: split.size, fingerprint, steadiness }))
    }

    /// What became of the file while a read gave `content`. `None` if it is to be read again.
    fn judge(
        &mut self,
        source: &SourceFile<'_>,
        content: ContentHash,
        length: u64,
        read_again: impl FnOnce() -> Result<Option<ContentHash>, reading::ReadError>,
    ) -> Result<Option<Steadiness>, Failure> {
        let has_length = source.has_length(length)?;
        let now = Stat::of(&source.file).map_err(Failure::File)?;
        let is_unchanged = now.same_signals(&self.stat);
        if is_unchanged && has_length {
            return Ok(Some(Steadiness::Steady));
        }
        // A FUSE mount may go on stating the old size of a file that grows, so there a second overrun is growth.
        let was_measured = self.length != self.stat.size;
        let is_longer = now.id() == self.stat.id() && now.size > self.stat.size;
        let has_grown = is_longer || (is_unchanged && was_measured);
        if has_grown && self.has_fresh_stat && length == self.length && read_again()? == Some(content) {
            return Ok(Some(Steadiness::Grown));
        }
        if self.tries_left == 0 {
            return Ok(Some(Steadiness::Unsteady));
        }
        if is_unchanged {
            self.length = source.measure()?;
        }
        Ok(None)
    }

    fn upload(
        &mut self,
        source: &SourceFile<'_>,
        hashed: Hashed,
        packer: &mut GroupPacker<'_>,
    ) -> Result<Supplied, Failure> {
        let context = self.context;
        let Hashed { content, length, .. } = hashed;
        match hashed.retained {
            // The file was expected to be unchanged, and is not.
            Retained::Nothing => Ok(Supplied::Changed),
            Retained::Bytes(pieces) if length < context.writer().settings.bundle_below => {
                packer.add(content, pieces)?;
                Ok(Supplied::AsHashed)
            }
            Retained::Bytes(pieces) => chunks::store_large(&context.chunks, content, length, |sink| {
                for piece in pieces {
                    sink(piece)?;
                }
                Ok(Supplied::AsHashed)
            }),
            Retained::Checksum(_) if length != source.length => Ok(Supplied::Changed),
            Retained::Checksum(checksum) => {
                chunks::store_large(&context.chunks, content, length, |sink| self.reread(source, checksum, sink))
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
}
