//! A repository: everything that is stored, and how to read and change it safely.
//!
//! A [`Repository`] lives long and makes no request by itself. Each operation asks it for a [`Reader`], or for the
//! [`Lock`], which is the only way to a [`Writer`]. The folders hold the parts, as functions that take one of the two:
//!
//! - [`open`] finds out what a store holds, and proves the passphrase.
//! - [`blobs`] names, encodes, decodes and uploads blobs of any kind.
//! - [`chunks`] stores and reads the contents of files.
//! - [`files`] reads one stored file, whole or in part, through a cache.
//! - [`index`] says which chunk holds each content.
//! - [`trees`] stores and reads the folders and attributes of a snapshot.
//! - [`snapshots`] lists, publishes and trashes snapshots.
//! - [`state`] is what this machine remembers about the repository.

pub(crate) mod blobs;
pub(crate) mod chunks;
mod error;
mod fallbacks;
pub(crate) mod files;
pub(crate) mod index;
pub(crate) mod open;
mod options;
mod reader;
pub(crate) mod snapshots;
pub(crate) mod state;
#[cfg(test)]
pub(crate) mod testing;
pub(crate) mod trees;
mod writer;

pub(crate) use blobs::BlobId;
pub(crate) use error::{Context, Damage, Error, Result, refuse};
pub(crate) use fallbacks::Fallback;
pub(crate) use index::Index;
pub(crate) use open::{CacheMode, Probe, Repository, SiblingKey};
pub(crate) use options::{Options, Policy, Settings};
pub(crate) use reader::Reader;
pub(crate) use writer::{CLOCK_SLACK, Lock, Writer};
