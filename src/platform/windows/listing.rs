//! Listing the children of a folder, and the streams of a file.

use std::collections::HashSet;
use std::fs::File;
use std::io;
use std::mem::offset_of;
use std::sync::atomic::Ordering::Relaxed;

use windows_sys::Win32::Foundation::{ERROR_FILE_NOT_FOUND, ERROR_HANDLE_EOF, ERROR_NO_MORE_FILES};
use windows_sys::Win32::Storage::FileSystem::{self as win, FILE_FULL_DIR_INFO, FILE_STREAM_INFO};
use xxhash_rust::xxh3::xxh3_64;

use super::Dir;
use super::errors::{is_any_of, is_unsupported};
use super::handle::query_into;
use super::names::encode;
use crate::platform::Kind;

/// Old servers answer no request for more.
const BUFFER_SIZE: usize = 64 * 1024;

/// A chain of records. Each starts with the distance to the next, which is zero in the last.
#[repr(C, align(8))]
struct Records([u8; BUFFER_SIZE]);

impl Records {
    fn new() -> Self {
        Self([0; BUFFER_SIZE])
    }

    fn fill(&mut self, file: &File, class: i32) -> io::Result<()> {
        // SAFETY: any bytes are a valid buffer, and it is aligned for every kind of record.
        unsafe { query_into(file, class, self) }
    }

    fn iter(&self) -> impl Iterator<Item = Record<'_>> {
        std::iter::successors(Some(Record(&self.0)), |record| match record.number_at(0).ok()? {
            0 => None,
            distance => Some(Record(record.0.get(distance as usize..).unwrap_or_default())),
        })
    }
}

struct Record<'a>(&'a [u8]);

impl Record<'_> {
    fn bytes_at(&self, offset: usize, length: usize) -> io::Result<&[u8]> {
        self.0.get(offset..offset + length).ok_or_else(|| io::Error::other("the file system gave a malformed list"))
    }

    fn number_at(&self, offset: usize) -> io::Result<u32> {
        let bytes = self.bytes_at(offset, size_of::<u32>())?;
        Ok(u32::from_le_bytes([bytes[0], bytes[1], bytes[2], bytes[3]]))
    }

    fn name_at(&self, offset: usize, length_offset: usize) -> io::Result<Vec<u8>> {
        let bytes = self.bytes_at(offset, self.number_at(length_offset)? as usize)?;
        let (pairs, _) = bytes.as_chunks();
        let units: Vec<u16> = pairs.iter().copied().map(u16::from_le_bytes).collect();
        Ok(encode(&units))
    }
}

impl Dir {
    /// Calls `each` for every child. The kind is always known here.
    pub(crate) fn read(&self, mut each: impl FnMut(&[u8], Option<Kind>)) -> io::Result<()> {
        let mut records = Records::new();
        let mut folded_names = HashSet::new();
        loop {
            match records.fill(self.file(), win::FileFullDirectoryInfo) {
                // The root of an empty disk lacks even `.`, and so has "no such file".
                Err(error) if is_any_of(&error, &[ERROR_NO_MORE_FILES, ERROR_FILE_NOT_FOUND]) => return Ok(()),
                other => other?,
            }
            for child in records.iter() {
                let name = child.name_at(
                    offset_of!(FILE_FULL_DIR_INFO, FileName),
                    offset_of!(FILE_FULL_DIR_INFO, FileNameLength),
                )?;
                let flags = child.number_at(offset_of!(FILE_FULL_DIR_INFO, FileAttributes))?;
                // A reparse point has its tag in this field.
                let reparse_tag = child.number_at(offset_of!(FILE_FULL_DIR_INFO, EaSize))?;
                if !folded_names.insert(xxh3_64(String::from_utf8_lossy(&name).to_uppercase().as_bytes())) {
                    self.has_case_twins.store(true, Relaxed);
                }
                if name != b"." && name != b".." {
                    each(&name, Some(Kind::from_flags(flags, reparse_tag)));
                }
            }
        }
    }
}

/// The names of a file's alternate data streams.
pub(super) fn stream_names(file: &File) -> io::Result<Vec<Vec<u8>>> {
    let mut records = Records::new();
    match records.fill(file, win::FileStreamInfo) {
        Err(error) if is_unsupported(&error) || is_any_of(&error, &[ERROR_HANDLE_EOF]) => return Ok(Vec::new()),
        other => other?,
    }
    let mut names = Vec::new();
    for stream in records.iter() {
        let full_name =
            stream.name_at(offset_of!(FILE_STREAM_INFO, StreamName), offset_of!(FILE_STREAM_INFO, StreamNameLength))?;
        // It has the form `:name:$DATA`. The file's own content has an empty name.
        let name = full_name.split(|&byte| byte == b':').nth(1).unwrap_or_default();
        if !name.is_empty() {
            names.push(name.to_vec());
        }
    }
    Ok(names)
}
