//! Work on the children of an open folder. No call here follows a symlink, and paths may be of any length.

use std::fs::File;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::path::Path;
use std::sync::OnceLock;

use parking_lot::Mutex;
use rustix::fs::{self, AtFlags, Mode, OFlags, RenameFlags};
use rustix::io::Errno;

use super::permissions::PRIVATE_FILE;
use crate::platform::{Kind, Stat};

const FOLDER: OFlags = OFlags::RDONLY.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);

/// An open folder.
#[derive(Debug)]
pub(crate) struct Dir {
    file: File,
    /// The number that names its file system, once that has been asked for.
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
        Self { file, magic: OnceLock::new(), passes_on_acl: OnceLock::new() }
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
        let opened = match fs::openat(self, name, flags | OFlags::NOATIME, Mode::empty()) {
            Err(Errno::PERM) => fs::openat(self, name, flags, Mode::empty()),
            other => other,
        };
        Ok(opened?.into())
    }

    /// Opens an existing file to read and write. As [`Dir::open_file`] does, it does not wait for a FIFO.
    pub(crate) fn open_file_to_update(&self, name: &[u8]) -> io::Result<File> {
        let flags = OFlags::RDWR | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        Ok(fs::openat(self, name, flags, Mode::empty())?.into())
    }

    /// Creates a new file that only its owner can read.
    pub(crate) fn create_file(&self, name: &[u8]) -> io::Result<File> {
        let flags = OFlags::RDWR | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        Ok(fs::openat(self, name, flags, Mode::from_raw_mode(PRIVATE_FILE))?.into())
    }

    pub(crate) fn create_dir(&self, name: &[u8], mode: u32) -> io::Result<()> {
        Ok(fs::mkdirat(self, name, Mode::from_raw_mode(mode))?)
    }

    pub(crate) fn create_symlink(&self, name: &[u8], target: &[u8]) -> io::Result<()> {
        Ok(fs::symlinkat(target, self, name)?)
    }

    pub(crate) fn create_special(&self, name: &[u8], kind: Kind, rdev: u64) -> io::Result<()> {
        Ok(fs::mknodat(self, name, kind.to_type(), Mode::from_raw_mode(PRIVATE_FILE), rdev)?)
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
                // Some network file systems lack the flag.
                Err(Errno::INVAL | Errno::NOSYS) => return self.rename_if_free(from, to),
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
        let mut buffer = [MaybeUninit::uninit(); 32 * 1024];
        let mut children = fs::RawDir::new(self, &mut buffer);
        while let Some(child) = children.next() {
            let child = child?;
            let name = child.file_name().to_bytes();
            if name == b"." || name == b".." {
                continue;
            }
            let mut kind = Kind::from_type(child.file_type());
            // Some file systems give no kinds in a listing.
            if kind.is_none() {
                kind = self.stat(name).ok().map(|stat| stat.kind);
            }
            each(name, kind);
        }
        Ok(())
    }

    /// Makes the names in this folder durable, where the file system has a way to.
    pub(crate) fn sync(&self) -> io::Result<()> {
        match fs::fsync(self) {
            Err(Errno::INVAL | Errno::NOTSUP) => Ok(()),
            other => Ok(other?),
        }
    }

    /// A short path to a child, for calls that take no folder descriptor.
    pub(super) fn path_to(&self, name: &[u8]) -> Vec<u8> {
        let folder = format!("/proc/self/fd/{}/", self.file.as_raw_fd());
        [folder.as_bytes(), name].concat()
    }
}

impl AsFd for Dir {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}
