//! Reading a source file: in full to hash it, again to upload it, or in samples for its fingerprint.

use std::cell::RefCell;
use std::fs::File;
use std::io;
use std::ops::Range;

use anyhow::Result;
use bytes::Bytes;
use xxhash_rust::xxh3::Xxh3Default;

use crate::format::{ContentHash, Hasher};
use crate::monitor::{Counter, Monitor};
use crate::platform::{self, Dir, Kind, Stat};

/// Changes whenever the samples or their checksum do.
pub const FINGERPRINT_VERSION: u8 = 1;
const SAMPLE: u64 = 256 * 1024;
const BYTES_PER_SAMPLE: u64 = 1 << 30;
const FEWEST_SAMPLES: u64 = 4;
const MOST_SAMPLES: u64 = 64;
/// Small enough to be hashed while it is still in the processor's cache.
const PIECE: usize = 256 * 1024;
/// A file that never ends must not hang the run.
const MOST_UNSTATED: u64 = 16 << 30;

/// A failure of one source file, which the run can go on without.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unreadable(pub io::Error);

/// What to keep from hashing, in case the content turns out to be new.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Keep {
    Nothing,
    Bytes,
    /// Ties a second pass to this one.
    Checksum,
}

pub enum Kept {
    Nothing,
    /// In pieces of one size, which the allocator can reuse exactly.
    Bytes(Vec<Bytes>),
    Checksum(u128),
}

pub struct Hashed {
    pub content: ContentHash,
    pub fingerprint: u128,
    pub kept: Kept,
}

pub struct SourceFile<'a> {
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
    pub fn open(dir: &Dir, name: &[u8], stat: Stat, monitor: &'a Monitor) -> Result<Self, Unreadable> {
        if stat.kind != Kind::File {
            return Err(Unreadable(io::Error::other("it is no longer a regular file")));
        }
        monitor.add(Counter::SourceFilesOpened, 1);
        let file = dir.open_file(name).map_err(Unreadable)?;
        Ok(Self { file, stat, length: stat.size, size_is_exact: false, monitor })
    }

    /// Whether this is still the file that `stat` described, with no sign of a write.
    pub fn held_still(&self) -> Result<bool, Unreadable> {
        Ok(Stat::of(&self.file).map_err(Unreadable)?.same_signals(&self.stat))
    }

    /// `None` if the file does not have the expected length. `progress` hears of each piece.
    pub fn hash(&self, hasher: &Hasher, keep: Keep, mut progress: impl FnMut(u64)) -> Result<Option<Hashed>> {
        thread_local!(static SCRATCH: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) });
        let (size, mut hasher) = (self.length, hasher.clone());
        let mut fingerprint = Fingerprint::new(size);
        let mut checksum = (keep == Keep::Checksum).then(Xxh3Default::new);
        let (mut buffer, mut pieces) = (if keep == Keep::Bytes { Vec::new() } else { SCRATCH.take() }, Vec::new());
        let mut offset = 0;
        while offset < size {
            buffer.clear();
            let Some(piece) = self.read_piece(offset..size, &mut buffer)? else { return Ok(None) };
            hasher.update(piece);
            fingerprint.iter_mut().for_each(|fingerprint| fingerprint.feed(offset, piece));
            checksum.iter_mut().for_each(|checksum| checksum.update(piece));
            offset += piece.len() as u64;
            progress(piece.len() as u64);
            if keep == Keep::Bytes {
                pieces.push(std::mem::take(&mut buffer).into());
            }
        }
        // The files of /proc state a size of zero, and can be mounted anywhere.
        let may_go_on = !self.size_is_exact || size != self.stat.size || size == 0;
        if may_go_on && self.read_piece(size..size + 1, &mut buffer)?.is_some() {
            return Ok(None);
        }
        let kept = if keep == Keep::Bytes {
            Kept::Bytes(pieces)
        } else {
            SCRATCH.set(buffer);
            checksum.map_or(Kept::Nothing, |checksum| Kept::Checksum(checksum.digest128()))
        };
        let fingerprint = fingerprint.map_or(0, |fingerprint| fingerprint.checksum.digest128());
        Ok(Some(Hashed { content: hasher.finish(), fingerprint, kept }))
    }

    /// Finds the file's true length by reading it.
    pub fn measure(&self) -> Result<u64> {
        let mut buffer = Vec::new();
        let mut length = 0;
        while let Some(piece) = self.read_piece(length..u64::MAX, &mut buffer)? {
            length += piece.len() as u64;
            if length > self.stat.size.saturating_add(MOST_UNSTATED) {
                return Err(Unreadable(io::Error::other("it goes on for over 16 GiB past its stated size")).into());
            }
            buffer.clear();
        }
        Ok(length)
    }

    /// Reads the file again, and says whether it gave the bytes that have `checksum`.
    pub fn pour(&self, checksum: u128, mut sink: impl FnMut(Bytes) -> Result<()>) -> Result<bool> {
        let (mut actual, mut offset) = (Xxh3Default::new(), 0);
        while offset < self.length {
            let mut buffer = Vec::new();
            let Some(piece) = self.read_piece(offset..self.length, &mut buffer)? else { return Ok(false) };
            actual.update(piece);
            offset += piece.len() as u64;
            sink(buffer.into())?;
        }
        Ok(actual.digest128() == checksum)
    }

    /// Reads the samples alone. `None` if the file is shorter than it was, or too small to sample.
    pub fn fingerprint(&self) -> Result<Option<u128>> {
        let Some(mut fingerprint) = Fingerprint::new(self.stat.size) else { return Ok(None) };
        let mut buffer = Vec::new();
        for mut sample in fingerprint.samples.clone() {
            while !sample.is_empty() {
                buffer.clear();
                let Some(piece) = self.read_piece(sample.clone(), &mut buffer)? else { return Ok(None) };
                fingerprint.feed(sample.start, piece);
                sample.start += piece.len() as u64;
            }
        }
        Ok(Some(fingerprint.checksum.digest128()))
    }

    /// Appends the start of `range` to `buffer`, and returns it. `None` at the end of the file.
    fn read_piece<'b>(&self, range: Range<u64>, buffer: &'b mut Vec<u8>) -> Result<Option<&'b [u8]>> {
        self.monitor.stop.check()?;
        let most = (range.end - range.start).min(PIECE as u64) as usize;
        let length = platform::read_onto(&self.file, range.start, most, buffer).map_err(Unreadable)?;
        self.monitor.add(Counter::SourceBytesRead, length as u64);
        Ok((length > 0).then(|| &buffer[buffer.len() - length..]))
    }
}

