//! The system calls of Linux.

mod device;
mod dir;
mod errors;
mod file;
mod file_system;
mod locks;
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
mod space;
mod stat;
mod sync;
mod system;
pub(crate) mod writers;
mod xattr;

pub use resources::prepare_process;
pub use system::{is_root, since_boot};
pub use xattr::xattrs_of;

pub(crate) use dir::Dir;
pub(crate) use errors::{is_absence, is_bad_medium, is_refused_name, not_found};
pub(crate) use file::{
    append_read_at, extent_at, has_holes, refresh_file, refresh_folder, start_reading, uncache, write_behind,
};
pub(crate) use file_system::file_system;
pub(crate) use locks::{is_locked, lock_readable};
pub(crate) use mounts::{device_of, mount_point_of, mount_points_under};
pub(crate) use names::{os_name, os_path, path_bytes};
pub(crate) use paths::{inode_of, real_path, rename, state_home};
pub(crate) use permissions::{create_file_with_mode, create_folder_with_mode, create_private_file, set_mode, umask};
pub(crate) use resources::{blocks_read_by_thread, free_space, open_file_limit, release_memory};
pub(crate) use space::{punch_hole, reserve};
pub(crate) use sync::evict;
pub(crate) use system::{boot_id, group_id, host_name, machine_id, user_credential_store, user_id};
