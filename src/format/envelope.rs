//! Encryption: the ArGCM1 envelope, read and written, and the CBC envelope of Arius 5, read only.

use std::collections::HashMap;
use std::io::{self, BufRead, Read};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use aes::cipher::{Array, BlockModeDecrypt, KeyIvInit};
use aes_gcm::{AeadInOut, Aes256Gcm, KeyInit};
use parking_lot::Mutex;
use sha2::Sha256;
use zeroize::Zeroizing;

use super::Malformed;
use super::key::iterations_for;
use crate::platform::random;

const GCM_MAGIC: &[u8; 6] = b"ArGCM1";
const CBC_MAGIC: &[u8; 8] = b"Salted__";
const BLOCK: usize = 65_536;
const TAG: usize = 16;
const MOST_ITERATIONS: u32 = 10_000_000;
const CBC_ITERATIONS: u32 = 10_000;
const CACHED_KEYS: usize = 2048;

type KeySource = ([u8; 16], u32);

/// `P`, and the keys derived from it.
pub struct Keyring {
    secret: Zeroizing<Vec<u8>>,
    /// All that one keyring seals shares a salt, so the key is derived once.
    own: KeySource,
    /// The last eight bytes of the next nonce. Counting makes a repeat under the one key impossible.
    next_blob: AtomicU64,
    keys: Mutex<HashMap<KeySource, Arc<OnceLock<Arc<Aes256Gcm>>>>>,
}

impl Keyring {
    pub fn new(secret: &[u8]) -> Self {
        Self {
            secret: Zeroizing::new(secret.to_vec()),
            own: (random(), iterations_for(secret)),
            next_blob: AtomicU64::new(u64::from_le_bytes(random())),
            keys: Mutex::default(),
        }
    }

    /// Derives outside the lock, so that blobs with different salts are opened in parallel.
    fn cipher(&self, source: KeySource) -> Arc<Aes256Gcm> {
        let mut keys = self.keys.lock();
        if keys.len() >= CACHED_KEYS {
            keys.retain(|known, _| *known == self.own);
        }
        let slot = keys.entry(source).or_default().clone();
        drop(keys);
        let derive = || pbkdf2::pbkdf2_hmac_array::<Sha256, 32>(&self.secret, &source.0, source.1);
        slot.get_or_init(|| Arc::new(Aes256Gcm::new(&derive().into()))).clone()
    }

    /// Starts an envelope in `out`.
    pub fn sealer(&self, out: &mut Vec<u8>) -> Sealer {
        let mut base = [0; 12];
        base[4..].copy_from_slice(&self.next_blob.fetch_add(1, Relaxed).to_le_bytes());
        out.extend_from_slice(&[GCM_MAGIC, &self.own.0[..], &self.own.1.to_le_bytes(), &base].concat());
        Sealer { cipher: self.cipher(self.own), nonces: Nonces { base, next: 0 } }
    }

    /// Decrypts either kind of envelope.
    pub fn open<'a>(&self, mut body: impl Read + 'a) -> io::Result<Box<dyn BufRead + 'a>> {
        let magic: [u8; 6] = read_array(&mut body)?;
        if magic == *GCM_MAGIC {
            let (salt, iterations) = (read_array(&mut body)?, u32::from_le_bytes(read_array(&mut body)?));
            if !(1..=MOST_ITERATIONS).contains(&iterations) {
                return Err(
                    Malformed(format!("{iterations} key iterations, where the limit is {MOST_ITERATIONS}")).into()
                );
            }
            let nonces = Nonces { base: read_array(&mut body)?, next: 0 };
            Ok(Box::new(Opened::new(body, Gcm { cipher: self.cipher((salt, iterations)), nonces })))
        } else if magic == CBC_MAGIC[..6] && read_array::<2>(&mut body)? == CBC_MAGIC[6..] {
            let salt: [u8; 8] = read_array(&mut body)?;
            open_cbc(&pbkdf2::pbkdf2_hmac_array::<Sha256, 48>(&self.secret, &salt, CBC_ITERATIONS), body)
        } else {
            Err(Malformed::new("not encrypted").into())
        }
    }
}

/// Decrypts what follows the salt in a CBC envelope. `derived` is the key and then the IV.
pub fn open_cbc<'a>(derived: &[u8; 48], blocks: impl Read + 'a) -> io::Result<Box<dyn BufRead + 'a>> {
    let cipher = cbc::Decryptor::new_from_slices(&derived[..32], &derived[32..]).map_err(Malformed::new)?;
    Ok(Box::new(Opened::new(blocks, Cbc { cipher, held_back: Vec::new() })))
}

pub fn is_envelope(body: &[u8]) -> bool {
    body.starts_with(GCM_MAGIC) || body.starts_with(CBC_MAGIC)
}

struct Nonces {
    base: [u8; 12],
    next: u64,
}

