//! What is archived: scanning and reading it, the hash cache, pointers and removal.

mod excludes;
mod fingerprint;
mod folder;
pub mod hash_cache;
mod listing;
mod own_folders;
pub(crate) mod pointers;
pub(crate) mod reading;
mod recovery;
pub(crate) mod removal;
pub(crate) mod scan;
pub(crate) mod secrets;
mod sources;
pub(crate) mod splitting;
pub(crate) mod verdict;

pub(crate) use excludes::{Excludes, Rules};
pub(crate) use folder::{Source, SourceError};
pub use sources::Sources;
pub(crate) use sources::{SourceCommand, SourceFolder};

pub(crate) fn is_pointer_name(name: &[u8]) -> bool {
    crate::format::pointer::target_name(name).is_some()
}
