//! Cuts a file or a stream into pieces and hashes them, on several threads and in bounded memory.
//!
//! The threads take turns to read and cut a batch. Each then hashes its own, while that is still in its core's cache.

use std::io::{self, Read};
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::{Condvar, Mutex};

use super::reading::{ReadError, SourceFile};
use crate::buffers::Buffers;
use crate::format::ContentHash;
use crate::format::cutting::{self, Cut, Cutter, MIN_ZERO_RUN};
use crate::format::pieces::{ListBuilder, MAX_FILE, MAX_PIECE, Piece, PieceSize};
use crate::monitor::{Counter, Monitor};
use crate::parallel::in_flight;
use crate::platform;

const MIN_BATCH_BYTES: usize = 1 << 20;
const MAX_ZERO_PIECES_PER_BATCH: u64 = 1024;
/// Each thread holds a batch, and may fill a tar.
const MAX_THREADS: usize = 6;

/// Bytes that are read once, from start to end.
pub(crate) trait Input: Send {
    /// Appends at most `most` bytes, and returns how many. Zero is the end.
    fn append_to(&mut self, buffer: &mut Vec<u8>, most: usize) -> Result<usize, ReadError>;

    /// Passes over up to `most` stretches of `stretch` bytes that are known to be zeros, and returns how many.
    fn skip_zeros(&mut self, _stretch: u64, _most: u64) -> u64 {
        0
    }
}

/// A piece with the very bytes that were hashed.
pub(crate) struct HashedPiece {
    pub piece: Piece,
    pub bytes: Bytes,
}

/// Shows each batch of pieces to `in_parallel`, and then to `in_order`. Returns the length of the input.
pub(crate) fn split<E: From<ReadError> + Send>(
    input: &mut dyn Input,
    cutter: &Cutter,
    piece_size: PieceSize,
    in_parallel: impl Fn(&[HashedPiece]) -> Result<(), E> + Sync,
    in_order: impl FnMut(&[HashedPiece]) -> Result<(), E> + Send,
) -> Result<u64, E> {
    let mut batches = Batches::new(input, cutter, piece_size);
    let turns = Turns { state: Mutex::new(TurnState { next: Some(0), visit: in_order }), changed: Condvar::new() };
    in_flight(platform::cores().min(MAX_THREADS), batches.by_ref().enumerate(), |(number, batch)| {
        let hashed = batch.map_err(E::from).and_then(|batch| {
            let pieces = batch.hash(cutter);
            in_parallel(&pieces)?;
            Ok(pieces)
        });
        turns.take(number, hashed)
    })?;
    Ok(batches.offset)
}

/// The hash of the top list that the file's expected length would get. `None` if the file is empty.
pub(crate) fn identify(
    file: &SourceFile<'_>,
    cutter: &Cutter,
    piece_size: PieceSize,
) -> Result<Option<ContentHash>, ReadError> {
    let mut lists = ListBuilder::new(cutter.hasher(), piece_size);
    let add_to_lists = |pieces: &[HashedPiece]| {
        for hashed in pieces {
            lists.add(hashed.piece.content, hashed.piece.size);
        }
        lists.take_finished();
        Ok(())
    };
    split::<ReadError>(&mut FileInput::new(file), cutter, piece_size, |_| Ok(()), add_to_lists)?;
    Ok(lists.finish().map(|list| ContentHash(list.0)))
}

/// Lets the batches through in the order of their numbers.
struct Turns<F> {
    state: Mutex<TurnState<F>>,
    changed: Condvar,
}

struct TurnState<F> {
    /// `None` once a batch has failed. No later one is then visited.
    next: Option<usize>,
    visit: F,
}

impl<F> Turns<F> {
    fn take<E>(&self, number: usize, batch: Result<Vec<HashedPiece>, E>) -> Result<(), E>
    where
        F: FnMut(&[HashedPiece]) -> Result<(), E>,
    {
        let mut state = self.state.lock();
        self.changed.wait_while(&mut state, |state| state.next.is_some_and(|next| next != number));
        if state.next.is_none() {
            return Ok(());
        }
        let outcome = batch.and_then(|pieces| (state.visit)(&pieces));
        state.next = if outcome.is_ok() { Some(number + 1) } else { None };
        self.changed.notify_all();
        outcome
    }
}

/// Consecutive pieces that have not been hashed yet.
struct Batch {
    offset: u64,
    /// The bytes of the cuts. A batch that has only zeros needs none.
    bytes: Bytes,
    cuts: Vec<Cut>,
}

impl Batch {
    fn hash(self, cutter: &Cutter) -> Vec<HashedPiece> {
        let mut pieces = Vec::with_capacity(self.cuts.len());
        let mut start = 0;
        for cut in self.cuts {
            let (content, bytes) = match cut {
                Cut::Zeros(length) => (cutter.zeros_hash(length), cutting::zeros(length)),
                Cut::Data(length) => {
                    let bytes = self.bytes.slice(start..start + length);
                    (cutter.hasher().hash(&bytes), bytes)
                }
            };
            let piece = Piece { content, offset: self.offset + start as u64, size: bytes.len() as u64 };
            start += bytes.len();
            pieces.push(HashedPiece { piece, bytes });
        }
        pieces
    }
}

struct Batches<'a> {
    input: &'a mut dyn Input,
    cutter: &'a Cutter,
    piece_size: PieceSize,
    buffers: Arc<Buffers>,
    /// What has been read past the last cut.
    uncut: Vec<u8>,
    /// Of the last cut.
    offset: u64,
    has_ended: bool,
}

