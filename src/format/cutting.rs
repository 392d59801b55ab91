//! Where a split file is cut into pieces.
//!
//! The cuts depend on the bytes alone, so an insertion moves only the cuts near it, and a file is cut in the same way
//! whether its zeros are holes or not. No reader depends on them: a piece list says where they are.

use std::sync::{LazyLock, OnceLock};

use bytes::Bytes;
use fastcdc::v2020::{MASKS, cut_gear};

use super::pieces::{MAX_PIECE, Piece, PieceSize};
use super::{ContentHash, Hasher};

/// A run of at least this many zeros gets pieces of its own, whose lengths are powers of two.
pub(crate) const MIN_ZERO_RUN: usize = 64 << 10;
const ZERO_LENGTHS: usize = (MAX_PIECE / MIN_ZERO_RUN).ilog2() as usize + 1;
const WORD: usize = 8;

static ZEROS: LazyLock<Bytes> = LazyLock::new(|| vec![0; MAX_PIECE].into());

/// The length of the next piece.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cut {
    Data(usize),
    Zeros(usize),
}

/// Finds cuts with a rolling hash whose whole table is secret, so that they say nothing about the content.
pub struct Cutter {
    hasher: Hasher,
    gear: [u64; 256],
    /// `fastcdc` takes two bytes at a step, and needs the table shifted by one bit for the first of them.
    shifted_gear: [u64; 256],
    zero_hashes: [OnceLock<ContentHash>; ZERO_LENGTHS],
}

impl Cutter {
    pub fn new(secret: &[u8]) -> Self {
        // The secret comes last here. In a content hash, which can be seen as a blob's name, it comes first.
        let mut gear = [0; 256];
        for (byte, value) in (0..=u8::MAX).zip(&mut gear) {
            let hash: [u8; 32] = Hasher::new(&[b"arius-run cuts".as_slice(), &[byte]].concat()).hash(secret);
            *value = u64::from_le_bytes(*hash.first_chunk().expect("a hash has 32 bytes"));
        }
        let shifted_gear = gear.map(|value| value << 1);
        Self { hasher: Hasher::new(secret), gear, shifted_gear, zero_hashes: Default::default() }
    }

    pub fn hasher(&self) -> &Hasher {
        &self.hasher
    }

    /// The first piece of `window`. `None` if that depends on the bytes that follow, or the window is empty.
    pub fn cut(&self, window: &[u8], piece_size: PieceSize, is_end: bool) -> Option<Cut> {
        let zeros = leading_zeros(&window[..window.len().min(MAX_PIECE)]);
        if zeros == window.len() && zeros < MAX_PIECE && !is_end {
            return None;
        }
        if zeros >= MIN_ZERO_RUN {
            return Some(Cut::Zeros(1 << zeros.ilog2()));
        }
        let longest = piece_size.longest();
        let in_reach = &window[..window.len().min(longest + MIN_ZERO_RUN)];
        if let Some(run_start) = first_zero_run(in_reach) {
            return Some(Cut::Data(self.cut_data(&window[..run_start], piece_size)));
        }
        let length = self.cut_data(window, piece_size);
        // Zeros just before the cut may be the start of a run.
        let is_certain = is_end || length + MIN_ZERO_RUN <= window.len();
        if length > 0 && is_certain { Some(Cut::Data(length)) } else { None }
    }

    /// Half of the mean is skipped, and one mask decides after that. Two versions of a file then soon cut alike again.
    fn cut_data(&self, data: &[u8], piece_size: PieceSize) -> usize {
        let shortest = piece_size.shortest();
        let longest = piece_size.longest();
        let mask = MASKS[shortest.ilog2() as usize];
        let (_hash, length) = cut_gear(
            data,
            shortest,
            shortest,
            longest,
            mask,
            mask,
            mask << 1,
            mask << 1,
            &self.gear,
            &self.shifted_gear,
        );
        length
    }

    /// The hash of the piece that a [`Cut::Zeros`] of this length stands for.
    pub fn zeros_hash(&self, length: usize) -> ContentHash {
        let known = &self.zero_hashes[(length / MIN_ZERO_RUN).ilog2() as usize];
        *known.get_or_init(|| self.hasher.hash(&zeros(length)))
    }

    /// Whether a piece is one of those that a run of zeros is cut into. It need not be fetched, or written.
    pub fn is_zeros(&self, piece: &Piece) -> bool {
        let length = piece.size as usize;
        length.is_power_of_two()
            && (MIN_ZERO_RUN..=MAX_PIECE).contains(&length)
            && piece.content == self.zeros_hash(length)
    }
}

/// At most [`MAX_PIECE`] zeros.
pub fn zeros(length: usize) -> Bytes {
    ZEROS.slice(..length)
}

pub fn leading_zeros(bytes: &[u8]) -> usize {
    const STRIDE: usize = 512;
    let whole_strides = bytes.chunks_exact(STRIDE).take_while(|stride| *stride == &ZEROS[..STRIDE]).count();
    let start = whole_strides * STRIDE;
    start + bytes[start..].iter().take_while(|byte| **byte == 0).count()
}

/// Where the first run of zeros that is long enough starts. Any such run covers one of the words that this looks at.
fn first_zero_run(bytes: &[u8]) -> Option<usize> {
    for probe in (0..bytes.len().saturating_sub(WORD)).step_by(MIN_ZERO_RUN / 2) {
        if bytes[probe..probe + WORD] != [0; WORD] {
            continue;
        }
        let after = leading_zeros(&bytes[probe..bytes.len().min(probe + MIN_ZERO_RUN)]);
        let before = bytes[..probe].iter().rev().take_while(|byte| **byte == 0).count();
        if before + after >= MIN_ZERO_RUN {
            return Some(probe - before);
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Cuts `bytes` as if they arrived `step` at a time.
    fn cuts(cutter: &Cutter, bytes: &[u8], step: usize) -> Vec<Cut> {
        let mut cuts = Vec::new();
        let mut start = 0;
        let mut end = 0;
        while start < bytes.len() {
            match cutter.cut(&bytes[start..end], PieceSize::SMALLEST, end == bytes.len()) {
                Some(cut @ (Cut::Data(length) | Cut::Zeros(length))) => {
                    cuts.push(cut);
                    start += length;
                }
                None => end = bytes.len().min(end + step),
            }
        }
        cuts
    }

    #[test]
    fn cuts_depend_on_the_bytes_and_the_secret_and_not_on_how_they_arrive() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut bytes = Vec::new();
        for zeros in [0, MIN_ZERO_RUN - 1, MIN_ZERO_RUN, 100_000, MAX_PIECE + 3 * MIN_ZERO_RUN + 5, 70_000] {
            bytes.extend((0..random.usize(1..400_000)).map(|_| random.u8(1..)));
            bytes.resize(bytes.len() + zeros, 0);
        }
        let cutter = Cutter::new(b"one");
        let at_once = cuts(&cutter, &bytes, bytes.len());
        assert_eq!(cuts(&cutter, &bytes, 33_333), at_once);
        let zero_lengths: Vec<_> = at_once.iter().filter(|cut| matches!(cut, Cut::Zeros(_))).copied().collect();
        let expected = [1, 1, MAX_PIECE / MIN_ZERO_RUN, 2, 1, 1].map(|runs| Cut::Zeros(runs * MIN_ZERO_RUN));
        assert_eq!(zero_lengths, expected);
        assert_ne!(cuts(&Cutter::new(b"two"), &bytes, bytes.len()), at_once);
    }
}
