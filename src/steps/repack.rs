//! Copying the good members of a tar into a new one.

use std::collections::HashSet;
use std::ops::ControlFlow;

use anyhow::Result;

use crate::format::{ChunkHash, ContentHash, layout};
use crate::repository::{Damaged, Packer, Repository, survive};

/// A member is held in memory until its hash is proved. Only Arius, following a symlink, packs bigger ones.
const LARGEST_MEMBER: u64 = 256 << 20;

/// Returns how many distinct members were copied, and the damage that ended the reading, if any did.
pub fn copy_members(
    repository: &Repository,
    tar: ChunkHash,
    packer: &mut Packer,
    wanted: impl Fn(ContentHash) -> Result<bool>,
) -> Result<(u64, Option<Damaged>)> {
    let mut copied = HashSet::new();
    let read = repository.read_chunk(tar, &layout::chunk(tar), false, |member| {
        let (hash, size) = (member.hash, member.size.unwrap_or(0));
        if size <= LARGEST_MEMBER && !copied.contains(&hash) && wanted(hash)? {
            let mut bytes = Vec::with_capacity(size as usize);
            if member.pour(size, |piece| bytes.extend_from_slice(piece))? {
                packer.add(hash, vec![bytes.into()])?;
                copied.insert(hash);
            }
        }
        Ok(ControlFlow::Continue(()))
    });
    let damage = survive(read)?.err();
    Ok((copied.len() as u64, damage))
}
