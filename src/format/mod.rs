//! The stored format, as bytes with no I/O. `docs/format.md` describes it, and calls the repository's secret `P`.

pub mod attributes;
pub mod bundle;
mod checked_json;
mod chunk_metadata;
pub(crate) mod cipher;
pub mod compression;
pub mod config;
pub mod cutting;
pub mod decompression;
pub mod envelope;
pub mod filetree;
mod hash;
pub mod key;
pub mod layout;
pub mod path;
pub mod pieces;
pub mod pointer;
pub mod shard;
pub mod snapshot;
mod text;
pub(crate) mod unicode;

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
        const MAX_QUOTED: usize = 200;
        let start = &line[..line.len().min(MAX_QUOTED)];
        Self(format!("malformed line \"{}\"", start.escape_ascii()))
    }
}

impl From<Malformed> for std::io::Error {
    fn from(malformed: Malformed) -> Self {
        Self::new(std::io::ErrorKind::InvalidData, malformed)
    }
}
