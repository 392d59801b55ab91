//! A list that is written once, read once, and kept on disk so that its length costs no memory.

use std::io::{self, BufReader, BufWriter, Read, Seek, Write};
use std::marker::PhantomData;
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tempfile::SpooledTempFile;

const IN_MEMORY: usize = 1 << 20;

/// Bytes that move to an unnamed file in `folder` once they are many.
pub fn spill_file(folder: &Path) -> SpooledTempFile {
    SpooledTempFile::new_in(IN_MEMORY, folder)
}

pub struct Spool<T> {
    file: BufWriter<SpooledTempFile>,
    length: u64,
    items: PhantomData<T>,
}

impl<T: Serialize + DeserializeOwned> Spool<T> {
    pub fn new(folder: &Path) -> Self {
        Self { file: BufWriter::with_capacity(64 * 1024, spill_file(folder)), length: 0, items: PhantomData }
    }

    pub fn count(&self) -> u64 {
        self.length
    }

    pub fn push(&mut self, item: &T) -> io::Result<()> {
        let bytes = postcard::to_stdvec(item).map_err(io::Error::other)?;
        self.file.write_all(&(bytes.len() as u32).to_le_bytes())?;
        self.length += 1;
        self.file.write_all(&bytes)
    }

    pub fn into_items(self) -> io::Result<impl Iterator<Item = io::Result<T>>> {
        let mut file = self.file.into_inner().map_err(io::IntoInnerError::into_error)?;
        file.rewind()?;
        let mut file = BufReader::with_capacity(64 * 1024, file);
        Ok((0..self.length).map(move |_| {
            let mut length = [0; 4];
            file.read_exact(&mut length)?;
            let mut bytes = vec![0; u32::from_le_bytes(length) as usize];
            file.read_exact(&mut bytes)?;
            postcard::from_bytes(&bytes).map_err(io::Error::other)
        }))
    }
}
