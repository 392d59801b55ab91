//! Every call that is particular to the operating system. No other module uses `std::os` or a system's own crates.
//!
//! The files here hold the types and the logic that all systems share. Each system's folder holds its calls, under the
//! same names, and is known here as `sys`.
//!
//! Names, and paths under an open folder, are bytes here, as they are in a snapshot.

mod attributes;
mod cursor;
mod device;
mod dir;
mod file;
mod file_system;
mod names;
mod network;
pub(crate) mod owner;
pub(crate) mod process;
mod replacement;
pub(crate) mod staging;
mod stat;
mod system;
mod temporary;
#[cfg(unix)]
mod unix;
#[cfg(windows)]
mod windows;
pub(crate) mod writers;
mod xattr;

#[cfg(unix)]
use unix as sys;
#[cfg(windows)]
use windows as sys;

pub use attributes::{Attributes, UnixAttributes};
pub use stat::{FileId, FileTime, Inode, Kind, Stat};
pub use sys::{is_root, prepare_process, since_boot, xattrs_of};
pub use xattr::Xattr;

pub(crate) use attributes::NO_OWNER;
pub(crate) use cursor::{FolderCursor, Root};
pub(crate) use device::DeviceNumber;
pub(crate) use file::{Extent, FileExt, WRITE_LAG};
pub(crate) use file_system::FileSystem;
pub(crate) use names::split_path;
pub(crate) use network::limit_delivery;
pub(crate) use replacement::{Replacement, persist};
pub(crate) use staging::{Publisher, Staged};
pub(crate) use sys::{
    Dir, append_read_at, blocks_read_by_thread, create_file_with_mode, create_folder_with_mode, create_private_file,
    evict, extent_at, file_system, free_space, group_id, has_holes, host_name, inode_of, is_absence, is_bad_medium,
    is_locked, lock_readable, mount_points_under, open_file_limit, os_name, os_path, path_bytes, punch_hole, real_path,
    refresh_file, refresh_folder, release_memory, removal, rename, reserve, service, set_mode, settle_mtime, signals,
    start_reading, state_home, sync_file, umask, uncache, user_id, write_behind,
};
pub(crate) use system::{
    CAN_REMOVE, CAN_UNCACHE, HAS_FILE_FLAGS, HAS_SYSTEMD, HAS_WINDOWS_PATHS, NAME, SIGNAL_SET, cores, quoted, random,
};
pub(crate) use temporary::{
    EditedMeanwhile, Replace, deletion_name, is_deletion_name, is_partial_name, is_temporary_name, partial_name,
};
