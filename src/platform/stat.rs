//! What the kernel says about a file.

use std::fs::Metadata;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::time::{SystemTime, UNIX_EPOCH};

use rustix::fs::FileType;
use serde::{Deserialize, Serialize};

/// A mode without the bits that give the kind of file.
const PERMISSION_BITS: u32 = 0o7777;
/// The unit in which the kernel counts a file's blocks.
const BLOCK_SIZE: u64 = 512;

/// A file's time, which may lie outside any calendar's range.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct FileTime {
    pub seconds: i64,
    pub nanos: u32,
}

impl FileTime {
    /// The time on the clock that stamps files. No setting of ours moves that clock.
    pub fn now() -> Self {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        Self { seconds: now.as_secs() as i64, nanos: now.subsec_nanos() }
    }

    pub fn modified(metadata: &Metadata) -> Self {
        Self { seconds: metadata.mtime(), nanos: metadata.mtime_nsec() as u32 }
    }

    pub(crate) fn as_nanos(self) -> i128 {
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
    pub(crate) fn from_metadata(metadata: &Metadata) -> Self {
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
        Self::from_type(FileType::from_raw_mode(mode)).ok_or_else(|| io::Error::other("unknown kind of file"))
    }

    pub(super) fn to_type(self) -> FileType {
        match self {
            Self::File => FileType::RegularFile,
            Self::Folder => FileType::Directory,
            Self::Symlink => FileType::Symlink,
            Self::Fifo => FileType::Fifo,
            Self::Socket => FileType::Socket,
            Self::CharacterDevice => FileType::CharacterDevice,
            Self::BlockDevice => FileType::BlockDevice,
        }
    }
}

/// The hash cache stores this, so the order of the fields is a part of its layout.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stat {
    pub kind: Kind,
    /// Only the permission bits.
    pub mode: u32,
    pub uid: u32,
    pub gid: u32,
    pub size: u64,
    pub mtime: FileTime,
    /// When the content or any attribute last changed. No program can set it.
    pub ctime: FileTime,
    pub device: u64,
    pub inode: u64,
    pub links: u64,
    /// How many bytes the file takes on disk.
    pub allocated: u64,
    /// Which device a device node stands for.
    pub rdev: u64,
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

    pub fn id(&self) -> FileId {
        FileId { device: self.device, inode: self.inode }
    }

    /// Whether the two agree in every signal of a write or a replacement: the file's id, its size and its times.
    pub(crate) fn same_signals(&self, other: &Self) -> bool {
        self.id() == other.id() && self.size == other.size && self.mtime == other.mtime && self.ctime == other.ctime
    }

    #[allow(clippy::unnecessary_cast, reason = "the widths differ between architectures")]
    pub(super) fn from_raw(raw: rustix::fs::Stat) -> io::Result<Self> {
        Ok(Self {
            kind: Kind::from_mode(raw.st_mode)?,
            mode: raw.st_mode & PERMISSION_BITS,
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
