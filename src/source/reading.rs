//! Reading a source file: in full to hash it, again to upload it, or in samples for its fingerprint.

use std::cell::RefCell;
use std::fs::File;
use std::io;
use std::ops::Range;

use bytes::Bytes;
use xxhash_rust::xxh3::Xxh3Default;

pub(crate) use super::fingerprint::{FINGERPRINT_VERSION, Fingerprinter, is_sampled};
use crate::clock::Stopped;
use crate::format::{ContentHash, Hasher};
use crate::monitor::{Counter, Monitor};
use crate::platform::{self, Dir, FileExt, Kind, Stat};

/// A piece is small enough to be hashed while it is still in the processor's cache.
const PIECE_SIZE: usize = 256 * 1024;
/// How far a file may run past its stated size. A file that never ends must not hang the run.
const MAX_OVERRUN: u64 = 16 << 30;

thread_local! {
    /// Each thread hashes all its files through one buffer.
    #[cfg_attr(windows, allow(clippy::missing_const_for_thread_local, reason = "it is const already"))]
    static READ_BUFFER: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum ReadError {
    /// This one file cannot be read. The run can go on without it.
    #[error("{0}")]
    Unreadable(io::Error),
    #[error(transparent)]
    Stopped(#[from] Stopped),
}

/// What to retain from hashing a file, in case its content turns out to be new.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Retain {
    Nothing,
    Bytes,
    /// A checksum, with which [`SourceFile::reread`] proves that a second read gave the same bytes.
    Checksum,
}

pub(crate) enum Retained {
    Nothing,
    /// The pieces have one size, so that the allocator can reuse them exactly.
    Bytes(Vec<Bytes>),
    Checksum(u128),
}

pub(crate) struct Hashed {
    pub content: ContentHash,
    pub length: u64,
    /// Zero for a file that is too small to be sampled.
    pub fingerprint: u128,
    pub retained: Retained,
}

/// An open regular file in the source.
pub(crate) struct SourceFile<'a> {
    pub file: File,
    /// Taken before any byte was read.
    pub stat: Stat,
    /// How many bytes the file is expected to give. On FUSE that need not be its stated size.
    pub length: u64,
    /// The file system states true sizes, which spares one read to find the end.
    pub size_is_exact: bool,
    monitor: &'a Monitor,
}

impl<'a> SourceFile<'a> {
    pub(crate) fn open(dir: &Dir, name: &[u8], stat: Stat, monitor: &'a Monitor) -> Result<Self, ReadError> {
        if stat.kind != Kind::File {
            return Err(ReadError::Unreadable(io::Error::other("it is no longer a regular file")));
        }
        let file = dir.open_file(name).map_err(ReadError::Unreadable)?;
        Ok(Self::new(file, stat, monitor))
    }

    pub(super) fn new(file: File, stat: Stat, monitor: &'a Monitor) -> Self {
        monitor.add(Counter::SourceFilesOpened, 1);
        Self { file, stat, length: stat.size, size_is_exact: false, monitor }
    }

    /// Whether this is still the file that `stat` described, with no sign of a write.
    pub(crate) fn is_unchanged(&self) -> Result<bool, ReadError> {
        let now = Stat::of(&self.file).map_err(ReadError::Unreadable)?;
        Ok(now.same_signals(&self.stat))
    }

    /// The hash of the whole file. `None` if it does not have the expected length.
    pub(crate) fn content_hash(&self, hasher: &Hasher) -> Result<Option<ContentHash>, ReadError> {
        let hashed = self.hash(hasher, Retain::Nothing, |_| {})?;
        Ok(if self.has_length(hashed.length)? { Some(hashed.content) } else { None })
    }

    /// Hashes the file's expected length, or less if it ends sooner, and tells `progress` the length of each piece.
    pub(crate) fn hash(
        &self,
        hasher: &Hasher,
        retain: Retain,
        mut progress: impl FnMut(u64),
    ) -> Result<Hashed, ReadError> {
        let mut hasher = hasher.clone();
        let mut fingerprinter = Fingerprinter::new(self.length);
        let mut checksum = if retain == Retain::Checksum { Some(Xxh3Default::new()) } else { None };
        let mut pieces = Vec::new();
        let mut buffer = if retain == Retain::Bytes { Vec::new() } else { READ_BUFFER.take() };

        let mut offset = 0;
        while offset < self.length {
            let length = self.read_piece(offset..self.length, &mut buffer)?;
            if length == 0 {
                break;
            }
            hasher.update(&buffer);
            if let Some(fingerprinter) = &mut fingerprinter {
                fingerprinter.update(offset, &buffer);
            }
            if let Some(checksum) = &mut checksum {
                checksum.update(&buffer);
            }
            if retain == Retain::Bytes {
                pieces.push(Bytes::from(std::mem::take(&mut buffer)));
            }
            offset += length;
            progress(length);
        }

        if retain != Retain::Bytes {
            READ_BUFFER.set(buffer);
        }
        let retained = match checksum {
            Some(checksum) => Retained::Checksum(checksum.digest128()),
            None if retain == Retain::Bytes => Retained::Bytes(pieces),
            None => Retained::Nothing,
        };
        let fingerprint = fingerprinter.as_ref().map_or(0, Fingerprinter::finish);
        Ok(Hashed { content: hasher.finish(), length: offset, fingerprint, retained })
    }

