//! New files that belong to their folder's owner, so that one run under `sudo` locks nobody out.
//!
//! Root takes the owner's identity for the one call that creates the file, in a folder that is already open. No name
//! is ever given away afterwards, so a symlink or a swap cannot lead root to give away something else.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{AtFlags, Mode, OFlags};
use rustix::io::Errno;

use super::permissions::{PRIVATE_FILE, PRIVATE_FOLDER, to_mode};
use super::{is_root, os};

const FOLDER: OFlags = os::dir::SEARCH_ONLY.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);
const FILE: OFlags = OFlags::RDWR.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

/// Whether we are root, and the folder is someone else's.
pub(crate) fn is_foreign(folder: &Path) -> bool {
    is_root() && rustix::fs::stat(folder).is_ok_and(|stat| stat.st_uid != 0)
}

/// Creates a file that only its owner can read. Fails if the name is taken, even by a symlink.
pub(crate) fn create_file(path: &Path) -> io::Result<File> {
    let (folder, name) = open_parent(path)?;
    let flags = FILE | OFlags::CREATE | OFlags::EXCL;
    let file = as_owner_of(&folder, || rustix::fs::openat(&folder, name, flags, to_mode(PRIVATE_FILE)))?;
    Ok(file.into())
}

/// Opens a file to read and write. It refuses a symlink.
pub(crate) fn open_file(path: &Path) -> io::Result<File> {
    let file = rustix::fs::open(path, FILE, Mode::empty())?;
    Ok(file.into())
}

/// Creates a folder that only its owner can enter.
pub(crate) fn create_folder(path: &Path) -> io::Result<()> {
    let (folder, name) = open_parent(path)?;
    as_owner_of(&folder, || rustix::fs::mkdirat(&folder, name, to_mode(PRIVATE_FOLDER)))
}

/// Renames a file within `root`, following no symlink below it.
pub(crate) fn rename_beneath(root: &Path, from: &Path, to: &Path) -> io::Result<()> {
    let (from_folder, from_name) = open_parent_beneath(root, from)?;
    let (to_folder, to_name) = open_parent_beneath(root, to)?;
    Ok(rustix::fs::renameat(from_folder, from_name, to_folder, to_name)?)
}

/// Removes a file within `root`, following no symlink below it.
pub(crate) fn remove_beneath(root: &Path, path: &Path) -> io::Result<()> {
    let (folder, name) = open_parent_beneath(root, path)?;
    Ok(rustix::fs::unlinkat(folder, name, AtFlags::empty())?)
}

fn split(path: &Path) -> io::Result<(&Path, &OsStr)> {
    match (path.parent(), path.file_name()) {
        (Some(parent), Some(name)) => Ok((parent, name)),
        // Such a path is `/` or ends in `..`, so it cannot be created.
        _ => Err(Errno::EXIST.into()),
    }
}

fn open_parent(path: &Path) -> io::Result<(OwnedFd, &OsStr)> {
    let (parent, name) = split(path)?;
    let parent = if parent.as_os_str().is_empty() { Path::new(".") } else { parent };
    Ok((rustix::fs::open(parent, FOLDER, Mode::empty())?, name))
}

fn open_parent_beneath<'a>(root: &Path, path: &'a Path) -> io::Result<(OwnedFd, &'a OsStr)> {
    let relative = path.strip_prefix(root).map_err(io::Error::other)?;
    let (parent, name) = split(relative)?;
    let mut folder = rustix::fs::open(root, FOLDER, Mode::empty())?;
    for part in parent {
        folder = match rustix::fs::openat(&folder, part, FOLDER | OFlags::NOFOLLOW, Mode::empty()) {
            Err(Errno::NOTDIR | Errno::LOOP) => {
                let cause = "is no real folder, and root follows no symlink in another user's repository";
                return Err(io::Error::other(format!("{part:?} {cause}")));
            }
            opened => opened?,
        };
    }
    Ok((folder, name))
}

/// Root calls `create` as the folder's owner. Anyone else just calls it.
fn as_owner_of<T>(folder: &OwnedFd, create: impl Fn() -> rustix::io::Result<T>) -> io::Result<T> {
    if !is_root() {
        return Ok(create()?);
    }
    let stat = rustix::fs::fstat(folder)?;
    if stat.st_uid == 0 {
        return Ok(create()?);
    }
    match os::system::as_user(stat.st_uid, stat.st_gid, &create)? {
        // The owner may not write here, as on a FUSE mount that admits root alone.
        Err(Errno::ACCESS | Errno::PERM) => Ok(create()?),
        other => Ok(other?),
    }
}
