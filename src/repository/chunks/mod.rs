//! The contents of files. A large one is a chunk of its own, and small ones share a chunk that is a tar.

pub(crate) mod bundles;
pub(crate) mod catalog;
mod commit;
mod content_locks;
pub(crate) mod for_arius;
#[cfg(test)]
mod fuzz;
pub(crate) mod health;
pub(crate) mod hydration;
mod large;
mod packer;
mod reader;
mod recovery;
mod rehydrator;
mod renaming;
mod repack;
mod replacement;
mod transfer;
mod verbatim;
mod writer;

pub(crate) use catalog::Chunk;
pub(crate) use commit::Uploaded;
pub(crate) use large::{Sink, Supplied, replace_large, store_large};
pub(crate) use packer::{Packer, TarWriter};
pub(crate) use reader::{ChunkSource, Content, read, read_back, uncache};
pub(crate) use rehydrator::{ArchivedBlob, PriorityRaise, Rehydrator};
pub(crate) use renaming::Renaming;
pub(crate) use repack::copy_members;
pub(crate) use transfer::{ContentTransfer, Wanted};
pub(crate) use writer::{ChunkWriter, Deduplicate, Placement};
