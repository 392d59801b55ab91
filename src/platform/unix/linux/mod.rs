//! The calls that only Linux has. Each works on Linux 4.4, or has a stand-in there.

pub(super) mod dir;
pub(super) mod file;
pub(super) mod file_system;
#[cfg(any(target_env = "musl", test))]
mod memcmp;
pub(super) mod memory;
pub(super) mod mounts;
pub(super) mod processes;
pub(super) mod space;
pub(super) mod system;
pub(crate) mod writers;
