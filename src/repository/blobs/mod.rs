//! Blobs of any kind: their names, their encoding, and their way to the store and back.

mod body;
mod body_checksums;
mod codec;
mod damage_flags;
mod id;
pub(crate) mod inventory;
mod level;
mod plaintext;
mod read_only;
mod scheduler;
pub(crate) mod unfinished;
mod uploads;

pub(crate) use body::Threads;
pub(super) use body::{BLOCK_SLACK, Body, BodyWriter};
pub(super) use body_checksums::BodyChecksums;
pub(super) use codec::Codec;
pub(crate) use damage_flags::DamageFlags;
pub(super) use damage_flags::damage_flag_of;
pub(crate) use id::BlobId;
pub(crate) use level::Compression;
pub(super) use level::FASTEST;
pub(super) use plaintext::{Plaintext, ReadFailures};
pub(super) use read_only::ReadOnlyStore;
pub(super) use uploads::Uploads;
