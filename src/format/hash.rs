//! The hash that names stored things, with a type for each of them: SHA-256 of the repository's secret, then the bytes.

use std::fmt;

use data_encoding::{HEXLOWER, HEXLOWER_PERMISSIVE};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use sha2::{Digest, Sha256};

macro_rules! hash_type {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub [u8; 32]);

        impl $name {
            /// From 64 hex digits in either case.
            pub fn parse(digits: impl AsRef<[u8]>) -> Option<Self> {
                let digits = digits.as_ref();
                if digits.len() != 64 {
                    return None;
                }
                let mut bytes = [0; 32];
                HEXLOWER_PERMISSIVE.decode_mut(digits, &mut bytes).ok()?;
                Some(Self(bytes))
            }

            pub fn digits(&self) -> [u8; 64] {
                let mut digits = [0; 64];
                HEXLOWER.encode_mut(&self.0, &mut digits);
                digits
            }
        }

        impl From<[u8; 32]> for $name {
            fn from(bytes: [u8; 32]) -> Self {
                Self(bytes)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.write_str(HEXLOWER.encode_mut_str(&self.0, &mut [0; 64]))
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(self, formatter)
            }
        }

        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                if serializer.is_human_readable() { serializer.collect_str(self) } else { self.0.serialize(serializer) }
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                if !deserializer.is_human_readable() {
                    return Deserialize::deserialize(deserializer).map(Self);
                }
                let digits = String::deserialize(deserializer)?;
                Self::parse(digits).ok_or_else(|| serde::de::Error::custom("not a hash"))
            }
        }
    };
}

hash_type!(
    /// The hash of a file's bytes.
    ContentHash
);
hash_type!(
    /// The name of a blob under `chunks/`.
    ChunkHash
);
hash_type!(
    /// The hash of a filetree's text.
    TreeHash
);
hash_type!(
    /// The hash of an attribute segment, or of a list of segments.
    SegmentHash
);

impl ContentHash {
    /// The name of this content's large chunk, or of its thin chunk.
    pub fn own_chunk(self) -> ChunkHash {
        ChunkHash(self.0)
    }
}

impl ChunkHash {
    /// The content of a large or thin chunk.
    pub fn own_content(self) -> ContentHash {
        ContentHash(self.0)
    }
}

/// It has already taken in the secret, so clone it for each hash.
#[derive(Clone)]
pub struct Hasher(Sha256);

impl Hasher {
    pub fn new(secret: &[u8]) -> Self {
        Self(Sha256::new_with_prefix(secret))
    }

    pub(crate) fn update(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    pub fn finish<H: From<[u8; 32]>>(self) -> H {
        H::from(self.0.finalize().into())
    }

    pub fn hash<H: From<[u8; 32]>>(&self, bytes: &[u8]) -> H {
        let mut hasher = self.clone();
        hasher.update(bytes);
        hasher.finish()
    }
}
