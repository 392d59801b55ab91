//! Blobs of any kind: their names, their encoding, and their way to the store and back.

mod body;
mod buffers;
mod codec;
mod id;
pub(crate) mod inventory;
mod plaintext;
mod read_only;
mod scheduler;
mod tombstones;
mod uploads;

pub(crate) use body::Threads;
pub(super) use body::{BLOCK_SLACK, Body, BodyWriter};
pub(super) use buffers::Buffers;
pub(super) use codec::Codec;
pub(crate) use id::BlobId;
pub(super) use plaintext::{Plaintext, ReadFailures};
pub(super) use read_only::ReadOnlyStore;
pub(crate) use tombstones::Tombstones;
pub(super) use tombstones::tombstone_of;
pub(super) use uploads::Uploads;
