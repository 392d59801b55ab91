//! Every call that is particular to the operating system, which is Linux. No other module uses `std::os` or `libc`.
//!
//! Names, and paths under an open folder, are bytes here, as they are in a snapshot.

mod attributes;
mod cursor;
mod device;
mod dir;
mod file;
mod file_system;
mod mounts;
mod names;
pub(crate) mod owner;
mod permissions;
pub(crate) mod process;
mod replacement;
mod resources;
mod set_attributes;
mod space;
pub(crate) mod staging;
mod stat;
mod system;
mod temporary;
pub(crate) mod writers;
mod xattr;

pub use attributes::{Attributes, UnixAttributes};
pub use resources::prepare_process;
pub use stat::{FileId, FileTime, Kind, Stat};
pub use system::{is_root, since_boot};
pub use xattr::{Xattr, xattrs_of};

pub(crate) use cursor::{FolderCursor, Root, is_absence};
pub(crate) use device::DeviceNumber;
pub(crate) use dir::Dir;
pub(crate) use file::{
    Extent, FileExt, WRITE_LAG, append_read_at, extent_at, has_holes, is_bad_medium, refresh_file, refresh_folder,
    start_reading, uncache, write_behind,
};
pub(crate) use file_system::{FileSystem, file_system};
pub(crate) use mounts::mount_points_under;
pub(crate) use names::{os_name, os_path, path_bytes, split_path};
pub(crate) use permissions::{create_file_with_mode, create_folder_with_mode, create_private_file, set_mode, umask};
pub(crate) use replacement::Replacement;
pub(crate) use resources::{blocks_read_by_thread, cores, free_space, open_file_limit, release_memory};
pub(crate) use space::{punch_hole, reserve};
pub(crate) use staging::{Publisher, Staged};
pub(crate) use system::{group_id, host_name, random, user_id};
pub(crate) use temporary::{deletion_name, is_deletion_name, is_partial_name, is_temporary_name, partial_name};
