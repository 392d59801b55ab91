//! Kinds of file system, what each can be trusted with, and where they are mounted.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::sync::LazyLock;

use rustix::fs::{self, AtFlags, Mode, OFlags, Statx, StatxAttributes, StatxFlags};

use super::mounts::mount_id;
use crate::platform::FileSystem;
use crate::platform::unix::Dir;

// The numbers by which `statfs` names file systems.
const FUSE: u32 = 0x6573_5546;
const FAT: [u32; 2] = [
    0x0000_4d44, // FAT
    0x2011_bab0, // exFAT
];
const NETWORK: [u32; 12] = [
    FUSE,        // It may be a view of anything.
    0x0000_6969, // NFS
    0x0000_517b, // SMB
    0xff53_4d42, // CIFS
    0xfe53_4d42, // SMB2
    0x0102_1997, // 9p
    0x00c3_6400, // Ceph
    0x5346_414f, // OpenAFS
    0x6b41_4653, // kAFS
    0x7375_7245, // Coda
    0x0bd0_0bd0, // Lustre
    0x786f_4256, // VirtualBox
];
/// Local file systems that keep every attribute, and whose `syncfs` reaches the disk.
const FULLY_FEATURED: [u32; 5] = [
    0x0000_ef53, // ext2 to ext4
    0x5846_5342, // XFS
    0x9123_683e, // Btrfs
    0xf2f5_2010, // F2FS
    0x0102_1994, // tmpfs, which has no disk to reach
];
/// File systems whose content the kernel makes up.
const KERNEL: [u32; 18] = [
    0x0000_9fa0, // proc
    0x6265_6572, // sysfs
    0x0000_1cd1, // devpts
    0x0027_e0eb, // cgroup
    0x6367_7270, // cgroup2
    0x6462_6720, // debugfs
    0x7472_6163, // tracefs
    0x7363_6673, // securityfs
    0xcafe_4a11, // bpf
    0x6165_676c, // pstore
    0x6265_6570, // configfs
    0x6573_5543, // fusectl
    0x1980_0202, // mqueue
    0x4249_4e4d, // binfmt_misc
    0xde5e_81e4, // efivarfs
    0xf97c_ff8c, // selinuxfs
    0x6759_6969, // rpc_pipefs
    0x6e66_7364, // nfsd
];

impl FileSystem {
    pub(crate) fn of(file: impl AsFd) -> io::Result<Self> {
        Ok(Self::from_magic(magic_of(file)?))
    }

    fn from_magic(magic: u32) -> Self {
        if FAT.contains(&magic) {
            Self::Fat
        } else if NETWORK.contains(&magic) {
            Self::Network
        } else {
            Self::Native
        }
    }
}

/// The kind of file system that holds `path`.
pub(crate) fn file_system(path: &Path) -> io::Result<FileSystem> {
    Ok(FileSystem::from_magic(fs::statfs(path)?.f_type as u32))
}

pub(super) fn is_fuse(file: impl AsFd) -> io::Result<bool> {
    Ok(magic_of(file)? == FUSE)
}

fn magic_of(file: impl AsFd) -> io::Result<u32> {
    Ok(fs::fstatfs(file)?.f_type as u32)
}

impl Dir {
    fn magic(&self) -> Option<u32> {
        *self.magic.get_or_init(|| magic_of(self).ok())
    }

    /// Whether this file system is known to keep modes, owners, times and names as they are given.
    pub(crate) fn keeps_attributes(&self) -> bool {
        self.magic().is_some_and(|magic| FULLY_FEATURED.contains(&magic))
    }

    /// Whether [`Dir::sync_file_system`] can be relied on here. Elsewhere each file and folder needs its own sync.
    pub(crate) fn has_reliable_syncfs(&self) -> bool {
        static IS_RELIABLE: LazyLock<bool> = LazyLock::new(|| {
            syncfs_reports_errors(&rustix::system::uname().release().to_string_lossy()) && has_syncfs()
        });
        *IS_RELIABLE && self.keeps_attributes()
    }

