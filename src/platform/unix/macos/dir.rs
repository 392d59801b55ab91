//! Opening, listing and naming the children of a folder. Nothing here downloads what iCloud has evicted.

use std::io;
use std::os::fd::OwnedFd;

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags};
use rustix::io::Errno;

use super::unsupported;
use crate::platform::Kind;
use crate::platform::unix::Dir;

/// macOS before 13 can only open a folder to read it.
pub(crate) const SEARCH_ONLY: OFlags = OFlags::RDONLY;
pub(crate) const HAS_POSIX_ACLS: bool = false;
pub(crate) const NO_SUCH_XATTR: Errno = Errno::NOATTR;

/// The flag of a file or folder whose content is only in a cloud. The `libc` crate lacks it.
const SF_DATALESS: u32 = 0x4000_0000;

pub(crate) fn open_to_read(dir: &Dir, name: &[u8], flags: OFlags) -> io::Result<OwnedFd> {
    refuse_dataless(&fs::statat(dir, name, AtFlags::SYMLINK_NOFOLLOW)?)?;
    Ok(fs::openat(dir, name, flags, Mode::empty())?)
}

pub(crate) fn list(dir: &Dir, mut each: impl FnMut(&[u8], FileType)) -> io::Result<()> {
    refuse_dataless(&fs::fstat(dir)?)?;
    for child in fs::Dir::read_from(dir)? {
        let child = child?;
        each(child.file_name().to_bytes(), child.file_type());
    }
    Ok(())
}

/// The process's policy already forbids the download, but the error would then speak of a deadlock.
fn refuse_dataless(stat: &fs::Stat) -> io::Result<()> {
    if stat.st_flags & SF_DATALESS == 0 {
        return Ok(());
    }
    Err(io::Error::other("its content is only in iCloud or another cloud; download it in Finder, or exclude it"))
}

/// A path to a child, for calls that take no folder descriptor.
pub(crate) fn path_to(dir: &Dir, name: &[u8]) -> io::Result<Vec<u8>> {
    let folder = fs::getpath(dir)?;
    Ok([folder.as_bytes(), b"/", name].concat())
}

impl Dir {
    pub(crate) fn create_special(&self, _name: &[u8], _kind: Kind, _rdev: u64) -> io::Result<()> {
        Err(unsupported("restore a FIFO, a socket or a device"))
    }
}
