//! Every call that is particular to Linux.

mod attributes;
mod dir;
mod file;
pub mod file_system;
mod names;
pub mod owner;
mod permissions;
pub mod process;
mod set_attributes;
pub mod staging;
mod stat;
pub mod writers;
mod xattr;

use std::io;
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::LazyLock;
use std::time::Duration;

use rustix::process::{Resource, Rlimit};

pub use attributes::{Attributes, UnixAttributes};
pub use dir::{Beneath, Dir, is_absence, split_path};
pub use file::{
    FileExt, WRITE_LAG, has_holes, is_bad_medium, read_onto, refresh_file, refresh_folder, uncache, write_behind,
};
pub use names::{os_name, os_path, path_bytes};
pub use permissions::set_mode;
pub use permissions::{create_file_with_mode, create_folder_with_mode, create_private_file, create_private_folders};
pub use process::{mount_points_under, user_id, wait_for_child};
pub use staging::{Publisher, Staged, aside_name, is_aside_name, is_partial_name, is_temporary_name, temporary_name};
pub use stat::{FileId, FileTime, Kind, Stat};
pub use xattr::{Xattr, xattrs_of};

/// Call first in `main`.
pub fn prepare_process() {
    // Scans and restores hold a descriptor for each folder under way.
    let Rlimit { current, maximum } = rustix::process::getrlimit(Resource::Nofile);
    let wanted = open_file_limit() as u64;
    if current.is_some_and(|current| current < wanted) {
        let _ = rustix::process::setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum });
    }
    // Once there are threads, each doubling of the descriptor table stalls them all for milliseconds.
    let _ = rustix::io::fcntl_dupfd_cloexec(io::stderr(), open_file_limit() as i32 / 4 - 1);
    // SAFETY: ignoring a signal has no preconditions. A write past a file size limit then fails like a full disk.
    unsafe { libc::signal(libc::SIGXFSZ, libc::SIG_IGN) };
    #[cfg(target_env = "gnu")]
    // SAFETY: mallopt only sets numbers. Few arenas bound memory, as does keeping big buffers out of them.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, cores().min(4) as i32);
        libc::mallopt(libc::M_MMAP_THRESHOLD, 1 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 8 << 20);
    }
}

/// How many files the process may have open, once it is prepared.
pub fn open_file_limit() -> usize {
    const ENOUGH: u64 = 16_384;
    static LIMIT: LazyLock<u64> =
        LazyLock::new(|| rustix::process::getrlimit(Resource::Nofile).maximum.unwrap_or(ENOUGH));
    ENOUGH.min(*LIMIT) as usize
}

/// Gives freed memory back to the system, before a long wait.
pub fn release_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it has no preconditions.
    unsafe {
        libc::malloc_trim(0)
    };
}

pub fn cores() -> usize {
    // Asking reads several files about control groups.
    static CORES: LazyLock<usize> = LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));
    *CORES
}

/// The permission bits that new files of this process lack.
pub fn umask() -> u32 {
    // Asking the kernel directly would mean setting it for a moment, under other threads' feet.
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| u32::from_str_radix(line.strip_prefix("Umask:")?.trim(), 8).ok());
    mask.unwrap_or(0o077)
}

pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

pub fn group_id() -> u32 {
    rustix::process::getegid().as_raw()
}

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// A clock that never steps, and goes on through suspend.
pub fn since_boot() -> Duration {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::Boottime);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

pub fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("the kernel supplies random bytes");
    bytes
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileSystem {
    /// Inode numbers and change times can be trusted, and one call syncs everything.
    Native,
    Fat,
    /// Or FUSE, or a virtual machine's shared folder.
    Network,
}

impl FileSystem {
    pub fn of(file: impl AsFd) -> io::Result<Self> {
        Ok(Self::from_magic(rustix::fs::fstatfs(file)?.f_type as u32))
    }

    fn from_magic(magic: u32) -> Self {
        const FAT: [u32; 2] = [0x4d44, 0x2011_bab0];
        // NFS, SMB, CIFS, SMB2, FUSE, 9p, Ceph, AFS twice, Coda, Lustre, VirtualBox.
        const NETWORK: [u32; 12] = [
            0x6969,
            0x517b,
            0xff53_4d42,
            0xfe53_4d42,
            0x6573_5546,
            0x0102_1997,
            0x00c3_6400,
            0x5346_414f,
            0x6b41_4653,
            0x7375_7245,
            0x0bd0_0bd0,
            0x786f_4256,
        ];
        match magic {
            _ if FAT.contains(&magic) => Self::Fat,
            _ if NETWORK.contains(&magic) => Self::Network,
            _ => Self::Native,
        }
    }
}

pub fn file_system(path: &Path) -> io::Result<FileSystem> {
    Ok(FileSystem::from_magic(rustix::fs::statfs(path)?.f_type as u32))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn network_and_fat_file_systems_are_told_from_native_ones() {
        assert_eq!(FileSystem::from_magic(libc::NFS_SUPER_MAGIC as u32), FileSystem::Network);
        assert_eq!(FileSystem::from_magic(libc::FUSE_SUPER_MAGIC as u32), FileSystem::Network);
        assert_eq!(FileSystem::from_magic(libc::MSDOS_SUPER_MAGIC as u32), FileSystem::Fat);
        assert_eq!(FileSystem::from_magic(libc::EXT4_SUPER_MAGIC as u32), FileSystem::Native);
    }
}
