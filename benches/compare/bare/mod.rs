//! A bare program that does only the work that arius-run cannot leave out. Its times stand for the machine's limit.
//!
//! It derives a key, hashes, compresses, verifies and encrypts, and names a file only after a sync. It has no index, no
//! hash cache, no journal, no lock, no deduplication and no bound on its memory, and it trusts its input.

mod archive;
mod frames;
mod restore;
mod scan;

use std::fs::File;
use std::num::NonZeroU64;
use std::path::Path;

use anyhow::{Result, anyhow};
use argon2_rust::params::{Memory, TagLen};
use argon2_rust::{Algorithm, Argon2, Params, Version};
use clap::ValueEnum;
use ring::aead::{AES_256_GCM, LessSafeKey, UnboundKey};
use rustix::fs::{Advice, fadvise};

use crate::tools::PASSPHRASE;

/// Written pages stay in the page cache for this many bytes, by when they are on the disk and can be used again.
const WRITE_LAG: u64 = 32 << 20;

#[derive(Clone, Copy, ValueEnum)]
pub enum Work {
    Archive,
    /// Looks up every file, and does nothing with what it finds.
    Scan,
    Restore,
}

/// It works in the current folder, on the source or the target.
pub fn run(work: Work, repository: &Path) -> Result<()> {
    let key = derive_key()?;
    match work {
        Work::Archive => archive::run(&key, repository),
        Work::Scan => scan::folders_under(".".into()).map(std::mem::forget),
        Work::Restore => restore::run(&key, repository),
    }
}

/// With the cost that a new repository has.
fn derive_key() -> Result<LessSafeKey> {
    let threads = std::thread::available_parallelism()?.get().min(4) as u32;
    let params = Params::builder().memory(Memory::kib(64 * 1024)).passes(3).lanes(4).threads(threads);
    let params = params.tag_len(TagLen::bytes(32)).build()?;
    let mut key = [0; 32];
    Argon2::new(Algorithm::Argon2id, Version::V0x13, params).hash_into(PASSPHRASE.as_bytes(), &[0; 16], &mut key)?;
    let key = UnboundKey::new(&AES_256_GCM, &key).map_err(|_| anyhow!("the key is refused"))?;
    Ok(LessSafeKey::new(key))
}

/// Starts to write what lies before `end`, and frees the pages of what has been written. Zero is the file's end.
fn write_behind(file: &File, end: u64) -> Result<()> {
    Ok(fadvise(file, 0, NonZeroU64::new(end), Advice::DontNeed)?)
}
