//! The metadata on a chunk's blob, which says what kind of chunk it is.

use std::collections::BTreeMap;

use super::ChunkHash;

const TYPE: &str = "arius_type";
const ORIGINAL_SIZE: &str = "original_size";
const CHUNK_SIZE: &str = "chunk_size";
const PARENT: &str = "parent_chunk_hash";
/// A tar that has a bundle manifest has this key.
const BUNDLE: &str = "bundle";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChunkKind {
    /// One content. `size` is its length before compression.
    Large { size: Option<u64> },
    /// Many small contents. `ours` says that it was verified when packed, and should have a bundle manifest.
    Tar { ours: bool },
    /// An empty blob that says which tar holds a content.
    Thin { parent: ChunkHash, size: u64 },
    /// The upload was finished, but its metadata is not of a form that we know.
    Unknown,
}

/// What a committed chunk's metadata says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ChunkMetadata {
    pub kind: ChunkKind,
    /// The stored length of the blob that holds the data.
    pub stored_size: Option<u64>,
}

impl ChunkMetadata {
    /// Returns `None` where `arius_type`, the sign of a finished upload, is missing.
    pub fn parse(metadata: &BTreeMap<String, String>) -> Option<Self> {
        let number = |key| metadata.get(key).and_then(|text| text.parse().ok());
        let size = number(ORIGINAL_SIZE);
        let parent = metadata.get(PARENT).and_then(ChunkHash::parse);
        let kind = match metadata.get(TYPE)?.as_str() {
            "large" => ChunkKind::Large { size },
            "tar" => ChunkKind::Tar { ours: metadata.contains_key(BUNDLE) },
            "thin" => match (parent, size) {
                (Some(parent), Some(size)) => ChunkKind::Thin { parent, size },
                _ => ChunkKind::Unknown,
            },
            _ => ChunkKind::Unknown,
        };
        Some(Self { kind, stored_size: number(CHUNK_SIZE) })
    }

    pub(crate) fn to_map(self) -> BTreeMap<String, String> {
        let mut map = BTreeMap::new();
        let mut set = |key: &str, value: &str| map.insert(key.to_owned(), value.to_owned());
        match self.kind {
            ChunkKind::Large { size } => {
                set(TYPE, "large");
                if let Some(size) = size {
                    set(ORIGINAL_SIZE, &size.to_string());
                }
            }
            ChunkKind::Tar { ours } => {
                set(TYPE, "tar");
                if ours {
                    set(BUNDLE, "1");
                }
            }
            ChunkKind::Thin { parent, size } => {
                set(TYPE, "thin");
                set(PARENT, &parent.to_string());
                set(ORIGINAL_SIZE, &size.to_string());
            }
            ChunkKind::Unknown => {
                set(TYPE, "unknown");
            }
        }
        if let Some(stored_size) = self.stored_size {
            set(CHUNK_SIZE, &stored_size.to_string());
        }
        map
    }
}
