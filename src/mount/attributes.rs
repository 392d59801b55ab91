//! An entry's attributes in the kernel's terms.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use fuser::{FileAttr, FileType, INodeNo};
use jiff::Timestamp;

use super::snapshot_view::Links;
use crate::platform::{self, FileTime, Kind};
use crate::repository::trees::Entry;

/// Programs read in steps of this size, and each step is a round trip to this process.
const PREFERRED_READ_SIZE: u32 = 128 << 10;
/// The unit of `FileAttr::blocks`.
const BLOCK_SIZE: u64 = 512;

/// For the root, and for a job's folder.
pub(super) fn of_upper_folder(inode: INodeNo, time: SystemTime) -> FileAttr {
    FileAttr {
        ino: inode,
        size: 0,
        blocks: 0,
        atime: time,
        mtime: time,
        ctime: time,
        crtime: time,
        kind: FileType::Directory,
        perm: 0o500,
        // To `find`, a folder with one link has an unknown number of subfolders.
        nlink: 1,
        uid: platform::user_id(),
        gid: platform::group_id(),
        rdev: 0,
        blksize: PREFERRED_READ_SIZE,
        flags: 0,
    }
}

/// `file_size` counts only for a regular file. An entry with no record is ours and private, so a copy of it is too.
pub(super) fn of_entry(entry: &Entry, links: Links, file_size: u64, snapshot_time: Timestamp) -> FileAttr {
    let mtime = entry.mtime().unwrap_or(FileTime { seconds: snapshot_time.as_second(), nanos: 0 });
    let time = system_time(mtime).unwrap_or(UNIX_EPOCH);
    let mut attributes = of_upper_folder(links.inode, time);
    attributes.kind = file_type(entry.kind);
    attributes.nlink = links.count;
    attributes.perm = if entry.kind == Kind::Folder { 0o700 } else { 0o600 };
    if entry.kind == Kind::File {
        attributes.size = file_size;
        attributes.blocks = file_size.div_ceil(BLOCK_SIZE);
    }
    let Some(record) = &entry.record else { return attributes };
    if let Some(unix) = &record.attributes.unix {
        attributes.perm = unix.mode as u16;
        (attributes.uid, attributes.gid) = unix.local_owner();
    }
    match entry.kind {
        Kind::Symlink => attributes.size = record.target.len() as u64,
        // Every device number of Linux fits.
        Kind::CharacterDevice | Kind::BlockDevice => attributes.rdev = record.size as u32,
        _ => {}
    }
    attributes
}

fn file_type(kind: Kind) -> FileType {
    match kind {
        Kind::File => FileType::RegularFile,
        Kind::Folder => FileType::Directory,
        Kind::Symlink => FileType::Symlink,
        Kind::Fifo => FileType::NamedPipe,
        Kind::Socket => FileType::Socket,
        Kind::CharacterDevice => FileType::CharDevice,
        Kind::BlockDevice => FileType::BlockDevice,
    }
}

fn system_time(time: FileTime) -> Option<SystemTime> {
    let seconds = Duration::from_secs(time.seconds.unsigned_abs());
    let whole = if time.seconds < 0 { UNIX_EPOCH.checked_sub(seconds) } else { UNIX_EPOCH.checked_add(seconds) };
    whole?.checked_add(Duration::from_nanos(time.nanos.into()))
}
