//! Copies a chunk to a sibling byte for byte, with no decoding, hashing or compression.
//!
//! That is only for a chunk that this very run has written. Its body was verified then, and a checksum taken of it
//! shows that the same bytes arrive.

use std::sync::Arc;

use super::commit::ChunkBody;
use super::{ChunkSource, ChunkWriter, Packer, Supplied, bundles, large};
use crate::cost::Volume;
use crate::repository::{Error, Reader, Result};
use crate::store::folder::uncache;

/// Returns whether the chunk's `wanted` contents are now stored or on their way. If not, nothing has been stored.
pub(super) fn copy(
    source: &Reader,
    chunk: ChunkSource,
    wanted: Volume,
    target: &Arc<ChunkWriter>,
    packer: &Packer,
) -> Result<bool> {
    let Some(checksum) = source.body_checksums.of(&chunk.blob()) else { return Ok(false) };
    let settings = target.writer.settings;
    let encodes_alike =
        settings.compression == source.settings.compression && settings.bundle_below == source.settings.bundle_below;
    if !encodes_alike {
        return Ok(false);
    }
    let fill = |body: ChunkBody| {
        let ChunkBody::Encoded(body) = body else { return Ok(None) };
        // Reading the chunk the ordinary way then shows what is wrong with it.
        let Ok(download) = source.store.read(&chunk.blob().to_string()) else { return Ok(None) };
        let filled = body.fill_verbatim(download.body, checksum);
        if let Some(folder) = source.folder() {
            // Pages that are used again are quicker to fill than new ones, and evict nothing.
            uncache(folder, &chunk.blob().to_string());
        }
        filled
    };
    let supplied = if chunk.is_large {
        large::upload(target, chunk.hash.own_content(), wanted.bytes, fill)?
    } else {
        match bundles::read(source, chunk.hash) {
            Ok(members) if members.len() as u64 == wanted.count => packer.add_whole_tar(chunk.hash, members, fill)?,
            // The target needs only some of the members, or they cannot be listed without reading the tar.
            Ok(_) | Err(Error::Damage(_)) => return Ok(false),
            Err(error) => return Err(error),
        }
    };
    Ok(supplied == Supplied::AsHashed)
}