/// A smaller file is read whole, and its content hash is its fingerprint.
pub fn is_sampled(size: u64) -> bool {
    size > FEWEST_SAMPLES * SAMPLE
}

struct Fingerprint {
    samples: Vec<Range<u64>>,
    checksum: Xxh3Default,
}

impl Fingerprint {
    /// The samples are spread evenly from the head of the file to its tail.
    fn new(size: u64) -> Option<Self> {
        is_sampled(size).then(|| {
            let count = size.div_ceil(BYTES_PER_SAMPLE).clamp(FEWEST_SAMPLES, MOST_SAMPLES);
            let start = |index| (u128::from(index) * u128::from(size - SAMPLE) / u128::from(count - 1)) as u64;
            let mut checksum = Xxh3Default::new();
            checksum.update(&size.to_le_bytes());
            Self { samples: (0..count).map(|index| start(index)..start(index) + SAMPLE).collect(), checksum }
        })
    }

    fn feed(&mut self, offset: u64, piece: &[u8]) {
        for sample in &self.samples {
            let (start, end) = (sample.start.max(offset), sample.end.min(offset + piece.len() as u64));
            if start < end {
                self.checksum.update(&piece[(start - offset) as usize..(end - offset) as usize]);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn samples_grow_with_size_and_span_the_file_without_overlap() {
        assert!(Fingerprint::new(1 << 20).is_none());
        for (size, count) in [((1 << 20) + 1, 4), (4 << 30, 4), (10 << 30, 10), (3 << 40, 64), (i64::MAX as u64, 64)] {
            let samples = Fingerprint::new(size).unwrap().samples;
            assert_eq!((samples.len(), samples[0].start, samples[count - 1].end), (count, 0, size));
            assert!(samples.is_sorted_by(|left, right| left.end <= right.start));
        }
    }
}
