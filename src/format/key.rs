//! The recovery key, and its copies wrapped under the user's passphrase.

use aes_gcm::aead::{Aead, Payload};
use aes_gcm::{Aes256Gcm, KeyInit};
use argon2_rust::params::{Memory, TagLen};
use argon2_rust::{Algorithm, Argon2, Params, Version};
use data_encoding::BASE32_NOPAD;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use zeroize::Zeroizing;

use super::config::Config;
use super::{Malformed, checked_json};
use crate::platform::{self, random};

const SECRET_SIZE: usize = 32;
/// The checksum catches a typing mistake.
const CHECKSUM_SIZE: usize = 3;
/// The PBKDF2 iterations that Arius gives a passphrase.
const ARIUS_ITERATIONS: u32 = 100_000;

/// 256 random bits, as text. That text is the repository's secret.
///
/// It is 63 bytes long, and must not exceed 64. HMAC replaces a longer key with its SHA-256, which is also the
/// content hash of an empty file, and so can be seen as a blob's name.
#[derive(Clone, PartialEq, Eq)]
pub struct RecoveryKey(Zeroizing<String>);

impl RecoveryKey {
    pub(crate) const PREFIX: &str = "ARIUS1-";

    pub fn generate() -> Self {
        let secret = Zeroizing::new(random::<SECRET_SIZE>());
        Self::from_secret(secret.as_slice())
    }

    fn from_secret(secret: &[u8]) -> Self {
        let digest = Sha256::digest(secret);
        let bytes = Zeroizing::new([secret, &digest[..CHECKSUM_SIZE]].concat());
        Self(Zeroizing::new(format!("{}{}", Self::PREFIX, BASE32_NOPAD.encode(&bytes))))
    }

    /// Accepts a key as typed from paper: in any case, and with white space anywhere.
    pub fn parse(text: &str) -> Option<Self> {
        let text = Zeroizing::new(text.split_whitespace().collect::<String>().to_ascii_uppercase());
        let digits = text.strip_prefix(Self::PREFIX)?;
        let bytes = Zeroizing::new(BASE32_NOPAD.decode(digits.as_bytes()).ok()?);
        // Writing the key out again checks its checksum and its length.
        let key = Self::from_secret(bytes.get(..SECRET_SIZE)?);
        if key.0 == text { Some(key) } else { None }
    }

