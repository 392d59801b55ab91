//! Kinds of file system, and what each can be trusted with.

use std::io;
use std::os::fd::AsFd;

use rustix::fs::{AtFlags, Mode, OFlags, StatxAttributes, StatxFlags};

use super::Dir;

const FUSE: u32 = 0x6573_5546;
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

pub fn is_fuse(file: impl AsFd) -> io::Result<bool> {
    Ok(magic_of(file)? == FUSE)
}

fn magic_of(file: impl AsFd) -> io::Result<u32> {
    Ok(rustix::fs::fstatfs(file)?.f_type as u32)
}

impl Dir {
    /// Whether the kernel makes up what is under this child, as in `/proc`. The child need not be readable.
    pub fn is_kernel_mount(&self, name: &[u8]) -> bool {
        let child = rustix::fs::openat(self, name, OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty());
        child.is_ok_and(|child| magic_of(child).is_ok_and(|magic| KERNEL.contains(&magic)))
    }

    /// Whether something is mounted on this child. It neither opens the child nor sets off an automount.
    pub fn has_mount_at(&self, name: &[u8]) -> bool {
        let flags = AtFlags::SYMLINK_NOFOLLOW | AtFlags::NO_AUTOMOUNT | AtFlags::STATX_DONT_SYNC;
        match rustix::fs::statx(self, name, flags, StatxFlags::empty()) {
            Ok(found) if found.stx_attributes_mask.contains(StatxAttributes::MOUNT_ROOT) => {
                found.stx_attributes.contains(StatxAttributes::MOUNT_ROOT)
            }
            // Before Linux 5.8, only a folder on another device shows a mount.
            _ => self.open_dir(name).is_ok_and(|child| child.is_mount()),
        }
    }
}
