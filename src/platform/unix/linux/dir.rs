//! Opening, listing and naming the children of a folder.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;
use std::sync::LazyLock;

use rustix::fs::{self, FileType, Mode, OFlags};
use rustix::io::Errno;

use crate::platform::Kind;
use crate::platform::unix::Dir;
use crate::platform::unix::permissions::{PRIVATE_FILE, to_mode};

/// Opens a folder that need not be readable.
pub(crate) const SEARCH_ONLY: OFlags = OFlags::PATH;
pub(crate) const HAS_POSIX_ACLS: bool = true;
pub(crate) const NO_SUCH_XATTR: Errno = Errno::NODATA;

/// It leaves the access time alone, if that is allowed.
pub(crate) fn open_to_read(dir: &Dir, name: &[u8], flags: OFlags) -> io::Result<OwnedFd> {
    match fs::openat(dir, name, flags | OFlags::NOATIME, Mode::empty()) {
        Err(Errno::PERM) => Ok(fs::openat(dir, name, flags, Mode::empty())?),
        other => Ok(other?),
    }
}

pub(crate) fn list(dir: &Dir, mut each: impl FnMut(&[u8], FileType)) -> io::Result<()> {
    let mut buffer = [MaybeUninit::uninit(); 32 * 1024];
    let mut children = fs::RawDir::new(dir, &mut buffer);
    while let Some(child) = children.next() {
        let child = child?;
        each(child.file_name().to_bytes(), child.file_type());
    }
    Ok(())
}

/// A short path to a child, for calls that take no folder descriptor.
pub(crate) fn path_to(dir: &Dir, name: &[u8]) -> io::Result<Vec<u8>> {
    static HAS_PROC: LazyLock<bool> = LazyLock::new(|| Path::new("/proc/self/fd").is_dir());
    // The error would otherwise say that the child is gone.
    if !*HAS_PROC {
        return Err(io::Error::other("its extended attributes are out of reach, because /proc is not mounted"));
    }
    let folder = format!("/proc/self/fd/{}/", dir.file().as_raw_fd());
    Ok([folder.as_bytes(), name].concat())
}

impl Dir {
    pub(crate) fn create_special(&self, name: &[u8], kind: Kind, rdev: u64) -> io::Result<()> {
        Ok(fs::mknodat(self, name, file_type(kind), to_mode(PRIVATE_FILE), rdev)?)
    }
}

fn file_type(kind: Kind) -> FileType {
    match kind {
        Kind::File => FileType::RegularFile,
        Kind::Folder => FileType::Directory,
        Kind::Symlink => FileType::Symlink,
        Kind::Fifo => FileType::Fifo,
        Kind::Socket => FileType::Socket,
        Kind::CharacterDevice => FileType::CharacterDevice,
        Kind::BlockDevice => FileType::BlockDevice,
    }
}
