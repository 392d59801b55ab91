//! The recovery key, and its copies wrapped under the user's passphrase.

use aes_gcm::aead::{Aead, Payload};
use aes_gcm::{Aes256Gcm, KeyInit};
use argon2::{Algorithm, Argon2, Params, Version};
use data_encoding::BASE32_NOPAD;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use zeroize::Zeroizing;

use super::Malformed;
use super::config::{Config, parse_with_checksum, with_checksum};
use crate::platform::random;

const PREFIX: &str = "ARIUS1-";
const CHECKSUM: usize = 3;

/// 256 random bits. Its text is `P`, and is 63 bytes: HMAC would reduce over 64 to `H("")`, which is a blob name.
#[derive(Clone, PartialEq, Eq)]
pub struct RecoveryKey(Zeroizing<String>);

impl RecoveryKey {
    pub fn generate() -> Self {
        Self::from_secret(&Zeroizing::new(random::<32>())[..])
    }

    fn from_secret(secret: &[u8]) -> Self {
        let bytes = Zeroizing::new([secret, &Sha256::digest(secret)[..CHECKSUM]].concat());
        Self(Zeroizing::new(format!("{PREFIX}{}", BASE32_NOPAD.encode(&bytes))))
    }

    /// Accepts a key as typed from paper: in any case, and with white space anywhere.
    pub fn parse(text: &str) -> Option<Self> {
        let text = Zeroizing::new(text.split_whitespace().collect::<String>().to_ascii_uppercase());
        let bytes = Zeroizing::new(BASE32_NOPAD.decode(text.strip_prefix(PREFIX)?.as_bytes()).ok()?);
        Some(Self::from_secret(bytes.get(..32)?)).filter(|key| key.0 == text)
    }

    pub fn is_mistyped(text: &str) -> bool {
        text.trim_start().to_ascii_uppercase().starts_with(PREFIX) && Self::parse(text).is_none()
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// A random `P` needs no stretching. Any other gets what Arius gives it.
pub fn iterations_for(secret: &[u8]) -> u32 {
    let key = str::from_utf8(secret).ok().and_then(RecoveryKey::parse);
    if key.is_some_and(|key| key.as_str().as_bytes() == secret) { 1 } else { 100_000 }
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
    const MOST: Self = Self { memory_kib: 256 * 1024, passes: 10, lanes: 16 };

    fn params(self) -> Result<Params, Malformed> {
        if self.memory_kib > Self::MOST.memory_kib || self.passes > Self::MOST.passes || self.lanes > Self::MOST.lanes {
            return Err(Malformed::new("its Argon2 cost is over the limit of 256 MiB, 10 passes and 16 lanes"));
        }
        Params::new(self.memory_kib, self.passes, self.lanes, Some(32)).map_err(Malformed::new)
    }

    fn cipher(self, passphrase: &str, salt: &[u8]) -> Result<Aes256Gcm, Malformed> {
        let mut key = Zeroizing::new([0; 32]);
        let argon2 = Argon2::new(Algorithm::Argon2id, Version::V0x13, self.params()?);
        argon2.hash_password_into(passphrase.as_bytes(), salt, &mut *key).map_err(Malformed::new)?;
        Ok(Aes256Gcm::new(&(*key).into()))
    }
}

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
        let (argon2id, salt, nonce) = (Argon2Cost::DEFAULT, random(), random());
        let payload = Payload { msg: key.as_str().as_bytes(), aad: &config.id };
        let sealed = argon2id.cipher(passphrase, &salt)?.encrypt(&nonce.into(), payload).map_err(Malformed::new)?;
        Ok(Self { config, generation, argon2id, salt, nonce, sealed })
    }

    /// `None` for a wrong passphrase.
    pub fn open(&self, passphrase: &str) -> Result<Option<RecoveryKey>, Malformed> {
        let payload = Payload { msg: &self.sealed, aad: &self.config.id };
        let text =
            self.argon2id.cipher(passphrase, &self.salt)?.decrypt(&self.nonce.into(), payload).map(Zeroizing::new);
        Ok(text.ok().and_then(|text| RecoveryKey::parse(str::from_utf8(&text).ok()?)))
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        with_checksum(self)
    }

    pub fn parse(bytes: &[u8]) -> Result<Self, Malformed> {
        let wrapped: Self = parse_with_checksum(bytes)?;
        wrapped.argon2id.params().map(|_| wrapped)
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

    #[test]
    fn a_costly_key_blob_is_refused_before_any_work() {
        let config = Config::new([0; 16], SecretKind::None, false, b"");
        let argon2id = Argon2Cost { memory_kib: u32::MAX, ..Argon2Cost::DEFAULT };
        let wrapped =
            WrappedKey { config, generation: 1, argon2id, salt: [0; 16], nonce: [0; 12], sealed: vec![0; 79] };
        assert!(WrappedKey::parse(&wrapped.to_bytes()).unwrap_err().0.contains("over the limit"));
    }
}
