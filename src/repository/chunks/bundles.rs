//! Bundle manifests. Each lists the members of one tar and stays online, so the index can be rebuilt without the tar.

use std::collections::HashSet;

use crate::format::bundle::{self, Member};
use crate::format::{ChunkHash, layout};
use crate::repository::{BlobId, Reader, Result, Writer};
use crate::store::Condition;

/// The tars that have a bundle manifest.
pub(crate) fn list(reader: &Reader) -> Result<HashSet<ChunkHash>> {
    let mut tars = HashSet::new();
    for listed in reader.store.list_hashed(layout::BUNDLES) {
        let (tar, _manifest) = listed?;
        tars.insert(tar);
    }
    Ok(tars)
}

pub(crate) fn read(reader: &Reader, tar: ChunkHash) -> Result<Vec<Member>> {
    let parse = |text: Vec<u8>| bundle::parse_manifest(tar, &text);
    let (members, _etag) = reader.read_blob(&BlobId::BundleManifest(tar), bundle::MANIFEST_LIMIT, parse)?;
    Ok(members)
}

pub(crate) fn write(writer: &Writer, tar: ChunkHash, members: &[Member]) -> Result<()> {
    let options = writer.write_options(Condition::Always);
    writer.write_blob(&BlobId::BundleManifest(tar), bundle::write_manifest(tar, members), &options)?;
    Ok(())
}