/// How much is read for each batch.
fn read_size(piece_size: PieceSize) -> usize {
    piece_size.longest().max(MIN_BATCH_BYTES)
}

/// Room for that, and for what the batch before left uncut.
fn buffer_size(piece_size: PieceSize) -> usize {
    read_size(piece_size) + piece_size.longest() + MIN_ZERO_RUN
}

impl<'a> Batches<'a> {
    fn new(input: &'a mut dyn Input, cutter: &'a Cutter, piece_size: PieceSize) -> Self {
        let buffers = Buffers::new(buffer_size(piece_size));
        let uncut = buffers.take(buffer_size(piece_size));
        Self { input, cutter, piece_size, buffers, uncut, offset: 0, has_ended: false }
    }

    fn next_batch(&mut self) -> Result<Option<Batch>, ReadError> {
        loop {
            if self.offset > MAX_FILE {
                return Err(ReadError::Unreadable(io::Error::other("it is longer than the limit of 256 TiB")));
            }
            if let Some(batch) = self.skip_hole() {
                return Ok(Some(batch));
            }
            self.read_more()?;
            if let Some(batch) = self.cut() {
                return Ok(Some(batch));
            }
            if self.has_ended {
                return Ok(None);
            }
        }
    }

    /// The zeros that have been read already stand for the same number at the end of what is skipped.
    fn skip_hole(&mut self) -> Option<Batch> {
        if self.has_ended || cutting::leading_zeros(&self.uncut) < self.uncut.len() {
            return None;
        }
        let count = self.input.skip_zeros(MAX_PIECE as u64, MAX_ZERO_PIECES_PER_BATCH);
        if count == 0 {
            return None;
        }
        let batch =
            Batch { offset: self.offset, bytes: Bytes::new(), cuts: vec![Cut::Zeros(MAX_PIECE); count as usize] };
        self.offset += count * MAX_PIECE as u64;
        Some(batch)
    }

    fn read_more(&mut self) -> Result<(), ReadError> {
        let mut wanted = read_size(self.piece_size);
        self.uncut.reserve_exact(wanted);
        while wanted > 0 && !self.has_ended {
            let length = self.input.append_to(&mut self.uncut, wanted)?;
            self.has_ended = length == 0;
            wanted -= length;
        }
        Ok(())
    }

    fn cut(&mut self) -> Option<Batch> {
        let mut cuts = Vec::new();
        let mut end = 0;
        while let Some(cut) = self.cutter.cut(&self.uncut[end..], self.piece_size, self.has_ended) {
            let (Cut::Data(length) | Cut::Zeros(length)) = cut;
            cuts.push(cut);
            end += length;
        }
        if cuts.is_empty() {
            return None;
        }
        let mut rest = self.buffers.take(buffer_size(self.piece_size));
        rest.extend_from_slice(&self.uncut[end..]);
        let bytes = self.buffers.lend(std::mem::replace(&mut self.uncut, rest));
        let batch = Batch { offset: self.offset, bytes, cuts };
        self.offset += end as u64;
        Some(batch)
    }
}

impl Iterator for Batches<'_> {
    type Item = Result<Batch, ReadError>;

    fn next(&mut self) -> Option<Self::Item> {
        let batch = self.next_batch();
        if batch.is_err() {
            self.has_ended = true;
            self.uncut.clear();
        }
        batch.transpose()
    }
}

/// The expected length of a file, or less if it ends sooner. Holes are not read.
pub(crate) struct FileInput<'a> {
    file: &'a SourceFile<'a>,
    offset: u64,
    has_holes: bool,
    /// The end of the hole, or of the data, that `offset` was last found to be in.
    extent: platform::Extent,
}

impl<'a> FileInput<'a> {
    pub(crate) fn new(file: &'a SourceFile<'a>) -> Self {
        let has_holes = platform::has_holes(&file.file, &file.stat);
        Self { file, offset: 0, has_holes, extent: platform::Extent { is_hole: false, end: 0 } }
    }

    /// How many bytes are left of the present extent.
    fn left_in_extent(&mut self) -> u64 {
        if !self.has_holes {
            return self.file.length - self.offset;
        }
        if self.offset >= self.extent.end {
            self.extent = platform::extent_at(&self.file.file, self.offset);
        }
        self.extent.end.min(self.file.length) - self.offset
    }
}

impl Input for FileInput<'_> {
    fn append_to(&mut self, buffer: &mut Vec<u8>, most: usize) -> Result<usize, ReadError> {
        let mut length = self.left_in_extent().min(most as u64) as usize;
        if self.extent.is_hole {
            buffer.resize(buffer.len() + length, 0);
        } else if length > 0 {
            length = self.file.append_at(self.offset, length, buffer)?;
        }
        self.offset += length as u64;
        Ok(length)
    }

    fn skip_zeros(&mut self, stretch: u64, most: u64) -> u64 {
        let left = self.left_in_extent();
        let count = if self.extent.is_hole { (left / stretch).min(most) } else { 0 };
        self.offset += count * stretch;
        count
    }
}

/// Anything that can be read, such as a command's output.
pub(crate) struct StreamInput<'a, R> {
    pub stream: R,
    pub monitor: &'a Monitor,
}

impl<R: Read + Send> Input for StreamInput<'_, R> {
    fn append_to(&mut self, buffer: &mut Vec<u8>, most: usize) -> Result<usize, ReadError> {
        self.monitor.stop.check()?;
        let length = self.stream.by_ref().take(most as u64).read_to_end(buffer).map_err(ReadError::Unreadable)?;
        self.monitor.add(Counter::SourceBytesRead, length as u64);
        Ok(length)
    }
}
