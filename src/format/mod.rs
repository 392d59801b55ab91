//! The stored format, as bytes with no I/O. `docs/format.md` describes it.

pub mod attributes;
pub mod bundle;
pub mod compression;
pub mod config;
pub mod envelope;
pub mod filetree;
mod hash;
pub mod key;
pub mod layout;
pub mod path;
pub mod pointer;
pub mod shard;
pub mod snapshot;
pub mod unicode;

pub use hash::{ChunkHash, ContentHash, Hasher, SegmentHash, TreeHash};

/// Bytes that are not what the format allows.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Malformed(pub String);

impl Malformed {
    pub fn new(problem: impl ToString) -> Self {
        Self(problem.to_string())
    }

    /// Quotes only the start of the line, which may be of any length.
    fn line(line: &[u8]) -> Self {
        Self(format!("malformed line \"{}\"", line[..line.len().min(200)].escape_ascii()))
    }
}

impl From<Malformed> for std::io::Error {
    fn from(malformed: Malformed) -> Self {
        Self::new(std::io::ErrorKind::InvalidData, malformed)
    }
}

/// Parses each line that is not empty.
fn parse_lines<T>(text: &[u8], parse: impl Fn(&str) -> Option<T>) -> Result<Vec<T>, Malformed> {
    let lines = str::from_utf8(text).map_err(Malformed::new)?.lines().filter(|line| !line.is_empty());
    lines.map(|line| parse(line).ok_or_else(|| Malformed::line(line.as_bytes()))).collect()
}

/// Appends a space and a decimal number.
fn push_field(text: &mut Vec<u8>, number: impl itoa::Integer) {
    text.push(b' ');
    text.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}

/// Appends exactly `N` digits.
fn push_digits<const N: usize>(text: &mut Vec<u8>, mut number: u32, radix: u32) {
    let mut digits = [0; N];
    for digit in digits.iter_mut().rev() {
        *digit = b'0' + (number % radix) as u8;
        number /= radix;
    }
    text.extend_from_slice(&digits);
}
