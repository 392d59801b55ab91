//! Reading one stored file, whole or in part. No byte is given out before it has been verified.
//!
//! A chunk can only be decoded from its start, so the chunks that were read last are kept, decoded, in a cache on disk.

mod cache;
mod cached_chunk;
mod content_reader;
mod online_check;
mod oversized;
mod scratch_file;
mod stored_file;
#[cfg(test)]
mod tests;

pub(crate) use content_reader::ContentReader;
pub(crate) use online_check::OnlineCheck;
pub(crate) use stored_file::StoredFile;
