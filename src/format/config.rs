//! The config blob, which gives a repository its identity.

use hmac::{Hmac, KeyInit, Mac};
use serde::{Deserialize, Serialize};
use sha2::Sha256;

use super::key::iterations_for;
use super::{Malformed, checked_json};

pub(crate) const FORMAT: u32 = 2;
/// The first format that can hold split files.
pub(crate) const SPLIT_FORMAT: u32 = 2;
/// The longest config, and the longest wrapped key, that is read.
pub(crate) const LIMIT: u64 = 64 * 1024;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Config {
    pub format: u32,
    #[serde(with = "hex")]
    pub id: [u8; 16],
    pub secret: SecretKind,
    pub arius_first: bool,
    /// A MAC of the other fields. It also shows whether a secret is the repository's.
    #[serde(with = "hex")]
    key_check: [u8; 32],
}

/// What the repository's secret is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum SecretKind {
    None,
    Passphrase,
    Random,
}

impl Config {
    pub fn new(id: [u8; 16], kind: SecretKind, arius_first: bool, secret: &[u8]) -> Self {
        let mut config = Self { format: FORMAT, id, secret: kind, arius_first, key_check: [0; 32] };
        config.key_check = config.mac(secret).finalize().into_bytes().into();
        config
    }

    /// The same repository in the latest format.
    pub fn upgraded(&self, secret: &[u8]) -> Self {
        Self::new(self.id, self.secret, self.arius_first, secret)
    }

    pub fn id(&self) -> String {
        hex::encode(self.id)
    }

    pub fn accepts(&self, secret: &[u8]) -> bool {
        self.mac(secret).verify_slice(&self.key_check).is_ok()
    }

    fn mac(&self, secret: &[u8]) -> Hmac<Sha256> {
        let salt = format!("arius-run config {}", self.id());
        let iterations = if secret.is_empty() { 1 } else { iterations_for(secret) };
        let key = pbkdf2::pbkdf2_hmac_array::<Sha256, 32>(secret, salt.as_bytes(), iterations);
        let fields = format!("{} {} {} {}", self.format, self.id(), self.secret, self.arius_first);
        Hmac::new_from_slice(&key).expect("HMAC takes a key of any length").chain_update(fields)
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        checked_json::write(self)
    }

    pub fn parse(bytes: &[u8]) -> Result<Self, Malformed> {
        checked_json::parse(bytes)
    }

    /// The format that a config names, whatever else a later version has put in it.
    pub fn format_of(bytes: &[u8]) -> Option<u64> {
        let json: serde_json::Value = serde_json::from_slice(bytes).ok()?;
        json.get("format")?.as_u64()
    }
}
