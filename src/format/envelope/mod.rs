//! Encryption: the ArGCM1 envelope, which is read and written, and the CBC envelope of Arius 5, which is only read.

mod cbc;
mod gcm;
mod reader;

use std::collections::HashMap;
use std::io::{self, BufRead, Read};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use sha2::Sha256;
use zeroize::Zeroizing;

use super::Malformed;
use super::cipher::Cipher;
use super::key::iterations_for;
use crate::platform::random;
pub use cbc::open_cbc;
pub use gcm::Sealer;
use reader::read_array;

const GCM_MAGIC: &[u8; 6] = b"ArGCM1";
const CBC_MAGIC: &[u8; 8] = b"Salted__";
/// A header that asks for more could keep us busy for hours.
const MAX_ITERATIONS: u32 = 10_000_000;
const CBC_ITERATIONS: u32 = 10_000;
const MAX_CACHED_KEYS: usize = 2048;

pub(crate) fn is_envelope(body: &[u8]) -> bool {
    body.starts_with(GCM_MAGIC) || body.starts_with(CBC_MAGIC)
}

/// How PBKDF2 derives an envelope's key from the repository's secret.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Derivation {
    salt: [u8; 16],
    iterations: u32,
}

/// It is empty until the key has been derived.
type CipherSlot = Arc<OnceLock<Arc<Cipher>>>;

/// The repository's secret, and the keys derived from it.
pub struct Keyring {
    secret: Zeroizing<Vec<u8>>,
    /// All that one keyring seals shares a salt, so that its key is derived only once.
    sealing: Derivation,
    /// The last eight bytes of the next envelope's nonces. Counting makes a repeat under the one key impossible.
    next_envelope: AtomicU64,
    ciphers: Mutex<HashMap<Derivation, CipherSlot>>,
}

impl Keyring {
    pub fn new(secret: &[u8]) -> Self {
        Self {
            secret: Zeroizing::new(secret.to_vec()),
            sealing: Derivation { salt: random(), iterations: iterations_for(secret) },
            next_envelope: AtomicU64::new(u64::from_le_bytes(random())),
            ciphers: Mutex::default(),
        }
    }

    /// Starts an envelope by appending its header to `out`.
    pub fn sealer(&self, out: &mut Vec<u8>) -> Sealer {
        let number = self.next_envelope.fetch_add(1, Relaxed);
        let mut base_nonce = [0; 12];
        base_nonce[4..].copy_from_slice(&number.to_le_bytes());
        out.extend_from_slice(GCM_MAGIC);
        out.extend_from_slice(&self.sealing.salt);
        out.extend_from_slice(&self.sealing.iterations.to_le_bytes());
        out.extend_from_slice(&base_nonce);
        Sealer::new(self.cipher(self.sealing), base_nonce)
    }

    /// Decrypts either kind of envelope.
    pub fn open<'a>(&self, mut body: impl Read + 'a) -> io::Result<Box<dyn BufRead + 'a>> {
        let magic: [u8; 6] = read_array(&mut body)?;
        if magic == *GCM_MAGIC {
            return self.open_gcm(body);
        }
        // The magic of the CBC envelope is two bytes longer.
        if magic != CBC_MAGIC[..6] || read_array::<2>(&mut body)? != CBC_MAGIC[6..] {
            return Err(Malformed::new("not encrypted").into());
        }
        let salt: [u8; 8] = read_array(&mut body)?;
        let key_and_iv = pbkdf2::pbkdf2_hmac_array::<Sha256, 48>(&self.secret, &salt, CBC_ITERATIONS);
        open_cbc(&key_and_iv, body)
    }

    /// `body` starts after the magic.
    fn open_gcm<'a>(&self, mut body: impl Read + 'a) -> io::Result<Box<dyn BufRead + 'a>> {
        let salt = read_array(&mut body)?;
        let iterations = u32::from_le_bytes(read_array(&mut body)?);
        if !(1..=MAX_ITERATIONS).contains(&iterations) {
            let problem = format!("{iterations} key iterations, where the limit is {MAX_ITERATIONS}");
            return Err(Malformed(problem).into());
        }
        let base_nonce = read_array(&mut body)?;
        let cipher = self.cipher(Derivation { salt, iterations });
        Ok(gcm::open(cipher, base_nonce, body))
    }

    /// The key is derived outside the lock, so that blobs with different salts are opened in parallel.
    fn cipher(&self, derivation: Derivation) -> Arc<Cipher> {
        let slot = self.slot_for(derivation);
        let cipher = slot.get_or_init(|| {
            let key = pbkdf2::pbkdf2_hmac_array::<Sha256, 32>(&self.secret, &derivation.salt, derivation.iterations);
            Arc::new(Cipher::new(&key))
        });
        cipher.clone()
    }

    fn slot_for(&self, derivation: Derivation) -> CipherSlot {
        let mut ciphers = self.ciphers.lock();
        if ciphers.len() >= MAX_CACHED_KEYS {
            ciphers.retain(|cached, _| *cached == self.sealing);
        }
        ciphers.entry(derivation).or_default().clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::key::RecoveryKey;

    #[test]
    fn a_damaged_block_is_never_served_even_to_a_reader_that_tries_again() {
        let keyring = Keyring::new(RecoveryKey::generate().as_str().as_bytes());
        let mut body = Vec::new();
        let mut sealer = keyring.sealer(&mut body);
        sealer.seal(b"first", &mut body).unwrap();
        sealer.seal(b"second", &mut body).unwrap();
        *body.last_mut().unwrap() ^= 1;
        sealer.finish(&mut body).unwrap();

        let mut opened = keyring.open(body.as_slice()).unwrap();
        let mut plain = Vec::new();
        for _ in 0..2 {
            let error = opened.read_to_end(&mut plain).unwrap_err();
            assert_eq!(error.to_string(), "it fails authentication");
            assert_eq!(plain, b"first");
        }
    }
}
