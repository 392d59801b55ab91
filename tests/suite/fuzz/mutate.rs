//! Mutations that know the shapes of the formats: lines, fields, numbers, escapes and binary lengths.

use std::ops::Range;

use fastrand::Rng;

const SEPARATORS: &[u8] = b" \n=,:\"{}[]/";
const NUMBERS: &str = "0 1 -1 +1 -0 00 4 5 7777 10000 999999999 1000000000 2147483648 4294967295 4294967296 \
    9223372036854775807 -9223372036854775808 18446744073709551615 18446744073709551616 1e400 0.5 \
    77777777777 ffffffffffffffffffffffffffffffff";
const WORDS: &str = ". .. / \\ % %0 %00 %2F %2E%2E %FF # \u{feff} \u{e9} \u{85} \u{2028} \u{ff21} \u{1f600} F D f d l \
    null true [] {} \"\" \\ud800 target= link= sparse=1 xattr== C: .pointer.arius \
    0001-01-01T00:00:00.0000000+00:00 9999-12-31T23:59:59.9999999+00:00 -009999-01-02T01:59:59Z \
    1969-12-31T23:59:59.9999999-23:59 2016-12-31T23:59:60Z";
const LENGTHS: [u32; 8] = [0, 1, 16, 65_535, 65_536, 65_537, 1 << 31, u32::MAX];

pub(crate) fn once(input: &mut Vec<u8>, donor: &[u8], random: &mut Rng) {
    let word = |words: &'static str, random: &mut Rng| {
        random.choice(words.split(' ').collect::<Vec<_>>()).unwrap().as_bytes().to_vec()
    };
    let at = random.usize(..=input.len());
    let next = |length: usize| at..input.len().min(at + length);
    let field = around(input, at, SEPARATORS);
    let line = around(input, at, b"\n");
    let (range, bytes) = match random.u8(..14) {
        0 => (next(1), vec![input.get(at).unwrap_or(&0) ^ 1 << random.u8(..8)]),
        1 => (next(random.usize(..2)), vec![random.u8(..)]),
        2 => (next(random.usize(..2)), vec![*random.choice(b" \n\r\t\0=,:\"{}[]/").unwrap()]),
        3 => (next(random.usize(1..20)), Vec::new()),
        4 => (at..input.len(), Vec::new()),
        5 => (next(4), random.choice(LENGTHS).unwrap().to_le_bytes().to_vec()),
        6 | 7 => (field, word(NUMBERS, random)),
        8 => (field, word(WORDS, random)),
        9 => (next(0), word(WORDS, random)),
        10 => (field, donor[around(donor, random.usize(..=donor.len()), SEPARATORS)].to_vec()),
        11 => (line.start..line.start, [&donor[around(donor, random.usize(..=donor.len()), b"\n")], b"\n"].concat()),
        12 => (line, Vec::new()),
        _ => (next(0), input[next(random.usize(1..4))].repeat(random.choice([2, 64, 1500]).unwrap())),
    };
    input.splice(range, bytes);
}

/// The run of bytes at this place that has no separator.
fn around(bytes: &[u8], at: usize, separators: &[u8]) -> Range<usize> {
    let start = bytes[..at].iter().rposition(|byte| separators.contains(byte)).map_or(0, |before| before + 1);
    start..at + bytes[at..].iter().take_while(|byte| !separators.contains(byte)).count()
}
