//! What the system says about a file.

use std::time::{SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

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

    pub(crate) fn as_nanos(self) -> i128 {
        i128::from(self.seconds) * 1_000_000_000 + i128::from(self.nanos)
    }
}

/// A file's number on its file system.
#[cfg(unix)]
pub type Inode = u64;
/// A file's number on its volume. ReFS uses all 128 bits.
#[cfg(windows)]
pub type Inode = u128;

/// What tells a file from every other on this machine, under whichever name it is found.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct FileId {
    pub device: u64,
    pub inode: Inode,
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
    /// When the content or any attribute last changed. Only on Windows can a program set it.
    pub ctime: FileTime,
    /// The file's latest entry in the volume's journal of changes, which no program can set. Zero if there is none.
    #[cfg(windows)]
    pub usn: i64,
    pub device: u64,
    pub inode: Inode,
    pub links: u64,
    /// How many bytes the file takes on disk.
    pub allocated: u64,
    /// Which device a device node stands for.
    pub rdev: u64,
}

impl Stat {
    pub fn id(&self) -> FileId {
        FileId { device: self.device, inode: self.inode }
    }

    /// Whether the two agree in every signal of a write or a replacement: the file's id, its size and its times.
    pub(crate) fn same_signals(&self, other: &Self) -> bool {
        self.id() == other.id() && self.size == other.size && self.mtime == other.mtime && self.same_last_change(other)
    }

    /// Whether nothing at all has happened to the file between the two, as far as the system tells.
    pub(crate) fn same_last_change(&self, other: &Self) -> bool {
        cfg_select! {
            windows => self.ctime == other.ctime && self.usn == other.usn,
            _ => self.ctime == other.ctime,
        }
    }
}