    /// Makes everything written to this folder's file system durable. See [`Dir::has_reliable_syncfs`].
    pub(crate) fn sync_file_system(&self) -> io::Result<()> {
        if !has_syncfs() {
            return Err(io::ErrorKind::Unsupported.into());
        }
        Ok(fs::syncfs(self)?)
    }

    /// A FUSE view of other disks may accept the sync of a folder and ignore it. Which disks those are cannot be known,
    /// so on FUSE this syncs them all.
    pub(crate) fn sync_disks_beneath(&self) {
        if self.magic() == Some(FUSE) {
            fs::sync();
        }
    }

    /// Whether something is mounted here.
    pub(crate) fn is_mount(&self) -> bool {
        let found = fs::statx(self, c"", AtFlags::EMPTY_PATH, StatxFlags::empty());
        if let Some(is_mount) = found.ok().and_then(is_mount_root) {
            return is_mount;
        }
        self.is_other_mount(b"..")
    }

    /// Whether something is mounted on this child. From Linux 5.8, asking does not set off an automount.
    pub(crate) fn has_mount_at(&self, name: &[u8]) -> bool {
        let flags = AtFlags::SYMLINK_NOFOLLOW | AtFlags::NO_AUTOMOUNT | AtFlags::STATX_DONT_SYNC;
        let found = fs::statx(self, name, flags, StatxFlags::empty());
        if let Some(is_mount) = found.ok().and_then(is_mount_root) {
            return is_mount;
        }
        self.is_other_mount(name)
    }

    /// For kernels before 5.8, whose `statx` does not show mounts. A bind mount may be of the same device.
    ///
    /// A subvolume of Btrfs counts too, since the snapshots of 0.1.0 on such kernels expect a mount there.
    fn is_other_mount(&self, name: &[u8]) -> bool {
        let other = self.locate(name).ok().and_then(mount_id);
        self.is_other_device(name) || mount_id(self).zip(other).is_some_and(|(own, other)| own != other)
    }

    /// Opens a child only to ask where it is, which needs no right to read it.
    fn locate(&self, name: &[u8]) -> rustix::io::Result<OwnedFd> {
        fs::openat(self, name, OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())
    }

    /// Whether the kernel makes up what is under this child, as in `/proc`. The child need not be readable.
    pub(crate) fn is_kernel_mount(&self, name: &[u8]) -> bool {
        let Ok(child) = self.locate(name) else { return false };
        magic_of(child).is_ok_and(|magic| KERNEL.contains(&magic))
    }
}

/// Returns `None` if the kernel does not say.
fn is_mount_root(found: Statx) -> Option<bool> {
    if !found.stx_attributes_mask.contains(StatxAttributes::MOUNT_ROOT) {
        return None;
    }
    Some(found.stx_attributes.contains(StatxAttributes::MOUNT_ROOT))
}

/// A container may refuse the call, whatever the kernel's version. Only the real one looks at its argument.
fn has_syncfs() -> bool {
    // SAFETY: the call takes only a number.
    let status = unsafe { libc::syncfs(-1) };
    status == -1 && io::Error::last_os_error().raw_os_error() == Some(libc::EBADF)
}

/// Before Linux 5.8, `syncfs` succeeded even where writing had failed.
fn syncfs_reports_errors(release: &str) -> bool {
    kernel_version(release).is_some_and(|version| version >= [5, 8])
}

/// The major and the minor number.
fn kernel_version(release: &str) -> Option<[u32; 2]> {
    let mut numbers = release.split(|character: char| !character.is_ascii_digit());
    let major = numbers.next()?.parse().ok()?;
    let minor = numbers.next()?.parse().ok()?;
    Some([major, minor])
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

    #[test]
    fn syncfs_is_no_proof_on_an_old_or_unknown_kernel() {
        for release in ["5.8.0", "5.10.0-33-amd64", "6.1-rc1"] {
            assert!(syncfs_reports_errors(release), "{release}");
        }
        for release in ["4.4.302+", "5.7.19", ""] {
            assert!(!syncfs_reports_errors(release), "{release}");
        }
    }
}
