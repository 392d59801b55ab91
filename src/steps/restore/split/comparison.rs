//! Compares a file in the target with a piece list, on several cores and without reading its holes.

use std::fs::File;
use std::io;
use std::ops::ControlFlow;

use parking_lot::Mutex;

use super::MAX_THREADS;
use crate::bits::BitSet;
use crate::format::cutting::MIN_ZERO_RUN;
use crate::format::pieces::Piece;
use crate::format::{ContentHash, TreeHash};
use crate::monitor::Counter;
use crate::parallel::in_flight;
use crate::platform::{self, Extent};
use crate::repository::trees::{ListSurvey, Pieces};
use crate::repository::{Error, Reader, Result};

const BATCH_BYTES: u64 = 8 << 20;
const BATCH_PIECES: usize = 1024;
/// Small enough to be hashed while it is still in the processor's cache.
const READ_SIZE: u64 = 256 << 10;

/// Whether the file has exactly the content that the list describes. `size` is the file's.
pub(in crate::steps) fn is_identical(reader: &Reader, list: TreeHash, file: &File, size: u64) -> Result<bool> {
    if ListSurvey::new(reader).add_file(list, |_content, _size| Ok(()))? != size {
        return Ok(false);
    }
    let flow = compare(
        reader,
        list,
        file,
        |_number, is_there| {
            if is_there { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        },
    )?;
    Ok(flow.is_continue())
}

/// The numbers of the pieces that the file has at their offsets.
pub(super) fn pieces_in_place(reader: &Reader, list: TreeHash, file: &File) -> Result<BitSet> {
    let in_place = Mutex::new(BitSet::default());
    let _ = compare(reader, list, file, |number, is_there| {
        if is_there {
            in_place.lock().insert(number);
        }
        ControlFlow::Continue(())
    })?;
    Ok(in_place.into_inner())
}

/// Why a comparison ended before the last piece.
enum EarlyEnd {
    Answered,
    Failed(Error),
}

struct Batch {
    first_number: u32,
    pieces: Vec<Piece>,
}

/// Tells `visit` of each piece, in no order, whether the file has it. What cannot be read is not there.
fn compare(
    reader: &Reader,
    list: TreeHash,
    file: &File,
    visit: impl Fn(u32, bool) -> ControlFlow<()> + Sync,
) -> Result<ControlFlow<()>> {
    let mut pieces = Pieces::open(reader, list)?;
    let mut next_number = 0;
    let batches = std::iter::from_fn(|| next_batch(reader, &mut pieces, &mut next_number).transpose());
    let outcome = in_flight(platform::cores().min(MAX_THREADS), batches, |batch| {
        let Batch { first_number, pieces } = batch.map_err(EarlyEnd::Failed)?;
        let mut buffer = Vec::new();
        let mut extent = Extent { is_hole: false, end: 0 };
        for (piece, number) in pieces.iter().zip(first_number..) {
            if extent.end <= piece.offset {
                extent = platform::extent_at(file, piece.offset);
            }
            let lies_in_hole = extent.is_hole && piece.offset + piece.size <= extent.end;
            // A shorter run of zeros is an ordinary piece, which only its hash tells from any other.
            let is_there = if lies_in_hole && piece.size >= MIN_ZERO_RUN as u64 {
                reader.cutter().is_zeros(piece)
            } else {
                hash_of(reader, file, piece, &mut buffer).is_ok_and(|content| content == piece.content)
            };
            if visit(number, is_there).is_break() {
                return Err(EarlyEnd::Answered);
            }
        }
        Ok(())
    });
    match outcome {
        Ok(()) => Ok(ControlFlow::Continue(())),
        Err(EarlyEnd::Answered) => Ok(ControlFlow::Break(())),
        Err(EarlyEnd::Failed(error)) => Err(error),
    }
}

fn next_batch(reader: &Reader, pieces: &mut Pieces<'_>, next_number: &mut u32) -> Result<Option<Batch>> {
    reader.monitor.stop.check()?;
    let mut batch = Batch { first_number: *next_number, pieces: Vec::new() };
    let mut bytes = 0;
    while bytes < BATCH_BYTES && batch.pieces.len() < BATCH_PIECES {
        let Some(piece) = pieces.next_piece()? else { break };
        if !reader.cutter().is_zeros(&piece) {
            bytes += piece.size;
        }
        batch.pieces.push(piece);
        *next_number += 1;
    }
    Ok(if batch.pieces.is_empty() { None } else { Some(batch) })
}

/// The hash of what the file has where the piece belongs.
fn hash_of(reader: &Reader, file: &File, piece: &Piece, buffer: &mut Vec<u8>) -> io::Result<ContentHash> {
    let mut hasher = reader.hasher().clone();
    let mut offset = piece.offset;
    let end = piece.offset + piece.size;
    while offset < end {
        buffer.clear();
        let length = platform::append_read_at(file, offset, READ_SIZE.min(end - offset) as usize, buffer)?;
        if length == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        hasher.update(buffer);
        offset += length as u64;
    }
    reader.monitor.add(Counter::SourceBytesRead, piece.size);
    Ok(hasher.finish())
}
