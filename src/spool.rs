//! Bytes and lists that are written once, read once, and kept on disk so that their length costs no memory.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Cursor, Read, Seek, Write};
use std::marker::PhantomData;
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tempfile::{SpooledData, SpooledTempFile};

const MAX_IN_MEMORY: usize = 2 << 20;
const BUFFER_SIZE: usize = 16 * 1024;

/// Adds to the error of an unnamed file where that file is.
pub(crate) fn scratch_error(error: io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("cannot use a temporary file in the state folder: {error}"))
}

/// Bytes that move to an unnamed file once they are many.
pub(crate) struct Spill {
    file: BufWriter<SpooledTempFile>,
    length: u64,
}

/// The bytes of a finished [`Spill`].
pub(crate) enum Spilled {
    InMemory(Vec<u8>),
    /// The file's position is at its start.
    OnDisk(File),
}

impl Spill {
    pub(crate) fn new(folder: &Path) -> Self {
        Self { file: BufWriter::with_capacity(BUFFER_SIZE, SpooledTempFile::new_in(MAX_IN_MEMORY, folder)), length: 0 }
    }

    pub(crate) fn length(&self) -> u64 {
        self.length
    }

    pub(crate) fn push(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.length += bytes.len() as u64;
        self.file.write_all(bytes).map_err(scratch_error)
    }

    pub(crate) fn finish(self) -> io::Result<Spilled> {
        let file = self.file.into_inner().map_err(|error| scratch_error(error.into_error()))?;
        match file.into_inner() {
            SpooledData::InMemory(cursor) => Ok(Spilled::InMemory(cursor.into_inner())),
            SpooledData::OnDisk(mut file) => {
                file.rewind().map_err(scratch_error)?;
                Ok(Spilled::OnDisk(file))
            }
        }
    }
}

impl Spilled {
    pub(crate) fn into_reader(self) -> Box<dyn io::BufRead + Send + Sync> {
        match self {
            Self::InMemory(bytes) => Box::new(Cursor::new(bytes)),
            Self::OnDisk(file) => Box::new(BufReader::with_capacity(4 * BUFFER_SIZE, file)),
        }
    }
}

/// A list that moves to an unnamed file once it is long. Each item is stored after its length.
pub(crate) struct Spool<T> {
    bytes: Spill,
    count: u64,
    items: PhantomData<T>,
}

impl<T: Serialize + DeserializeOwned> Spool<T> {
    pub(crate) fn new(folder: &Path) -> Self {
        Self { bytes: Spill::new(folder), count: 0, items: PhantomData }
    }

    pub(crate) fn count(&self) -> u64 {
        self.count
    }

    pub(crate) fn push(&mut self, item: &T) -> io::Result<()> {
        let bytes = postcard::to_stdvec(item).map_err(io::Error::other)?;
        self.count += 1;
        self.bytes.push(&(bytes.len() as u32).to_le_bytes())?;
        self.bytes.push(&bytes)
    }

    pub(crate) fn into_items(self) -> io::Result<impl Iterator<Item = io::Result<T>>> {
        let mut reader = self.bytes.finish()?.into_reader();
        Ok((0..self.count).map(move |_| read_item(&mut reader).map_err(scratch_error)))
    }
}

fn read_item<T: DeserializeOwned>(reader: &mut impl Read) -> io::Result<T> {
    let mut length = [0; 4];
    reader.read_exact(&mut length)?;
    let mut bytes = vec![0; u32::from_le_bytes(length) as usize];
    reader.read_exact(&mut bytes)?;
    postcard::from_bytes(&bytes).map_err(io::Error::other)
}

#[cfg(test)]
mod tests {
    use tempfile::TempDir;

    use super::*;

    #[test]
    fn a_list_that_outgrows_memory_comes_back_whole_and_leaves_no_file() {
        let folder = TempDir::new().unwrap();
        let items = ["a".repeat(MAX_IN_MEMORY - 10), String::new(), "b".repeat(100)];
        let mut spool = Spool::new(folder.path());
        for item in &items {
            spool.push(item).unwrap();
        }
        let read: io::Result<Vec<String>> = spool.into_items().unwrap().collect();
        assert!(read.unwrap() == items);
        assert_eq!(folder.path().read_dir().unwrap().count(), 0);
    }
}
