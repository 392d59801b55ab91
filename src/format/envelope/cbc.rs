//! Decrypts the envelope of Arius 5: AES-256 in CBC mode, with PKCS #7 padding and no authentication.

use std::io::{self, BufRead, Read};

use aes::cipher::{Array, BlockModeDecrypt, KeyIvInit};

use super::reader::{DecryptingReader, Decryptor, Piece, cut_short};
use crate::format::Malformed;

const KEY_SIZE: usize = 32;
const BLOCK_SIZE: usize = 16;
const PIECE_SIZE: usize = 65_536;

/// Decrypts what follows the salt.
pub fn open_cbc<'a>(key_and_iv: &[u8; 48], blocks: impl Read + 'a) -> io::Result<Box<dyn BufRead + 'a>> {
    let (key, iv) = key_and_iv.split_at(KEY_SIZE);
    let cipher = cbc::Decryptor::new_from_slices(key, iv).map_err(Malformed::new)?;
    let decryptor = CbcDecryptor { cipher, held_back: Vec::new() };
    Ok(Box::new(DecryptingReader::new(blocks, decryptor)))
}

struct CbcDecryptor {
    cipher: cbc::Decryptor<aes::Aes256>,
    /// The latest block, which holds the padding if nothing follows it.
    held_back: Vec<u8>,
}

impl Decryptor for CbcDecryptor {
    fn next_piece(&mut self, body: &mut impl Read, plain: &mut Vec<u8>) -> io::Result<Piece> {
        plain.clear();
        plain.append(&mut self.held_back);
        let start = plain.len();
        let length = body.take(PIECE_SIZE as u64).read_to_end(plain)?;
        let (blocks, rest) = Array::slice_as_chunks_mut(&mut plain[start..]);
        if !rest.is_empty() {
            return Err(cut_short());
        }
        self.cipher.decrypt_blocks(blocks);

        if length == PIECE_SIZE {
            self.held_back = plain.split_off(plain.len() - BLOCK_SIZE);
            return Ok(Piece::NotLast);
        }
        let padding = padding_length(plain).ok_or_else(|| Malformed::new("its padding is wrong"))?;
        plain.truncate(plain.len() - padding);
        Ok(Piece::Last)
    }
}

/// Valid padding is `n` bytes of the value `n`, where `n` is from 1 to 16.
fn padding_length(plain: &[u8]) -> Option<usize> {
    let value = *plain.last()?;
    let length = usize::from(value);
    if !(1..=BLOCK_SIZE).contains(&length) || !plain.ends_with(&[value; BLOCK_SIZE][..length]) {
        return None;
    }
    Some(length)
}
