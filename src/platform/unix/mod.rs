//! The system calls of Linux and macOS.
//!
//! The files here hold what the two share. Each one's folder holds the rest, under the same names, and is known as `os`.

mod device;
mod dir;
mod errors;
mod file;
#[cfg(target_os = "linux")]
mod linux;
mod locks;
#[cfg(target_os = "macos")]
mod macos;
mod mounts;
mod names;
pub(super) mod owner;
mod paths;
mod permissions;
pub(super) mod process;
pub(crate) mod removal;
mod resources;
pub(crate) mod service;
mod set_attributes;
pub(crate) mod signals;
mod stat;
mod sync;
mod system;
mod xattr;

#[cfg(target_os = "linux")]
use linux as os;
#[cfg(target_os = "macos")]
use macos as os;

pub use resources::prepare_process;
pub use system::{is_root, since_boot};
pub use xattr::xattrs_of;

pub(crate) use dir::Dir;
pub(crate) use errors::{is_absence, is_bad_medium, is_refused_name, not_found};
pub(crate) use file::{append_read_at, extent_at, has_holes, refresh_folder};
pub(crate) use locks::{is_locked, lock_readable};
pub(crate) use mounts::{device_of, mount_point_of, mount_points_under};
pub(crate) use names::{os_name, os_path, path_bytes};
pub(crate) use paths::{inode_of, real_path, rename, state_home};
pub(crate) use permissions::{create_file_with_mode, create_folder_with_mode, create_private_file, set_mode, umask};
pub(crate) use resources::{blocks_read_by_thread, free_space, open_file_limit};
pub(crate) use sync::{evict, settle_mtime, sync_file};
pub(crate) use system::{group_id, host_name, user_credential_store, user_id};

pub(crate) use os::file::{refresh_file, start_reading, uncache, write_behind};
pub(crate) use os::file_system::file_system;
pub(crate) use os::memory::release_memory;
pub(crate) use os::space::{punch_hole, reserve};
pub(crate) use os::system::{boot_id, machine_id};
pub(crate) use os::writers;
