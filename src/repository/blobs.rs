//! Encoding and decoding of blob bodies, and telling a damaged blob from a failing store.

use std::cell::RefCell;
use std::fmt::Display;
use std::io::{self, BufRead, BufReader, Read};
use std::rc::Rc;

use anyhow::{Result, anyhow};
use bytes::Bytes;
use parking_lot::Mutex;

use super::Repository;
use crate::format::compression::{Compressor, FrameOptions, decompress};
use crate::format::envelope::Keyring;
use crate::format::{Hasher, Malformed, layout};
use crate::parallel::in_flight;
use crate::store::{self, Condition, Download, ETag, ErrorKind, Store, WriteOptions};

const READ_BUFFER: u64 = 32 * 1024;
const IDLE_COMPRESSORS: usize = 16;

/// A blob that is missing, or whose bytes are wrong. The store itself answered as it should.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{blob} {}", self.what())]
pub struct Damaged {
    pub blob: String,
    /// `None` if the blob is missing.
    pub cause: Option<String>,
}

impl Damaged {
    pub fn new(blob: &str, cause: impl Display) -> Self {
        Self { blob: blob.to_owned(), cause: Some(cause.to_string()) }
    }

    pub fn missing(blob: &str) -> Self {
        Self { blob: blob.to_owned(), cause: None }
    }

    pub fn what(&self) -> String {
        self.cause.as_ref().map_or("is missing".into(), |cause| format!("is damaged: {cause}"))
    }
}

/// Sets damage, which work can often go on without, apart from every other error.
pub fn survive<T>(outcome: Result<T>) -> Result<Result<T, Damaged>> {
    match outcome {
        Ok(value) => Ok(Ok(value)),
        Err(error) => error.downcast().map(Err),
    }
}

/// Whether the next blob would fail in the same way.
pub fn is_fatal(error: &anyhow::Error) -> bool {
    use ErrorKind::{Denied, LockLost, NoContainer, Stopped, Transient};
    matches!(ErrorKind::of(error), Some(Denied | LockLost | NoContainer | Stopped(_) | Transient))
}

pub(super) struct Codec {
    pub hasher: Hasher,
    pub keyring: Option<Keyring>,
    /// Those without threads, and those with.
    idle: [Mutex<Vec<Compressor>>; 2],
}

impl Codec {
    /// An empty `secret` is a repository without encryption.
    pub fn new(secret: &[u8]) -> Self {
        let keyring = (!secret.is_empty()).then(|| Keyring::new(secret));
        Self { hasher: Hasher::new(secret), keyring, idle: Default::default() }
    }

    pub fn compressor(&self, level: i32, size: Option<u64>, threads: u32) -> Result<Compressor> {
        let mut compressor = self.idle[usize::from(threads > 0)].lock().pop().unwrap_or_default();
        // Under encryption, the GCM tags already catch all that a checksum would.
        compressor.begin(FrameOptions { level, size, threads, checksum: self.keyring.is_none() })?;
        Ok(compressor)
    }

    pub fn recycle(&self, compressor: Compressor, threaded: bool) {
        let mut idle = self.idle[usize::from(threaded)].lock();
        if idle.len() < if threaded { 1 } else { IDLE_COMPRESSORS } {
            idle.push(compressor);
        }
    }

    pub fn open(&self, store: &dyn Store, name: &str) -> Result<Plain> {
        let download = store.read(name, 0, None).map_err(|error| match error.kind {
            ErrorKind::NotFound => Damaged::missing(name).into(),
            ErrorKind::BadMedium => Damaged::new(name, error).into(),
            ErrorKind::Archived if !name.starts_with("chunks") => archived_metadata(error),
            _ => anyhow!(error),
        })?;
        self.decode(name, download)
    }

    fn decode(&self, name: &str, Download { size, etag, body }: Download) -> Result<Plain> {
        let blame = Blame { name: name.to_owned(), store_error: Rc::default() };
        if size == 0 {
            return Err(blame.on("it is empty"));
        }
        let body = BufReader::with_capacity(size.min(READ_BUFFER) as usize, Watched { body, blame: blame.clone() });
        let compressed: Box<dyn BufRead> = match &self.keyring {
            Some(keyring) => keyring.open(body).map_err(|error| blame.on(error))?,
            None => Box::new(body),
        };
        Ok(Plain { reader: decompress(compressed).map_err(|error| blame.on(error))?, blame, etag })
    }
}

