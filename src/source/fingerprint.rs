//! A big file's fingerprint: a checksum of its size and of a few samples of its bytes.

use std::ops::Range;

use xxhash_rust::xxh3::Xxh3Default;

/// Raise this whenever the choice of samples or their checksum changes.
pub(crate) const FINGERPRINT_VERSION: u8 = 1;
const SAMPLE_SIZE: u64 = 256 * 1024;
/// A file gets one sample for each stretch of this length.
const BYTES_PER_SAMPLE: u64 = 1 << 30;
const MIN_SAMPLES: u64 = 4;
const MAX_SAMPLES: u64 = 64;

/// Whether a file is big enough to be sampled. A smaller one is read whole, and compared by its content hash.
pub(crate) fn is_sampled(size: u64) -> bool {
    size > MIN_SAMPLES * SAMPLE_SIZE
}

/// Computes a fingerprint from the pieces of a file, which must arrive in order.
pub(crate) struct Fingerprinter {
    samples: Vec<Range<u64>>,
    checksum: Xxh3Default,
}

impl Fingerprinter {
    /// Spreads the samples evenly from the head of the file to its tail. Returns `None` for a file that is too small.
    pub(crate) fn new(size: u64) -> Option<Self> {
        if !is_sampled(size) {
            return None;
        }
        let count = size.div_ceil(BYTES_PER_SAMPLE).clamp(MIN_SAMPLES, MAX_SAMPLES);
        let last_start = u128::from(size - SAMPLE_SIZE);
        let mut samples = Vec::with_capacity(count as usize);
        for index in 0..count {
            let start = (last_start * u128::from(index) / u128::from(count - 1)) as u64;
            samples.push(start..start + SAMPLE_SIZE);
        }
        let mut checksum = Xxh3Default::new();
        checksum.update(&size.to_le_bytes());
        Some(Self { samples, checksum })
    }

    pub(crate) fn samples(&self) -> &[Range<u64>] {
        &self.samples
    }

    /// Takes in those parts of `piece`, which starts at `offset` in the file, that lie in a sample.
    pub(crate) fn update(&mut self, offset: u64, piece: &[u8]) {
        for sample in &self.samples {
            let start = sample.start.max(offset);
            let end = sample.end.min(offset + piece.len() as u64);
            if start < end {
                self.checksum.update(&piece[(start - offset) as usize..(end - offset) as usize]);
            }
        }
    }

    pub(crate) fn finish(&self) -> u128 {
        self.checksum.digest128()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn samples_grow_with_size_and_span_the_file_without_overlap() {
        assert!(Fingerprinter::new(1 << 20).is_none());
        for (size, count) in [((1 << 20) + 1, 4), (4 << 30, 4), (10 << 30, 10), (3 << 40, 64), (i64::MAX as u64, 64)] {
            let samples = Fingerprinter::new(size).unwrap().samples;
            assert_eq!((samples.len(), samples[0].start, samples[count - 1].end), (count, 0, size));
            assert!(samples.is_sorted_by(|left, right| left.end <= right.start));
        }
    }
}
