//! The folder that is archived: scanning and reading it, the hash cache, pointers and removal.

mod excludes;
pub mod hash_cache;
mod listing;
mod own_folders;
pub mod pointers;
pub mod reading;
pub mod removal;
pub mod scan;
pub mod secrets;
pub mod verdict;

pub use excludes::{Excludes, Rules};

pub fn is_pointer_name(name: &[u8]) -> bool {
    crate::format::pointer::target_name(name).is_some()
}
