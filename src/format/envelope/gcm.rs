//! The blocks of an ArGCM1 envelope. Each is a length, the ciphertext and a tag, and an empty one ends the envelope.

use std::io::{self, BufRead, Read};
use std::sync::Arc;

use super::reader::{DecryptingReader, Decryptor, Piece, read_array, read_exactly};
use crate::format::Malformed;
use crate::format::cipher::{Cipher, TAG_SIZE};

const MAX_BLOCK_SIZE: usize = 65_536;

/// A block's nonce is the envelope's base nonce, with the block's number XORed into its first four bytes.
struct Nonces {
    base: [u8; 12],
    next_block: u64,
}

impl Nonces {
    fn new(base: [u8; 12]) -> Self {
        Self { base, next_block: 0 }
    }

    fn take(&mut self) -> Result<[u8; 12], Malformed> {
        let Ok(number) = u32::try_from(self.next_block) else {
            return Err(Malformed::new("too many blocks for one envelope"));
        };
        self.next_block += 1;
        let mut nonce = self.base;
        for (byte, counter) in nonce.iter_mut().zip(number.to_le_bytes()) {
            *byte ^= counter;
        }
        Ok(nonce)
    }
}

/// Encrypts the blocks of one envelope.
pub struct Sealer {
    cipher: Arc<Cipher>,
    nonces: Nonces,
}

impl Sealer {
    pub(super) fn new(cipher: Arc<Cipher>, base_nonce: [u8; 12]) -> Self {
        Self { cipher, nonces: Nonces::new(base_nonce) }
    }

    pub fn seal(&mut self, plain: &[u8], out: &mut Vec<u8>) -> Result<(), Malformed> {
        for block in plain.chunks(MAX_BLOCK_SIZE) {
            self.seal_block(block, out)?;
        }
        Ok(())
    }

    pub fn finish(mut self, out: &mut Vec<u8>) -> Result<(), Malformed> {
        self.seal_block(&[], out)
    }

    fn seal_block(&mut self, block: &[u8], out: &mut Vec<u8>) -> Result<(), Malformed> {
        let nonce = self.nonces.take()?;
        out.extend_from_slice(&(block.len() as u32).to_le_bytes());
        let start = out.len();
        out.extend_from_slice(block);
        self.cipher.seal(nonce, out, start)
    }
}

/// Decrypts what follows the header.
pub(super) fn open<'a>(cipher: Arc<Cipher>, base_nonce: [u8; 12], blocks: impl Read + 'a) -> Box<dyn BufRead + 'a> {
    let decryptor = GcmDecryptor { cipher, nonces: Nonces::new(base_nonce) };
    Box::new(DecryptingReader::new(blocks, decryptor))
}

struct GcmDecryptor {
    cipher: Arc<Cipher>,
    nonces: Nonces,
}

impl Decryptor for GcmDecryptor {
    fn next_piece(&mut self, body: &mut impl Read, plain: &mut Vec<u8>) -> io::Result<Piece> {
        let length = u32::from_le_bytes(read_array(body)?) as usize;
        if length > MAX_BLOCK_SIZE {
            let problem = format!("an encrypted block of {length} bytes, where the limit is {MAX_BLOCK_SIZE}");
            return Err(Malformed(problem).into());
        }
        plain.resize(length + TAG_SIZE, 0);
        read_exactly(body, plain)?;
        self.cipher.open(self.nonces.take()?, plain)?;
        plain.truncate(length);
        Ok(if length == 0 { Piece::Last } else { Piece::NotLast })
    }
}