    /// Whether the text starts as a recovery key does, and is none.
    pub(crate) fn is_mistyped(text: &str) -> bool {
        text.trim_start().to_ascii_uppercase().starts_with(Self::PREFIX) && Self::parse(text).is_none()
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// How many PBKDF2 iterations a secret gets. A recovery key is random, so it needs no stretching.
pub(crate) fn iterations_for(secret: &[u8]) -> u32 {
    let key = str::from_utf8(secret).ok().and_then(RecoveryKey::parse);
    let is_recovery_key = key.is_some_and(|key| key.as_str().as_bytes() == secret);
    if is_recovery_key { 1 } else { ARIUS_ITERATIONS }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Argon2Cost {
    memory_kib: u32,
    passes: u32,
    lanes: u32,
}

impl Argon2Cost {
    /// The choice of RFC 9106 for machines with little memory.
    const DEFAULT: Self = Self { memory_kib: 64 * 1024, passes: 3, lanes: 4 };
    /// A key blob that asks for more is refused, since it could exhaust the machine.
    const MAX: Self = Self { memory_kib: 256 * 1024, passes: 10, lanes: 16 };

    fn params(self) -> Result<Params, Malformed> {
        if self.memory_kib > Self::MAX.memory_kib || self.passes > Self::MAX.passes || self.lanes > Self::MAX.lanes {
            return Err(Malformed::new("its Argon2 cost is over the limit of 256 MiB, 10 passes and 16 lanes"));
        }
        let params = Params::builder()
            .memory(Memory::kib(self.memory_kib.into()))
            .passes(self.passes)
            .lanes(self.lanes)
            .threads(self.lanes.min(platform::cores() as u32))
            .tag_len(TagLen::bytes(32));
        params.build().map_err(Malformed::new)
    }

    fn derive(self, passphrase: &str, salt: &[u8]) -> Result<Zeroizing<[u8; 32]>, Malformed> {
        let mut key = Zeroizing::new([0; 32]);
        let argon2 = Argon2::new(Algorithm::Argon2id, Version::V0x13, self.params()?);
        argon2.hash_into(passphrase.as_bytes(), salt, &mut *key).map_err(Malformed::new)?;
        Ok(key)
    }

    fn cipher(self, passphrase: &str, salt: &[u8]) -> Result<Aes256Gcm, Malformed> {
        let key = self.derive(passphrase, salt)?;
        Ok(Aes256Gcm::new(&(*key).into()))
    }
}

/// The recovery key, encrypted under a passphrase.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct WrappedKey {
    /// A copy, from which a lost config is rebuilt.
    pub config: Config,
    /// Grows with each change of passphrase.
    pub generation: u32,
    argon2id: Argon2Cost,
    #[serde(with = "hex")]
    salt: [u8; 16],
    #[serde(with = "hex")]
    nonce: [u8; 12],
    #[serde(with = "hex")]
    sealed: Vec<u8>,
}

impl WrappedKey {
    pub fn new(key: &RecoveryKey, passphrase: &str, config: Config, generation: u32) -> Result<Self, Malformed> {
        let argon2id = Argon2Cost::DEFAULT;
        let salt: [u8; 16] = random();
        let nonce: [u8; 12] = random();
        let cipher = argon2id.cipher(passphrase, &salt)?;
        let payload = Payload { msg: key.as_str().as_bytes(), aad: &config.id };
        let sealed = cipher.encrypt(&nonce.into(), payload).map_err(Malformed::new)?;
        Ok(Self { config, generation, argon2id, salt, nonce, sealed })
    }

    /// Returns `None` for a wrong passphrase.
    pub fn open(&self, passphrase: &str) -> Result<Option<RecoveryKey>, Malformed> {
        let cipher = self.argon2id.cipher(passphrase, &self.salt)?;
        let payload = Payload { msg: &self.sealed, aad: &self.config.id };
        let Ok(plain) = cipher.decrypt(&self.nonce.into(), payload) else {
            return Ok(None);
        };
        let plain = Zeroizing::new(plain);
        Ok(str::from_utf8(&plain).ok().and_then(RecoveryKey::parse))
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        checked_json::write(self)
    }

    /// Also refuses a cost that is over the limit.
    pub fn parse(bytes: &[u8]) -> Result<Self, Malformed> {
        let wrapped: Self = checked_json::parse(bytes)?;
        wrapped.argon2id.params()?;
        Ok(wrapped)
    }
}

#[cfg(test)]
mod tests {
    use super::super::config::SecretKind;
    use super::*;

    #[test]
    fn only_an_exact_recovery_key_goes_unstretched() {
        let key = RecoveryKey::generate();
        let typed = format!(" {} {}", &key.as_str()[..20], key.as_str()[20..].to_lowercase());
        assert!(key.as_str().len() <= 64);
        assert!(RecoveryKey::parse(&typed) == Some(key.clone()));
        assert_eq!(iterations_for(key.as_str().as_bytes()), 1);
        assert_eq!(iterations_for(typed.as_bytes()), 100_000);
        assert!(RecoveryKey::is_mistyped(&key.as_str()[..62]));
    }

    /// The library picks its code by the processor. The answer is that of Argon2's reference program.
    #[test]
    fn this_processor_derives_the_same_key_as_any_other() {
        let key = Argon2Cost::DEFAULT.derive("a passphrase", b"sixteen of salt.").unwrap();
        assert_eq!(hex::encode(*key), "b29d4c4c2ba83a41384524285da83a82942f9c6a3f0ff699162f660ad24c56cf");
    }

    #[test]
    fn a_costly_key_blob_is_refused_before_any_work() {
        let config = Config::new([0; 16], SecretKind::None, false, b"");
        let argon2id = Argon2Cost { memory_kib: u32::MAX, ..Argon2Cost::DEFAULT };
        let wrapped =
            WrappedKey { config, generation: 1, argon2id, salt: [0; 16], nonce: [0; 12], sealed: vec![0; 79] };
        assert!(WrappedKey::parse(&wrapped.to_bytes()).unwrap_err().0.contains("over the limit"));
    }
}
