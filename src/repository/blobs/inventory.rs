//! Listings of the blobs that are not chunks, for cleanup and for statistics.

use jiff::Timestamp;

use super::BlobId;
use crate::cost::Tier;
use crate::format::layout;
use crate::repository::{Reader, Result};

/// A part of the store that can be listed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Area {
    Trees,
    Shards,
    Snapshots,
    RehydratedCopies,
    Sidecars,
    BundleManifests,
    Segments,
    /// All that Arius does not know, bundle manifests and segments included.
    Extensions,
}

impl Area {
    pub(in crate::repository) fn prefix(self) -> &'static str {
        match self {
            Self::Trees => layout::TREES,
            Self::Shards => layout::SHARDS,
            Self::Snapshots => layout::SNAPSHOTS,
            Self::RehydratedCopies => layout::REHYDRATED,
            Self::Sidecars => layout::SIDECARS,
            Self::BundleManifests => layout::BUNDLES,
            Self::Segments => layout::SEGMENTS,
            Self::Extensions => layout::EXTENSIONS,
        }
    }
}

pub(crate) struct ListedBlob {
    /// [`BlobId::Other`] for a file that does not have the name of a blob of its area.
    pub id: BlobId,
    pub size: u64,
    pub tier: Tier,
    /// By the store's clock.
    pub modified: Timestamp,
}

pub(crate) fn list(reader: &Reader, area: Area) -> impl Iterator<Item = Result<ListedBlob>> {
    reader.store.list(area.prefix()).map(|listed| {
        let blob = listed?;
        Ok(ListedBlob { id: BlobId::parse(&blob.name), size: blob.size, tier: blob.tier, modified: blob.modified })
    })
}
