//! `H(x) = SHA-256(P ‖ x)`, with a type for each thing that it names.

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
                let (digits, mut bytes) = (digits.as_ref(), [0; 32]);
                (digits.len() == 64 && HEXLOWER_PERMISSIVE.decode_mut(digits, &mut bytes).is_ok()).then_some(Self(bytes))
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
                Self::parse(String::deserialize(deserializer)?).ok_or_else(|| serde::de::Error::custom("not a hash"))
            }
        }
    };
}

hash_type!(
    /// Of a file's bytes.
    ContentHash
);
hash_type!(
    /// The name of a blob under `chunks/`.
    ChunkHash
);
hash_type!(
    /// Of a filetree's text.
    TreeHash
);
hash_type!(
    /// Of an attribute segment, or of a list of segments.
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

/// Clone it for each hash: it has already taken in `P`.
#[derive(Clone)]
pub struct Hasher(Sha256);

impl Hasher {
    pub fn new(secret: &[u8]) -> Self {
        Self(Sha256::new_with_prefix(secret))
    }

    pub fn update(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    pub fn finish<H: From<[u8; 32]>>(self) -> H {
        H::from(self.0.finalize().into())
    }

    pub fn hash<H: From<[u8; 32]>>(&self, bytes: &[u8]) -> H {
        Self(self.0.clone().chain_update(bytes)).finish()
    }
}
