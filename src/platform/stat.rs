//! What the kernel says about a file.

use std::fs::Metadata;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::time::{SystemTime, UNIX_EPOCH};

use rustix::fs::FileType;
use serde::{Deserialize, Serialize};

/// A file's time, which may lie outside any calendar's range.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct FileTime {
    pub seconds: i64,
    pub nanos: u32,
}

impl FileTime {
    /// By the clock that stamps files, which no setting of ours moves.
    pub fn now() -> Self {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        Self { seconds: now.as_secs() as i64, nanos: now.subsec_nanos() }
    }

    pub fn modified(metadata: &Metadata) -> Self {
        Self { seconds: metadata.mtime(), nanos: metadata.mtime_nsec() as u32 }
    }

    pub fn as_nanos(self) -> i128 {
        i128::from(self.seconds) * 1_000_000_000 + i128::from(self.nanos)
    }
}

/// What tells a file from every other on this machine, under whichever name it is found.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct FileId {
    pub device: u64,
    pub inode: u64,
}

impl FileId {
    pub fn from_metadata(metadata: &Metadata) -> Self {
        Self { device: metadata.dev(), inode: metadata.ino() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    File,
    Folder,
    Symlink,
    Fifo,
    Socket,
    CharacterDevice,
    BlockDevice,
}

impl Kind {
    const TYPES: [(Self, FileType); 7] = [
        (Self::File, FileType::RegularFile),
        (Self::Folder, FileType::Directory),
        (Self::Symlink, FileType::Symlink),
        (Self::Fifo, FileType::Fifo),
        (Self::Socket, FileType::Socket),
        (Self::CharacterDevice, FileType::CharacterDevice),
        (Self::BlockDevice, FileType::BlockDevice),
    ];

    pub(super) fn from_type(file_type: FileType) -> Option<Self> {
        Self::TYPES.into_iter().find(|pair| pair.1 == file_type).map(|pair| pair.0)
    }

    pub(super) fn to_type(self) -> FileType {
        Self::TYPES[self as usize].1
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stat {
    pub kind: Kind,
    /// Permission bits alone.
    pub mode: u32,
    pub uid: u32,
    pub gid: u32,
    pub size: u64,
    pub mtime: FileTime,
    pub ctime: FileTime,
    pub device: u64,
    pub inode: u64,
    pub links: u64,
    pub allocated: u64,
    /// Which device a device node stands for.
    pub rdev: u64,
}

impl Stat {
    pub fn of(file: impl AsFd) -> io::Result<Self> {
        Self::from_raw(rustix::fs::fstat(file)?)
    }

    pub fn from_metadata(metadata: &Metadata) -> io::Result<Self> {
        let kind = Kind::from_type(FileType::from_raw_mode(metadata.mode()));
        Ok(Self {
            kind: kind.ok_or_else(|| io::Error::other("unknown kind of file"))?,
            mode: metadata.mode() & 0o7777,
            uid: metadata.uid(),
            gid: metadata.gid(),
            size: metadata.size(),
            mtime: FileTime::modified(metadata),
            ctime: FileTime { seconds: metadata.ctime(), nanos: metadata.ctime_nsec() as u32 },
            device: metadata.dev(),
            inode: metadata.ino(),
            links: metadata.nlink(),
            allocated: metadata.blocks().saturating_mul(512),
            rdev: metadata.rdev(),
        })
    }

    pub fn id(&self) -> FileId {
        FileId { device: self.device, inode: self.inode }
    }

    pub fn identity(&self) -> (u64, u64) {
        (self.device, self.inode)
    }

    /// Nothing shows that the file was written or replaced between the two.
    pub fn same_signals(&self, other: &Self) -> bool {
        (self.identity(), self.size, self.mtime, self.ctime) == (other.identity(), other.size, other.mtime, other.ctime)
    }

    #[allow(clippy::unnecessary_cast, reason = "the widths differ between architectures")]
    pub(super) fn from_raw(raw: rustix::fs::Stat) -> io::Result<Self> {
        let kind = Kind::from_type(FileType::from_raw_mode(raw.st_mode));
        Ok(Self {
            kind: kind.ok_or_else(|| io::Error::other("unknown kind of file"))?,
            mode: raw.st_mode & 0o7777,
            uid: raw.st_uid,
            gid: raw.st_gid,
            size: raw.st_size as u64,
            mtime: FileTime { seconds: raw.st_mtime as i64, nanos: raw.st_mtime_nsec as u32 },
            ctime: FileTime { seconds: raw.st_ctime as i64, nanos: raw.st_ctime_nsec as u32 },
            device: raw.st_dev as u64,
            inode: raw.st_ino as u64,
            links: raw.st_nlink as u64,
            allocated: (raw.st_blocks as u64).saturating_mul(512),
            rdev: raw.st_rdev as u64,
        })
    }
}
