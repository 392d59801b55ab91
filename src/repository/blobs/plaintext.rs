//! A blob that is being decoded, and how to tell damage to it from a failure of the store.

use std::cell::RefCell;
use std::io::{self, BufRead, BufReader, Read};
use std::rc::Rc;

use super::BlobId;
use crate::format::Malformed;
use crate::format::decompression::Decompressor;
use crate::format::envelope::Keyring;
use crate::repository::{Damage, Error, Result};
use crate::store::{self, Download, ETag, ErrorKind};

const READ_BUFFER: usize = 32 * 1024;

/// A blob's plaintext. Pass each error of `reader` to `failures`.
pub(in crate::repository) struct Plaintext {
    pub reader: Box<dyn Read>,
    pub failures: ReadFailures,
    pub etag: ETag,
}

impl Plaintext {
    pub(super) fn new(
        blob: &BlobId,
        download: Download,
        keyring: Option<&Keyring>,
        decompressor: &Decompressor,
    ) -> Result<Self> {
        let failures = ReadFailures { blob: blob.clone(), store_error: Rc::default() };
        if download.size == 0 {
            return Err(failures.classify(Malformed::new("it is empty")));
        }
        let capacity = download.size.min(READ_BUFFER as u64) as usize;
        let body = BufReader::with_capacity(capacity, WatchedBody { body: download.body, failures: failures.clone() });
        let compressed: Box<dyn BufRead> = match keyring {
            Some(keyring) => keyring.open(body).map_err(|error| failures.classify(error))?,
            None => Box::new(body),
        };
        let reader = decompressor.open(compressed).map_err(|error| failures.classify(error))?;
        Ok(Self { reader, failures, etag: download.etag })
    }

    /// Gives `sink` the whole plaintext, a piece at a time. More than `limit` bytes are damage.
    pub(crate) fn copy_to(&mut self, limit: u64, mut sink: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let mut buffer = [0; READ_BUFFER];
        let mut total = 0;
        loop {
            let length = self.reader.read(&mut buffer).map_err(|error| self.failures.classify(error))?;
            if length == 0 {
                return Ok(());
            }
            total += length as u64;
            if total > limit {
                let problem = Malformed(format!("it decodes to more than the limit of {limit} bytes"));
                return Err(self.failures.classify(problem));
            }
            sink(&buffer[..length])?;
        }
    }
}

/// Decoders hide where an error came from, so the store's own errors are noted here before they reach a decoder.
#[derive(Clone)]
pub(in crate::repository) struct ReadFailures {
    blob: BlobId,
    store_error: Rc<RefCell<Option<store::Error>>>,
}

impl ReadFailures {
    /// Damage to the blob, unless the download failed or memory ran out.
    pub(crate) fn classify(&self, decoder_error: impl Into<io::Error>) -> Error {
        let decoder_error = decoder_error.into();
        match &*self.store_error.borrow() {
            Some(error) if error.kind != ErrorKind::BadMedium => error.clone().into(),
            _ if decoder_error.kind() == io::ErrorKind::OutOfMemory => {
                Error::Local(format!("there is not enough memory to decode {}", self.blob))
            }
            _ => Damage::corrupt(self.blob.clone(), decoder_error).into(),
        }
    }
}

struct WatchedBody {
    body: Box<dyn Read + Send>,
    failures: ReadFailures,
}

impl Read for WatchedBody {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let error = match self.body.read(buffer) {
            Ok(length) => return Ok(length),
            Err(error) => store::Error::from_io(&self.failures.blob.to_string(), error),
        };
        let mut noted = self.failures.store_error.borrow_mut();
        let first_error = noted.get_or_insert(error);
        Err(first_error.clone().into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lack_of_memory_is_no_damage() {
        let failures = ReadFailures { blob: BlobId::parse("chunk-index/ab"), store_error: Rc::default() };
        assert!(matches!(failures.classify(io::ErrorKind::OutOfMemory), Error::Local(_)));
        assert!(matches!(failures.classify(io::ErrorKind::InvalidData), Error::Damage(_)));
    }
}
