//! AES-256-GCM for bulk data. It comes from `ring`, which is over twice as fast as `aes-gcm` on recent processors.

use ring::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};

use super::Malformed;

pub(crate) const TAG_SIZE: usize = 16;

/// The caller must never seal twice with one nonce.
pub(crate) struct Cipher(LessSafeKey);

impl Cipher {
    pub(crate) fn new(key: &[u8; 32]) -> Self {
        let key = UnboundKey::new(&AES_256_GCM, key).expect("the key has the length of AES-256");
        Self(LessSafeKey::new(key))
    }

    /// Encrypts the bytes from `start` on, and appends their tag.
    pub(crate) fn seal(&self, nonce: [u8; 12], bytes: &mut Vec<u8>, start: usize) -> Result<(), Malformed> {
        let nonce = Nonce::assume_unique_for_key(nonce);
        let sealed = self.0.seal_in_place_separate_tag(nonce, Aad::empty(), &mut bytes[start..]);
        let tag = sealed.map_err(|_| Malformed::new("it is too long to encrypt"))?;
        bytes.extend_from_slice(tag.as_ref());
        Ok(())
    }

    /// Decrypts in place what ends in its tag. After a failure, the bytes mean nothing.
    pub(crate) fn open(&self, nonce: [u8; 12], sealed: &mut [u8]) -> Result<(), Malformed> {
        match self.0.open_in_place(Nonce::assume_unique_for_key(nonce), Aad::empty(), sealed) {
            Ok(_) => Ok(()),
            Err(_) => Err(Malformed::new("it fails authentication")),
        }
    }
}

#[cfg(test)]
mod tests {
    use aes_gcm::aead::Aead;
    use aes_gcm::{Aes256Gcm, KeyInit};

    use super::*;

    /// The library picks its code by the processor and by the length.
    #[test]
    fn another_implementation_gives_the_same_bytes_and_any_change_is_noticed() {
        let mut random = fastrand::Rng::with_seed(1);
        for length in (0..600).chain([65_535, 65_536]) {
            let key = std::array::from_fn(|_| random.u8(..));
            let nonce = std::array::from_fn(|_| random.u8(..));
            let plain: Vec<u8> = (0..length).map(|_| random.u8(..)).collect();
            let cipher = Cipher::new(&key);
            let mut sealed = plain.clone();
            cipher.seal(nonce, &mut sealed, 0).unwrap();
            assert!(sealed == Aes256Gcm::new(&key.into()).encrypt(&nonce.into(), plain.as_slice()).unwrap());

            let mut changed = sealed.clone();
            changed[random.usize(..sealed.len())] ^= 1;
            assert!(cipher.open(nonce, &mut changed).is_err());

            cipher.open(nonce, &mut sealed).unwrap();
            assert!(sealed[..length] == plain);
        }
    }
}
