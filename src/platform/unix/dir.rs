//! Work on the children of an open folder. No call here follows a symlink, and paths may be of any length.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;
use std::sync::OnceLock;

use parking_lot::Mutex;
use rustix::fs::{self, AtFlags, Mode, OFlags, RenameFlags};
use rustix::io::Errno;

use super::os;
use super::permissions::{PRIVATE_FILE, to_mode};
use crate::platform::{Kind, Stat};

const FOLDER: OFlags = OFlags::RDONLY.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);

/// An open folder.
#[derive(Debug)]
pub(crate) struct Dir {
    file: File,
    /// The number that names its file system, once that has been asked for.
    #[cfg(target_os = "linux")]
    pub(super) magic: OnceLock<Option<u32>>,
    /// Whether it has a default ACL, once that has been asked for.
    pub(super) passes_on_acl: OnceLock<bool>,
}

impl Dir {
    /// Opens a folder that the user named, so symlinks in `path` are followed.
    pub(crate) fn open(path: &Path) -> io::Result<Self> {
        let folder = fs::open(path, FOLDER, Mode::empty())?;
        Ok(Self::new(folder.into()))
    }

    fn new(file: File) -> Self {
        Self {
            file,
            #[cfg(target_os = "linux")]
            magic: OnceLock::new(),
            passes_on_acl: OnceLock::new(),
        }
    }

    pub(crate) fn file(&self) -> &File {
        &self.file
    }

    pub(crate) fn open_dir(&self, name: &[u8]) -> io::Result<Self> {
        let folder = fs::openat(self, name, FOLDER | OFlags::NOFOLLOW, Mode::empty())?;
        Ok(Self::new(folder.into()))
    }

    /// Opens without waiting, in case a FIFO has just taken the name, and leaves the access time alone if allowed.
    pub(crate) fn open_file(&self, name: &[u8]) -> io::Result<File> {
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        Ok(os::dir::open_to_read(self, name, flags)?.into())
    }

    /// Opens an existing file to read and write. As [`Dir::open_file`] does, it does not wait for a FIFO.
    pub(crate) fn open_file_to_update(&self, name: &[u8]) -> io::Result<File> {
        let flags = OFlags::RDWR | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        Ok(fs::openat(self, name, flags, Mode::empty())?.into())
    }

    /// Creates a new file that only its owner can read.
    pub(crate) fn create_file(&self, name: &[u8]) -> io::Result<File> {
        let flags = OFlags::RDWR | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        Ok(fs::openat(self, name, flags, to_mode(PRIVATE_FILE))?.into())
    }

    pub(crate) fn create_dir(&self, name: &[u8], mode: u32) -> io::Result<()> {
        Ok(fs::mkdirat(self, name, to_mode(mode))?)
    }

    pub(crate) fn create_symlink(&self, name: &[u8], target: &[u8]) -> io::Result<()> {
        Ok(fs::symlinkat(target, self, name)?)
    }

    pub(crate) fn create_hard_link(&self, name: &[u8], original_dir: &Self, original: &[u8]) -> io::Result<()> {
        Ok(fs::linkat(original_dir, original, self, name, AtFlags::empty())?)
    }

    pub(crate) fn stat(&self, name: &[u8]) -> io::Result<Stat> {
        Stat::from_raw(fs::statat(self, name, AtFlags::SYMLINK_NOFOLLOW)?)
    }

    pub(crate) fn read_link(&self, name: &[u8]) -> io::Result<Vec<u8>> {
        Ok(fs::readlinkat(self, name, Vec::new())?.into_bytes())
    }

    pub(crate) fn remove_file(&self, name: &[u8]) -> io::Result<()> {
        Ok(fs::unlinkat(self, name, AtFlags::empty())?)
    }

    /// Without `replace`, this fails if the name `to` is taken.
    pub(crate) fn rename(&self, from: &[u8], to: &[u8], replace: bool) -> io::Result<()> {
        if !replace {
            match fs::renameat_with(self, from, self, to, RenameFlags::NOREPLACE) {
                // Some network file systems lack the flag, and some containers refuse the call.
                Err(Errno::INVAL | Errno::NOTSUP | Errno::NOSYS | Errno::PERM) => return self.rename_if_free(from, to),
                other => return Ok(other?),
            }
        }
        Ok(fs::renameat(self, from, self, to)?)
    }

    fn rename_if_free(&self, from: &[u8], to: &[u8]) -> io::Result<()> {
        // Two of our own threads may want `x` and `X`, which are one name on some file systems.
        static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
        let _guard = ONE_AT_A_TIME.lock();
        if self.stat_if_present(to)?.is_some() {
            return Err(Errno::EXIST.into());
        }
        Ok(fs::renameat(self, from, self, to)?)
    }

    /// Calls `each` for every child. The kind is `None` where it cannot be found out.
    pub(crate) fn read(&self, mut each: impl FnMut(&[u8], Option<Kind>)) -> io::Result<()> {
        os::dir::list(self, |name, file_type| {
            if name == b"." || name == b".." {
                return;
            }
            let mut kind = Kind::from_type(file_type);
            // Some file systems give no kinds in a listing.
            if kind.is_none() {
                kind = self.stat(name).ok().map(|stat| stat.kind);
            }
            each(name, kind);
        })
    }

    /// Makes the names in this folder durable, where the file system has a way to.
    pub(crate) fn sync(&self) -> io::Result<()> {
        match os::file::sync(&self.file) {
            Err(Errno::INVAL | Errno::NOTSUP) => Ok(()),
            other => Ok(other?),
        }
    }

    /// Whether this name, which may be `..`, leads to another device than the folder's own.
    pub(super) fn is_other_device(&self, name: &[u8]) -> bool {
        match (Stat::of(self), self.stat(name)) {
            (Ok(own), Ok(other)) => own.device != other.device,
            _ => false,
        }
    }
}

impl AsFd for Dir {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}
