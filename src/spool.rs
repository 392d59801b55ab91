//! Bytes and lists that are written once, read once, and kept on disk so that their length costs no memory.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Cursor, Read, Seek, Write};
use std::marker::PhantomData;
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tempfile::{SpooledData, SpooledTempFile};

const IN_MEMORY: usize = 2 << 20;
const BUFFER: usize = 16 * 1024;

/// Says where an error of an unnamed file happened.
pub fn in_scratch(error: io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("cannot use a temporary file in the state folder: {error}"))
}

/// Bytes that move to an unnamed file once they are many.
pub struct Spill {
    file: BufWriter<SpooledTempFile>,
    length: u64,
}

pub enum Spilled {
    InMemory(Vec<u8>),
    /// At its start.
    OnDisk(File),
}

impl Spill {
    pub fn new(folder: &Path) -> Self {
        Self { file: BufWriter::with_capacity(BUFFER, SpooledTempFile::new_in(IN_MEMORY, folder)), length: 0 }
    }

    pub fn length(&self) -> u64 {
        self.length
    }

    pub fn push(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.length += bytes.len() as u64;
        self.file.write_all(bytes).map_err(in_scratch)
    }

    pub fn finish(self) -> io::Result<Spilled> {
        Ok(match self.file.into_inner().map_err(|error| in_scratch(error.into_error()))?.into_inner() {
            SpooledData::InMemory(bytes) => Spilled::InMemory(bytes.into_inner()),
            SpooledData::OnDisk(mut file) => file.rewind().map(|()| Spilled::OnDisk(file)).map_err(in_scratch)?,
        })
    }
}

impl Spilled {
    pub fn into_reader(self) -> Box<dyn io::BufRead + Send> {
        match self {
            Self::InMemory(bytes) => Box::new(Cursor::new(bytes)),
            Self::OnDisk(file) => Box::new(BufReader::with_capacity(4 * BUFFER, file)),
        }
    }
}

pub struct Spool<T> {
    bytes: Spill,
    count: u64,
    items: PhantomData<T>,
}

impl<T: Serialize + DeserializeOwned> Spool<T> {
    pub fn new(folder: &Path) -> Self {
        Self { bytes: Spill::new(folder), count: 0, items: PhantomData }
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    pub fn push(&mut self, item: &T) -> io::Result<()> {
        let bytes = postcard::to_stdvec(item).map_err(io::Error::other)?;
        self.count += 1;
        self.bytes.push(&(bytes.len() as u32).to_le_bytes())?;
        self.bytes.push(&bytes)
    }

    pub fn into_items(self) -> io::Result<impl Iterator<Item = io::Result<T>>> {
        let mut reader = self.bytes.finish()?.into_reader();
        let mut next = move || {
            let mut length = [0; 4];
            reader.read_exact(&mut length)?;
            let mut bytes = vec![0; u32::from_le_bytes(length) as usize];
            reader.read_exact(&mut bytes)?;
            postcard::from_bytes(&bytes).map_err(io::Error::other)
        };
        Ok((0..self.count).map(move |_| next().map_err(in_scratch)))
    }
}
