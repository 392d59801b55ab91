//! Kinds of file system, what each can be trusted with, and where they are mounted.

use std::io;
use std::os::fd::AsFd;
use std::path::Path;

use rustix::fs::{self, StatFs};

use super::{unsupported, until_nul};
use crate::platform::FileSystem;
use crate::platform::unix::Dir;

impl FileSystem {
    pub(crate) fn of(file: impl AsFd) -> io::Result<Self> {
        Ok(Self::from_volume(&fs::fstatfs(file)?))
    }

    /// A kind that is not listed gets the least trust, since a FUSE volume may call itself local.
    fn from_volume(volume: &StatFs) -> Self {
        let is_local = volume.f_flags & libc::MNT_LOCAL as u32 != 0;
        match until_nul(&volume.f_fstypename).as_slice() {
            b"apfs" | b"hfs" if is_local => Self::Native,
            b"msdos" | b"exfat" if is_local => Self::Fat,
            _ => Self::Network,
        }
    }
}

/// The kind of file system that holds `path`.
pub(crate) fn file_system(path: &Path) -> io::Result<FileSystem> {
    Ok(FileSystem::from_volume(&fs::statfs(path)?))
}

impl Dir {
    /// Even APFS may fold the case of names and ignore owners, so a restore reads back what it sets.
    pub(crate) fn keeps_attributes(&self) -> bool {
        false
    }

    /// Only `F_FULLFSYNC` reports a failed write, so each file and folder needs its own sync.
    pub(crate) fn has_reliable_syncfs(&self) -> bool {
        false
    }

    pub(crate) fn sync_file_system(&self) -> io::Result<()> {
        Err(unsupported("sync a whole volume"))
    }

    /// A FUSE view of other disks may accept the sync of a folder and ignore it, so this syncs them all.
    pub(crate) fn sync_disks_beneath(&self) {
        if FileSystem::of(self).is_ok_and(|kind| kind == FileSystem::Network) {
            fs::sync();
        }
    }

    /// Whether something is mounted here.
    pub(crate) fn is_mount(&self) -> bool {
        self.is_other_device(b"..")
    }

    /// Whether something is mounted on this child.
    pub(crate) fn has_mount_at(&self, name: &[u8]) -> bool {
        self.is_other_device(name)
    }

    /// Whether the kernel makes up what is under this child, as in `/dev`.
    pub(crate) fn is_kernel_mount(&self, name: &[u8]) -> bool {
        let Ok(child) = self.open_dir(name) else { return false };
        fs::fstatfs(child).is_ok_and(|volume| until_nul(&volume.f_fstypename) == b"devfs")
    }
}
