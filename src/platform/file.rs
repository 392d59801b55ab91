//! Reading and writing one file.

use std::io;

/// How many bytes behind the writer the disk is expected to be.
pub(crate) const WRITE_LAG: u64 = 32 << 20;

/// Reading and writing at an offset, so that threads can share one open file. It may move the file's position.
pub(crate) trait FileExt {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize>;
    fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()>;
    fn write_all_at(&self, bytes: &[u8], offset: u64) -> io::Result<()>;
}

/// A stretch of a file that is all hole, or all data.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Extent {
    pub is_hole: bool,
    pub end: u64,
}
