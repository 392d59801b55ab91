//! What the kernel says about a file.

use std::fs::Metadata;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;

use rustix::fs::{FileType, RawMode};

use crate::platform::{FileId, FileTime, Kind, Stat};

/// A mode without the bits that give the kind of file.
const PERMISSION_BITS: u32 = 0o7777;
/// The unit in which the kernel counts a file's blocks.
const BLOCK_SIZE: u64 = 512;

impl FileTime {
    pub fn modified(metadata: &Metadata) -> Self {
        Self { seconds: metadata.mtime(), nanos: metadata.mtime_nsec() as u32 }
    }
}

impl FileId {
    pub(crate) fn from_metadata(metadata: &Metadata) -> Self {
        Self { device: metadata.dev(), inode: metadata.ino() }
    }
}

impl Kind {
    pub(super) fn from_type(file_type: FileType) -> Option<Self> {
        match file_type {
            FileType::RegularFile => Some(Self::File),
            FileType::Directory => Some(Self::Folder),
            FileType::Symlink => Some(Self::Symlink),
            FileType::Fifo => Some(Self::Fifo),
            FileType::Socket => Some(Self::Socket),
            FileType::CharacterDevice => Some(Self::CharacterDevice),
            FileType::BlockDevice => Some(Self::BlockDevice),
            FileType::Unknown => None,
        }
    }

    fn from_mode(mode: u32) -> io::Result<Self> {
        Self::from_type(FileType::from_raw_mode(mode as RawMode))
            .ok_or_else(|| io::Error::other("unknown kind of file"))
    }
}

impl Stat {
    pub fn of(file: impl AsFd) -> io::Result<Self> {
        Self::from_raw(rustix::fs::fstat(file)?)
    }

    pub(crate) fn from_metadata(metadata: &Metadata) -> io::Result<Self> {
        Ok(Self {
            kind: Kind::from_mode(metadata.mode())?,
            mode: metadata.mode() & PERMISSION_BITS,
            uid: metadata.uid(),
            gid: metadata.gid(),
            size: metadata.size(),
            mtime: FileTime::modified(metadata),
            ctime: FileTime { seconds: metadata.ctime(), nanos: metadata.ctime_nsec() as u32 },
            device: metadata.dev(),
            inode: metadata.ino(),
            links: metadata.nlink(),
            allocated: metadata.blocks().saturating_mul(BLOCK_SIZE),
            rdev: metadata.rdev(),
        })
    }

    #[allow(clippy::unnecessary_cast, reason = "the widths differ between systems")]
    pub(super) fn from_raw(raw: rustix::fs::Stat) -> io::Result<Self> {
        Ok(Self {
            kind: Kind::from_mode(raw.st_mode as u32)?,
            mode: raw.st_mode as u32 & PERMISSION_BITS,
            uid: raw.st_uid,
            gid: raw.st_gid,
            size: raw.st_size as u64,
            mtime: FileTime { seconds: raw.st_mtime as i64, nanos: raw.st_mtime_nsec as u32 },
            ctime: FileTime { seconds: raw.st_ctime as i64, nanos: raw.st_ctime_nsec as u32 },
            device: raw.st_dev as u64,
            inode: raw.st_ino as u64,
            links: raw.st_nlink as u64,
            allocated: (raw.st_blocks as u64).saturating_mul(BLOCK_SIZE),
            rdev: raw.st_rdev as u64,
        })
    }
}