    /// Whether the file ends where it was expected to, given that a read up to there gave `bytes_read`.
    pub(crate) fn has_length(&self, bytes_read: u64) -> Result<bool, ReadError> {
        if bytes_read != self.length {
            return Ok(false);
        }
        Ok(!self.may_be_longer() || self.append_at(self.length, 1, &mut Vec::new())? == 0)
    }

    /// Only a file whose length is a multiple of SQLite's smallest page is looked into.
    pub(crate) fn is_sqlite(&self) -> bool {
        const MAGIC: [u8; 16] = *b"SQLite format 3\0";
        let mut start = [0; MAGIC.len()];
        self.length.is_multiple_of(512) && self.file.read_exact_at(&mut start, 0).is_ok() && start == MAGIC
    }

    /// Whether only a read past the expected length can show that the file ends there.
    fn may_be_longer(&self) -> bool {
        // The files of /proc state a size of zero, and can be mounted anywhere.
        !self.size_is_exact || self.length != self.stat.size || self.length == 0
    }

    /// Finds the file's true length by reading it.
    pub(crate) fn measure(&self) -> Result<u64, ReadError> {
        let mut buffer = Vec::new();
        let mut total = 0;
        loop {
            let length = self.read_piece(total..u64::MAX, &mut buffer)?;
            if length == 0 {
                return Ok(total);
            }
            total += length;
            if total > self.stat.size.saturating_add(MAX_OVERRUN) {
                let error = io::Error::other("it goes on for over 16 GiB past its stated size");
                return Err(ReadError::Unreadable(error));
            }
        }
    }

    /// Reads the file again into `sink`, and says whether it gave the bytes that have `checksum`.
    pub(crate) fn reread<E: From<ReadError>>(
        &self,
        checksum: u128,
        mut sink: impl FnMut(Bytes) -> Result<(), E>,
    ) -> Result<bool, E> {
        let mut actual = Xxh3Default::new();
        let mut offset = 0;
        while offset < self.length {
            let mut piece = Vec::new();
            let length = self.read_piece(offset..self.length, &mut piece)?;
            if length == 0 {
                return Ok(false);
            }
            actual.update(&piece);
            offset += length;
            sink(piece.into())?;
        }
        Ok(actual.digest128() == checksum)
    }

    /// Reads only the samples. Returns `None` if the file is shorter than it was, or too small to be sampled.
    pub(crate) fn fingerprint(&self) -> Result<Option<u128>, ReadError> {
        let Some(mut fingerprinter) = Fingerprinter::new(self.stat.size) else {
            return Ok(None);
        };
        let samples = fingerprinter.samples().to_vec();
        let mut buffer = Vec::new();
        for sample in samples {
            let mut offset = sample.start;
            while offset < sample.end {
                let length = self.read_piece(offset..sample.end, &mut buffer)?;
                if length == 0 {
                    return Ok(None);
                }
                fingerprinter.update(offset, &buffer);
                offset += length;
            }
        }
        Ok(Some(fingerprinter.finish()))
    }

    /// Replaces the content of `buffer` with the start of `range`. Returns its length, which is zero at the file's end.
    fn read_piece(&self, range: Range<u64>, buffer: &mut Vec<u8>) -> Result<u64, ReadError> {
        buffer.clear();
        let wanted = (range.end - range.start).min(PIECE_SIZE as u64) as usize;
        Ok(self.append_at(range.start, wanted, buffer)? as u64)
    }

    /// Appends at most `most` bytes from `offset`, and returns how many.
    pub(crate) fn append_at(&self, offset: u64, most: usize, buffer: &mut Vec<u8>) -> Result<usize, ReadError> {
        self.monitor.stop.check()?;
        let length = platform::append_read_at(&self.file, offset, most, buffer).map_err(ReadError::Unreadable)?;
        self.monitor.add(Counter::SourceBytesRead, length as u64);
        Ok(length)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kind_of_read_agrees_until_the_file_changes() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("file");
        let mut bytes = vec![0; 6 * PIECE_SIZE + 1];
        fastrand::Rng::with_seed(1).fill(&mut bytes);
        std::fs::write(&path, &bytes).unwrap();
        let dir = Dir::open(folder.path()).unwrap();
        let monitor = Monitor::default();
        let hasher = Hasher::new(b"");
        let file = SourceFile::open(&dir, b"file", dir.stat(b"file").unwrap(), &monitor).unwrap();

        let hashed = file.hash(&hasher, Retain::Checksum, |_| {}).unwrap();
        let Retained::Checksum(checksum) = hashed.retained else { panic!("no checksum") };
        let rereads_the_same = || file.reread(checksum, |_| Ok::<(), ReadError>(())).unwrap();
        assert_eq!(hashed.content, hasher.hash::<ContentHash>(&bytes));
        assert_eq!(file.fingerprint().unwrap(), Some(hashed.fingerprint));
        assert!(rereads_the_same());

        bytes[0] ^= 1;
        bytes.push(0);
        std::fs::write(&path, &bytes).unwrap();
        assert!(!rereads_the_same());
        assert!(!file.has_length(hashed.length).unwrap());
        assert_eq!(file.measure().unwrap(), bytes.len() as u64);
    }
}
