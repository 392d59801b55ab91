//! Turns plaintext into a blob's body and back: compression, then encryption.

use bytes::Bytes;
use parking_lot::Mutex;

use super::{BlobId, Plaintext, ReadOnlyStore, Threads};
use crate::format::Hasher;
use crate::format::compression::{Compressor, FrameOptions, Window};
use crate::format::cutting::Cutter;
use crate::format::decompression::Decompressor;
use crate::format::envelope::{Keyring, Sealer};
use crate::platform;
use crate::repository::{Damage, Error, Result};
use crate::store::ErrorKind;

const MAX_COMPRESSION_THREADS: usize = 8;
/// Each of these needs about 25 MiB at the highest level of `auto`.
const MAX_WIDE_THREADS: usize = 4;
const MAX_IDLE_COMPRESSORS: usize = 16;

/// The keys of one repository, and compressors to use again, since a new one is slow to set up.
pub(in crate::repository) struct Codec {
    pub hasher: Hasher,
    pub cutter: Cutter,
    keyring: Option<Keyring>,
    decompressor: Decompressor,
    idle_compressors: Mutex<Vec<Compressor>>,
    /// Only one is kept, since it holds tens of megabytes.
    idle_threaded_compressor: Mutex<Option<Compressor>>,
}

impl Codec {
    /// An empty `secret` is a repository without encryption.
    pub(crate) fn new(secret: &[u8]) -> Self {
        let keyring = if secret.is_empty() { None } else { Some(Keyring::new(secret)) };
        Self {
            hasher: Hasher::new(secret),
            cutter: Cutter::new(secret),
            keyring,
            decompressor: Decompressor::default(),
            idle_compressors: Mutex::default(),
            idle_threaded_compressor: Mutex::default(),
        }
    }

    pub(crate) fn is_encrypted(&self) -> bool {
        self.keyring.is_some()
    }

    /// Starts to download and decode a blob.
    pub(crate) fn open(&self, store: &ReadOnlyStore, blob: &BlobId) -> Result<Plaintext> {
        let error = match store.read(&blob.to_string()) {
            Ok(download) => return Plaintext::new(blob, download, self.keyring.as_ref(), &self.decompressor),
            Err(error) => error,
        };
        let is_chunk = matches!(blob, BlobId::Chunk(_) | BlobId::RehydratedCopy(_));
        Err(match error.kind {
            ErrorKind::NotFound => Damage::Missing(blob.clone()).into(),
            ErrorKind::BadMedium => Damage::corrupt(blob.clone(), error).into(),
            ErrorKind::Archived if !is_chunk => Error::offline_metadata(error),
            _ => error.into(),
        })
    }

    /// The body for a plaintext that fits in memory.
    pub(crate) fn encode(&self, text: Bytes, level: i32) -> Result<Bytes> {
        let mut body = Vec::with_capacity(text.len() / 2 + 256);
        let mut envelope = self.envelope(&mut body);
        let mut compressor = self.compressor(level, Some(text.len() as u64), Threads::One, Window::OfLevel)?;
        compressor.finish(text, &mut |piece| envelope.append(piece, &mut body))?;
        self.recycle(compressor, Threads::One);
        envelope.finish(&mut body)?;
        Ok(body.into())
    }

    /// Starts a body in `out`.
    pub(super) fn envelope(&self, out: &mut Vec<u8>) -> Envelope {
        Envelope(self.keyring.as_ref().map(|keyring| keyring.sealer(out)))
    }

    /// `size` is the exact length of the plaintext, if that is known.
    pub(super) fn compressor(
        &self,
        level: i32,
        size: Option<u64>,
        threads: Threads,
        window: Window,
    ) -> Result<Compressor> {
        let (idle, threads) = match threads {
            // With no thread of its own, it works on the caller's.
            Threads::One => (self.idle_compressors.lock().pop(), 0),
            Threads::All => {
                let most = if window == Window::Wide { MAX_WIDE_THREADS } else { MAX_COMPRESSION_THREADS };
                (self.idle_threaded_compressor.lock().take(), platform::cores().min(most) as u32)
            }
        };
        let mut compressor = idle.unwrap_or_default();
        // Under encryption, the GCM tags already catch all that a checksum would.
        compressor.begin(FrameOptions { level, size, threads, window, checksum: !self.is_encrypted() })?;
        Ok(compressor)
    }

    pub(super) fn recycle(&self, compressor: Compressor, threads: Threads) {
        match threads {
            Threads::One => {
                let mut idle = self.idle_compressors.lock();
                if idle.len() < MAX_IDLE_COMPRESSORS {
                    idle.push(compressor);
                }
            }
            Threads::All => {
                self.idle_threaded_compressor.lock().get_or_insert(compressor);
            }
        }
    }
}

/// Encrypts compressed bytes, or passes them on as they are in a repository without encryption.
pub(super) struct Envelope(Option<Sealer>);

impl Envelope {
    pub(super) fn append(&mut self, compressed: &[u8], out: &mut Vec<u8>) -> Result<()> {
        match &mut self.0 {
            Some(sealer) => sealer.seal(compressed, out)?,
            None => out.extend_from_slice(compressed),
        }
        Ok(())
    }

    pub(super) fn finish(self, out: &mut Vec<u8>) -> Result<()> {
        if let Some(sealer) = self.0 {
            sealer.finish(out)?;
        }
        Ok(())
    }
}