pub(super) fn archived_metadata(error: store::Error) -> anyhow::Error {
    anyhow!(error).context(
        "blobs that must stay online are in the Archive tier, perhaps through a lifecycle rule; \
         limit that rule to the prefix CONTAINER/chunks/, which starts with the container's name, \
         and `arius-run restore` will offer to rehydrate them",
    )
}

/// A blob's plaintext. Pass each error of `reader` to `blame`.
pub(super) struct Plain {
    pub reader: Box<dyn Read>,
    pub blame: Blame,
    pub etag: ETag,
}

impl Plain {
    /// Hands over the whole text, a piece at a time.
    pub fn pour(&mut self, limit: u64, mut sink: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let (mut buffer, mut total) = ([0; 32 * 1024], 0);
        loop {
            let length = self.reader.read(&mut buffer).map_err(|error| self.blame.on(error))?;
            total += length as u64;
            if total > limit {
                return Err(self.blame.on(format!("it decodes to more than the limit of {limit} bytes")));
            }
            if length == 0 {
                return Ok(());
            }
            sink(&buffer[..length])?;
        }
    }
}

/// Decoders hide where an error came from, so the store's own errors are noted as they pass.
#[derive(Clone)]
pub(super) struct Blame {
    name: String,
    store_error: Rc<RefCell<Option<store::Error>>>,
}

impl Blame {
    pub fn on(&self, error: impl Display) -> anyhow::Error {
        let store_error = self.store_error.borrow().clone().filter(|error| error.kind != ErrorKind::BadMedium);
        store_error.map_or_else(|| Damaged::new(&self.name, error).into(), Into::into)
    }
}

struct Watched {
    body: Box<dyn Read + Send>,
    blame: Blame,
}

impl Read for Watched {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.body.read(buffer).map_err(|error| {
            let error = store::Error::from_io(&self.blame.name, error);
            self.blame.store_error.borrow_mut().get_or_insert(error).clone().into()
        })
    }
}

impl Repository {
    pub fn hasher(&self) -> &Hasher {
        &self.codec.hasher
    }

    pub(super) fn open_blob(&self, name: &str) -> Result<Plain> {
        self.codec.open(&*self.store, name)
    }

    /// Reads and parses a blob whose text has at most `limit` bytes.
    pub fn read_blob<T>(
        &self,
        name: &str,
        limit: u64,
        parse: impl FnOnce(Vec<u8>) -> Result<T, Malformed>,
    ) -> Result<(T, ETag)> {
        let (mut plain, mut text) = (self.open_blob(name)?, Vec::new());
        plain.pour(limit, |piece| {
            text.extend_from_slice(piece);
            Ok(())
        })?;
        Ok((parse(text).map_err(|error| Damaged::new(name, error))?, plain.etag))
    }

    pub(super) fn encode(&self, text: Bytes) -> Result<Bytes> {
        let mut body = Vec::with_capacity(text.len() / 2 + 256);
        let mut sealer = self.codec.keyring.as_ref().map(|keyring| keyring.sealer(&mut body));
        let mut compressor = self.codec.compressor(self.settings.compression, Some(text.len() as u64), 0)?;
        compressor.finish(text, &mut |piece| super::body::append(&mut sealer, piece, &mut body))?;
        self.codec.recycle(compressor, false);
        sealer.map(|sealer| sealer.finish(&mut body)).transpose()?;
        Ok(body.into())
    }

    /// For every encoded blob but a chunk.
    pub fn write_options(&self, condition: Condition) -> WriteOptions {
        let content_type = layout::content_type(self.codec.keyring.is_some(), false);
        WriteOptions { condition, content_type, ..WriteOptions::default() }
    }

    pub fn write_blob(&self, name: &str, text: impl Into<Bytes>, options: &WriteOptions) -> Result<ETag> {
        Ok(self.store.put(name, self.encode(text.into())?, options)?)
    }

    /// Deletes blobs, many at a time, and returns once that is durable.
    pub fn delete_all(&self, names: impl IntoIterator<Item = String, IntoIter: Send>) -> Result<()> {
        in_flight(self.profile.small_requests, names, |name| self.store.delete(&name))?;
        Ok(self.store.flush()?)
    }
}
