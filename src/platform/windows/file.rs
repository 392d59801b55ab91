//! Reading and writing one file. Windows takes no hints about its cache for a file that is open already.

use std::fs::File;
use std::io;
use std::os::windows::fs::FileExt as WindowsFileExt;
use std::path::Path;

use windows_sys::Win32::Storage::FileSystem::FILE_ATTRIBUTE_SPARSE_FILE;

use super::handle::basic_info;
use crate::platform::{Extent, FileExt, Stat};

impl FileExt for File {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        self.seek_read(buffer, offset)
    }

    fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let mut done = 0;
        while done < buffer.len() {
            match self.seek_read(&mut buffer[done..], offset + done as u64)? {
                0 => return Err(io::ErrorKind::UnexpectedEof.into()),
                length => done += length,
            }
        }
        Ok(())
    }

    fn write_all_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        let mut done = 0;
        while done < bytes.len() {
            match self.seek_write(&bytes[done..], offset + done as u64)? {
                0 => return Err(io::ErrorKind::WriteZero.into()),
                length => done += length,
            }
        }
        Ok(())
    }
}

/// Appends up to `most` bytes from `offset` with one call.
pub(crate) fn append_read_at(file: &File, offset: u64, most: usize, buffer: &mut Vec<u8>) -> io::Result<usize> {
    let start = buffer.len();
    buffer.resize(start + most, 0);
    let outcome = file.seek_read(&mut buffer[start..], offset);
    buffer.truncate(start + outcome.as_ref().map_or(0, |length| *length));
    outcome
}

/// Whether the file is sparse.
pub(crate) fn has_holes(file: &File, _stat: &Stat) -> bool {
    basic_info(file).is_ok_and(|info| info.FileAttributes & FILE_ATTRIBUTE_SPARSE_FILE != 0)
}

/// Holes are not looked for here. They are read as the zeros that they stand for.
pub(crate) fn extent_at(_file: &File, _offset: u64) -> Extent {
    Extent { is_hole: false, end: u64::MAX }
}

/// Sets aside room for a new file, and gives it that length.
pub(crate) fn reserve(file: &File, length: u64) -> io::Result<()> {
    file.set_len(length)
}

/// The files that we make are not sparse, so the caller must write the zeros.
pub(crate) fn punch_hole(_file: &File, _offset: u64, _length: u64) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

pub(crate) fn write_behind(_file: &File, _offset: u64, _length: u64) {}

pub(crate) fn start_reading(_file: &File, _offset: u64, _length: u64) {}

pub(crate) fn uncache(_file: &File) {}

/// Makes a network drive ask its server about a file. Returns false if the file is known to be absent.
pub(crate) fn refresh_file(path: &Path) -> bool {
    // Unlike a question about a file, opening it to read is not answered from the cache of attributes.
    !File::open(path).is_err_and(|error| error.kind() == io::ErrorKind::NotFound)
}

/// A server tells Windows when a folder that it has cached changes.
pub(crate) fn refresh_folder(_path: &Path) {}
