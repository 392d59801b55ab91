//! Copying the good members of a tar into a new one.

use std::collections::HashSet;
use std::ops::ControlFlow;

use super::{ChunkSource, Packer, read};
use crate::format::{ChunkHash, ContentHash};
use crate::repository::blobs::Threads;
use crate::repository::{Damage, Error, Reader, Result};

/// A member is held in memory until its hash is proved. Only Arius, following a symlink, packs bigger ones.
const MAX_MEMBER_BYTES: u64 = 256 << 20;

pub(crate) struct Copied {
    /// How many distinct members were copied.
    pub members: u64,
    /// What ended the reading early, if anything did.
    pub damage: Option<Damage>,
}

/// Copies each member that `is_wanted` and has the right hash.
pub(crate) fn copy_members(
    reader: &Reader,
    tar: ChunkHash,
    packer: &Packer,
    is_wanted: impl Fn(ContentHash) -> Result<bool>,
) -> Result<Copied> {
    let mut tar_writer = packer.tar_writer(Threads::All);
    let mut copied = HashSet::new();
    let outcome = read(reader, ChunkSource::tar(tar), |member| {
        let hash = member.hash;
        let size = member.size.unwrap_or(0);
        if size > MAX_MEMBER_BYTES || copied.contains(&hash) || !is_wanted(hash)? {
            return Ok(ControlFlow::Continue(()));
        }
        let mut bytes = Vec::with_capacity(size as usize);
        if member.read_verified(size, |piece| bytes.extend_from_slice(piece))? {
            tar_writer.add_padded(hash, vec![bytes.into()])?;
            copied.insert(hash);
        }
        Ok(ControlFlow::Continue(()))
    });
    let damage = match outcome {
        Ok(()) => None,
        Err(Error::Damage(damage)) => Some(damage),
        Err(error) => return Err(error),
    };
    Ok(Copied { members: copied.len() as u64, damage })
}
