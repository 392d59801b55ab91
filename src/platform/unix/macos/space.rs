//! Giving a file room on the disk, and taking room away.

use std::fs::File;
use std::io;

use super::unsupported;

/// APFS copies on write, so room that is set aside would keep nothing together.
pub(crate) fn reserve(_file: &File, _length: u64) -> io::Result<()> {
    Ok(())
}

/// `F_PUNCHHOLE` takes only whole blocks. After this error, the caller writes zeros.
pub(crate) fn punch_hole(_file: &File, _offset: u64, _length: u64) -> io::Result<()> {
    Err(unsupported("make a hole in a file"))
}
