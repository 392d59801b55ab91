//! The system calls of Windows.
//!
//! Work under an open folder goes through the native API, which takes a name relative to a handle. So a path may be of
//! any length, no name means a device, and no junction can be slipped in on the way.

mod attributes;
mod device;
mod dir;
mod errors;
mod file;
mod file_system;
mod handle;
mod links;
mod listing;
mod locks;
mod names;
mod naming;
pub(super) mod owner;
mod paths;
mod permissions;
pub(super) mod process;
pub(crate) mod removal;
mod resources;
pub(crate) mod service;
pub(crate) mod signals;
mod stat;
mod sync;
mod system;
pub(crate) mod writers;

pub use attributes::xattrs_of;
pub use resources::prepare_process;
pub use system::{is_root, since_boot};

pub(crate) use attributes::set_mode;
pub(crate) use dir::Dir;
pub(crate) use errors::{is_absence, is_bad_medium, is_refused_name, not_found};
pub(crate) use file::{
    append_read_at, extent_at, has_holes, punch_hole, refresh_file, refresh_folder, reserve, start_reading, uncache,
    write_behind,
};
pub(crate) use file_system::{device_of, file_system, mount_point_of, mount_points_under};
pub(crate) use locks::{is_locked, lock_readable};
pub(crate) use names::{os_name, os_path, path_bytes};
pub(crate) use paths::{inode_of, real_path, rename, state_home};
pub(crate) use permissions::{create_file_with_mode, create_folder_with_mode, create_private_file, umask};
pub(crate) use resources::{blocks_read_by_thread, free_space, open_file_limit, release_memory};
pub(crate) use sync::{evict, settle_mtime, sync_file};
pub(crate) use system::{boot_id, group_id, host_name, machine_id, user_credential_store, user_id};
