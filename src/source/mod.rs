//! The folder that is archived: scanning and reading it, the hash cache, pointers and removal.

mod excludes;
pub mod hash_cache;
pub mod pointers;
pub mod presence;
pub mod reading;
pub mod removal;
pub mod scan;
pub mod verdict;

pub use excludes::Excludes;

pub fn is_pointer_name(name: &[u8]) -> bool {
    crate::format::pointer::target_name(name).is_some()
}