impl Nonces {
    fn take(&mut self) -> Result<[u8; 12], Malformed> {
        let number = u32::try_from(self.next).map_err(|_| Malformed::new("too many blocks for one envelope"))?;
        self.next += 1;
        let mut nonce = self.base;
        nonce.iter_mut().zip(number.to_le_bytes()).for_each(|(byte, counter)| *byte ^= counter);
        Ok(nonce)
    }
}

pub struct Sealer {
    cipher: Arc<Aes256Gcm>,
    nonces: Nonces,
}

impl Sealer {
    pub fn seal(&mut self, plain: &[u8], out: &mut Vec<u8>) -> Result<(), Malformed> {
        plain.chunks(BLOCK).try_for_each(|block| self.seal_block(block, out))
    }

    pub fn finish(mut self, out: &mut Vec<u8>) -> Result<(), Malformed> {
        self.seal_block(&[], out)
    }

    fn seal_block(&mut self, block: &[u8], out: &mut Vec<u8>) -> Result<(), Malformed> {
        let nonce = self.nonces.take()?.into();
        out.extend_from_slice(&(block.len() as u32).to_le_bytes());
        let start = out.len();
        out.extend_from_slice(block);
        let tag =
            self.cipher.encrypt_inout_detached(&nonce, &[], (&mut out[start..]).into()).map_err(Malformed::new)?;
        out.extend_from_slice(&tag);
        Ok(())
    }
}

trait Scheme {
    /// Replaces `plain` with the next piece, and says whether that was the last.
    fn next_piece(&mut self, body: &mut impl Read, plain: &mut Vec<u8>) -> io::Result<bool>;
}

struct Gcm {
    cipher: Arc<Aes256Gcm>,
    nonces: Nonces,
}

impl Scheme for Gcm {
    fn next_piece(&mut self, body: &mut impl Read, plain: &mut Vec<u8>) -> io::Result<bool> {
        let length = u32::from_le_bytes(read_array(body)?) as usize;
        if length > BLOCK {
            return Err(Malformed(format!("an encrypted block of {length} bytes, where the limit is {BLOCK}")).into());
        }
        plain.resize(length, 0);
        body.read_exact(plain).map_err(truncated)?;
        let (nonce, tag) = (self.nonces.take()?.into(), read_array::<TAG>(body)?.into());
        let opened = self.cipher.decrypt_inout_detached(&nonce, &[], plain.as_mut_slice().into(), &tag);
        opened.map_err(|_| Malformed::new("it fails authentication"))?;
        Ok(length == 0)
    }
}

struct Cbc {
    cipher: cbc::Decryptor<aes::Aes256>,
    /// The latest block, which holds the padding if nothing follows it.
    held_back: Vec<u8>,
}

impl Scheme for Cbc {
    fn next_piece(&mut self, body: &mut impl Read, plain: &mut Vec<u8>) -> io::Result<bool> {
        plain.clear();
        plain.append(&mut self.held_back);
        let start = plain.len();
        let last = body.take(BLOCK as u64).read_to_end(plain)? < BLOCK;
        let (blocks, rest) = Array::slice_as_chunks_mut(&mut plain[start..]);
        if !rest.is_empty() {
            return Err(Malformed::new("it is cut short").into());
        }
        self.cipher.decrypt_blocks(blocks);
        if last {
            let padding = plain.last().copied().filter(|padding| (1..=16).contains(padding));
            let padding = padding.map(|byte| vec![byte; byte.into()]).filter(|padding| plain.ends_with(padding));
            plain.truncate(plain.len() - padding.ok_or_else(|| Malformed::new("its padding is wrong"))?.len());
        } else {
            self.held_back = plain.split_off(plain.len() - 16);
        }
        Ok(last)
    }
}

struct Opened<R, S> {
    body: R,
    scheme: S,
    plain: Vec<u8>,
    at: usize,
    /// Whether the last piece has been read. A failure stays, so that no unauthenticated byte is ever served.
    ended: Result<bool, Malformed>,
}

impl<R, S> Opened<R, S> {
    fn new(body: R, scheme: S) -> Self {
        Self { body, scheme, plain: Vec::new(), at: 0, ended: Ok(false) }
    }
}

impl<R: Read, S: Scheme> BufRead for Opened<R, S> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        while !self.ended.clone()? && self.at == self.plain.len() {
            self.at = 0;
            self.ended = self.scheme.next_piece(&mut self.body, &mut self.plain).map_err(Malformed::new);
        }
        Ok(&self.plain[self.at..])
    }

    fn consume(&mut self, amount: usize) {
        self.at += amount;
    }
}

impl<R: Read, S: Scheme> Read for Opened<R, S> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.fill_buf()?.read(buffer)?;
        self.consume(length);
        Ok(length)
    }
}

fn read_array<const N: usize>(body: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    body.read_exact(&mut bytes).map_err(truncated)?;
    Ok(bytes)
}

fn truncated(error: io::Error) -> io::Error {
    if error.kind() == io::ErrorKind::UnexpectedEof { Malformed::new("it is cut short").into() } else { error }
}
