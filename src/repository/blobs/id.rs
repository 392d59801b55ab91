//! Says which blob is meant, so that only the repository deals in the names of the stored format.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::format::{ChunkHash, SegmentHash, TreeHash, layout, shard};

/// One blob of a repository. It is displayed and serialised as its name in the store.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(into = "String", from = "String")]
pub(crate) enum BlobId {
    Chunk(ChunkHash),
    /// The online copy of a chunk that is archived.
    RehydratedCopy(ChunkHash),
    /// Holds the metadata of a chunk of Arius 5, which has none of its own.
    Sidecar(ChunkHash),
    /// Lists the members of a tar.
    BundleManifest(ChunkHash),
    Tree(TreeHash),
    Segment(SegmentHash),
    /// A part of the index, by the digits that its hashes start with.
    Shard(String),
    Snapshot(String),
    TrashedSnapshot(String),
    /// Stops Arius's own repair, which would ruin the index.
    Marker,
    /// Any other blob, by its name.
    Other(String),
}

impl BlobId {
    /// Stands for the chunks as a whole in a message.
    pub(crate) fn all_chunks() -> Self {
        Self::Other(layout::CHUNKS.to_owned())
    }

    /// Stands for the index as a whole in a message.
    pub(crate) fn all_shards() -> Self {
        Self::Other(layout::SHARDS.to_owned())
    }

    pub(in crate::repository) fn parse(name: &str) -> Self {
        let snapshot_under = |prefix| {
            let rest = name.strip_prefix(prefix)?;
            layout::leading_snapshot_name(rest).filter(|snapshot| *snapshot == rest)
        };
        if let Some(hash) = layout::hash_in(name, layout::CHUNKS) {
            Self::Chunk(hash)
        } else if let Some(hash) = layout::hash_in(name, layout::REHYDRATED) {
            Self::RehydratedCopy(hash)
        } else if let Some(hash) = layout::hash_in(name, layout::SIDECARS) {
            Self::Sidecar(hash)
        } else if let Some(hash) = layout::hash_in(name, layout::BUNDLES) {
            Self::BundleManifest(hash)
        } else if let Some(hash) = layout::hash_in(name, layout::TREES) {
            Self::Tree(hash)
        } else if let Some(hash) = layout::hash_in(name, layout::SEGMENTS) {
            Self::Segment(hash)
        } else if let Some(digits) = name.strip_prefix(layout::SHARDS).filter(|digits| shard::is_prefix(digits)) {
            Self::Shard(digits.to_owned())
        } else if let Some(snapshot) = snapshot_under(layout::SNAPSHOTS) {
            Self::Snapshot(snapshot.to_owned())
        } else if let Some(snapshot) = snapshot_under(layout::TRASH) {
            Self::TrashedSnapshot(snapshot.to_owned())
        } else if name == layout::MARKER {
            Self::Marker
        } else {
            Self::Other(name.to_owned())
        }
    }
}

impl fmt::Display for BlobId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Chunk(hash) => write!(out, "{}{hash}", layout::CHUNKS),
            Self::RehydratedCopy(hash) => write!(out, "{}{hash}", layout::REHYDRATED),
            Self::Sidecar(hash) => write!(out, "{}{hash}", layout::SIDECARS),
            Self::BundleManifest(hash) => write!(out, "{}{hash}", layout::BUNDLES),
            Self::Tree(hash) => write!(out, "{}{hash}", layout::TREES),
            Self::Segment(hash) => write!(out, "{}{hash}", layout::SEGMENTS),
            Self::Shard(digits) => write!(out, "{}{digits}", layout::SHARDS),
            Self::Snapshot(name) => write!(out, "{}{name}", layout::SNAPSHOTS),
            Self::TrashedSnapshot(name) => write!(out, "{}{name}", layout::TRASH),
            Self::Marker => out.write_str(layout::MARKER),
            Self::Other(name) => out.write_str(name),
        }
    }
}

/// Blobs sort by their names, as a listing of the store does.
impl Ord for BlobId {
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        self.to_string().cmp(&other.to_string())
    }
}

impl PartialOrd for BlobId {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

impl From<BlobId> for String {
    fn from(blob: BlobId) -> Self {
        blob.to_string()
    }
}

impl From<String> for BlobId {
    fn from(name: String) -> Self {
        Self::parse(&name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_name_parses_back_to_its_blob() {
        let hash = ChunkHash([0xab; 32]);
        let snapshot = "2027-01-04T120000.000Z".to_owned();
        for blob in [
            BlobId::Chunk(hash),
            BlobId::RehydratedCopy(hash),
            BlobId::Sidecar(hash),
            BlobId::BundleManifest(hash),
            BlobId::Tree(TreeHash(hash.0)),
            BlobId::Segment(SegmentHash(hash.0)),
            BlobId::Shard("ab0".into()),
            BlobId::Snapshot(snapshot.clone()),
            BlobId::TrashedSnapshot(snapshot),
            BlobId::Marker,
        ] {
            assert_eq!(BlobId::parse(&blob.to_string()), blob);
        }
    }

    #[test]
    fn a_copy_that_a_sync_tool_made_is_no_blob_of_ours() {
        let upper_case = format!("chunks/{}", "AB".repeat(32));
        for name in ["snapshots/2027-01-04T120000.000Z (1)", "chunk-index/ab (1)", upper_case.as_str()] {
            assert_eq!(BlobId::parse(name), BlobId::Other(name.to_owned()));
        }
    }
}
