//! An unnamed file of decoded contents, which is gone once the process ends.
//!
//! For an encrypted repository it is encrypted too, under a key that only this process has. So no plaintext stays
//! behind on the disk of the state folder.

use std::fs::File;
use std::io;
use std::ops::Range;

use crate::format::cipher::{Cipher, TAG_SIZE};
use crate::platform::{self, FileExt};
use crate::repository::Reader;
use crate::spool::scratch_error;

/// A content is stored in blocks of this many bytes, each followed by its tag if the file is encrypted.
const BLOCK_SIZE: usize = 64 << 10;

pub(super) struct ScratchFile {
    file: File,
    cipher: Option<Cipher>,
}

/// Where one content lies in a scratch file.
#[derive(Clone, Copy)]
pub(super) struct Extent {
    start: u64,
    /// Of the content, without tags.
    pub size: u64,
}

impl ScratchFile {
    pub(super) fn new(reader: &Reader) -> io::Result<Self> {
        let file = tempfile::tempfile_in(reader.state.scratch()).map_err(scratch_error)?;
        let cipher = reader.codec.is_encrypted().then(|| Cipher::new(&platform::random()));
        Ok(Self { file, cipher })
    }

    /// There must be only one, since no place in the file may be written twice.
    pub(super) fn appender(&self) -> Appender<'_> {
        let block = Vec::with_capacity(BLOCK_SIZE + TAG_SIZE);
        Appender { scratch: self, block, end: 0, content: Extent { start: 0, size: 0 }, outcome: Ok(()) }
    }

    /// Appends a range of a content to `out`. The range must lie within the content.
    pub(super) fn read(&self, extent: Extent, range: Range<u64>, out: &mut Vec<u8>) -> io::Result<()> {
        let block_size = BLOCK_SIZE as u64;
        let tag_size = if self.cipher.is_some() { TAG_SIZE } else { 0 };
        for number in range.start / block_size..range.end.div_ceil(block_size) {
            let block_start = number * block_size;
            let length = block_size.min(extent.size - block_start) as usize;
            let position = extent.start + number * (block_size + tag_size as u64);

            let kept = out.len();
            out.resize(kept + length + tag_size, 0);
            self.read_block(position, &mut out[kept..]).map_err(scratch_error)?;
            out.truncate(kept + (range.end - block_start).min(length as u64) as usize);
            out.drain(kept..kept + range.start.saturating_sub(block_start) as usize);
        }
        Ok(())
    }

    fn read_block(&self, position: u64, stored: &mut [u8]) -> io::Result<()> {
        self.file.read_exact_at(stored, position)?;
        if let Some(cipher) = &self.cipher {
            let opened = cipher.open(nonce(position), stored);
            opened.map_err(|_| io::Error::other("it does not hold what was written to it"))?;
        }
        Ok(())
    }

    fn write_block(&self, position: u64, block: &mut Vec<u8>) -> io::Result<()> {
        if let Some(cipher) = &self.cipher {
            cipher.seal(nonce(position), block, 0)?;
        }
        self.file.write_all_at(block, position)
    }
}

fn nonce(position: u64) -> [u8; 12] {
    let mut nonce = [0; 12];
    nonce[..8].copy_from_slice(&position.to_le_bytes());
    nonce
}

/// Writes contents one after the other.
pub(super) struct Appender<'a> {
    scratch: &'a ScratchFile,
    block: Vec<u8>,
    /// The length of the file.
    end: u64,
    content: Extent,
    outcome: io::Result<()>,
}

impl Appender<'_> {
    /// Adds to the current content. A failure is reported by [`Self::end_content`].
    pub(super) fn push(&mut self, mut bytes: &[u8]) {
        self.content.size += bytes.len() as u64;
        while !bytes.is_empty() {
            let (fitting, rest) = bytes.split_at(bytes.len().min(BLOCK_SIZE - self.block.len()));
            self.block.extend_from_slice(fitting);
            bytes = rest;
            if self.block.len() == BLOCK_SIZE {
                self.flush();
            }
        }
    }

    pub(super) fn end_content(&mut self) -> io::Result<Extent> {
        if !self.block.is_empty() {
            self.flush();
        }
        std::mem::replace(&mut self.outcome, Ok(())).map_err(scratch_error)?;
        Ok(std::mem::replace(&mut self.content, Extent { start: self.end, size: 0 }))
    }

    fn flush(&mut self) {
        if self.outcome.is_ok() {
            self.outcome = self.scratch.write_block(self.end, &mut self.block);
        }
        self.end += self.block.len() as u64;
        self.block.clear();
    }
}
