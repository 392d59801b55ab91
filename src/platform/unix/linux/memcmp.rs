//! A fast `memcmp` for the static binaries.

use std::cmp::Ordering;

const WORD: usize = size_of::<u64>();
/// Enough bytes for the compiler to compare them with vector instructions.
const BLOCK: usize = 64;

/// Replaces musl's, which compares one byte at a time. An archive compares every byte that it has compressed.
#[cfg(target_env = "musl")]
#[unsafe(no_mangle)]
unsafe extern "C" fn memcmp(left: *const u8, right: *const u8, length: usize) -> std::ffi::c_int {
    // With no bytes to compare, the pointers may be null.
    if length == 0 {
        return 0;
    }
    // SAFETY: the caller promises that many bytes behind each pointer.
    let left = unsafe { std::slice::from_raw_parts(left, length) };
    let right = unsafe { std::slice::from_raw_parts(right, length) };
    compare(left, right) as std::ffi::c_int
}

/// The compiler calls this where only equality matters.
#[cfg(target_env = "musl")]
#[unsafe(no_mangle)]
unsafe extern "C" fn bcmp(left: *const u8, right: *const u8, length: usize) -> std::ffi::c_int {
    // SAFETY: the two have one contract.
    unsafe { memcmp(left, right, length) }
}

/// Orders slices of one length. It must compare no slices or arrays itself, since that would call `memcmp`.
#[inline]
fn compare(left: &[u8], right: &[u8]) -> Ordering {
    let mut start = 0;
    for (left, right) in left.as_chunks::<BLOCK>().0.iter().zip(right.as_chunks::<BLOCK>().0) {
        let differing_bits = left.iter().zip(right).fold(0, |bits, (left, right)| bits | (left ^ right));
        if differing_bits != 0 {
            break;
        }
        start += BLOCK;
    }
    let (left_words, left_bytes) = left[start..].as_chunks::<WORD>();
    let (right_words, right_bytes) = right[start..].as_chunks::<WORD>();
    for (left, right) in left_words.iter().zip(right_words) {
        let left = u64::from_be_bytes(*left);
        let right = u64::from_be_bytes(*right);
        if left != right {
            return left.cmp(&right);
        }
    }
    for (left, right) in left_bytes.iter().zip(right_bytes) {
        if left != right {
            return left.cmp(right);
        }
    }
    Ordering::Equal
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_differing_byte_decides_at_every_length_and_place() {
        for length in 0..3 * BLOCK + WORD {
            let bytes = vec![0x7f; length];
            assert_eq!(compare(&bytes, &bytes.clone()), Ordering::Equal);
            for place in 0..length {
                let mut greater = bytes.clone();
                greater[place] = 0x80;
                assert_eq!(compare(&bytes, &greater), Ordering::Less, "{place} of {length}");
                greater[place + 1..].fill(0);
                assert_eq!(compare(&greater, &bytes), Ordering::Greater, "{place} of {length}");
            }
        }
    }
}
