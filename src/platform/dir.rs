//! Work on the children of an open folder. No call here follows a symlink, and paths may be of any length.

use std::fs::File;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::path::Path;
use std::sync::{Arc, LazyLock, OnceLock};

use parking_lot::Mutex;
use rustix::fs::{self, AtFlags, Mode, OFlags, RenameFlags, StatxAttributes, StatxFlags};
use rustix::io::Errno;

use super::{Kind, Stat};

const FOLDER: OFlags = OFlags::RDONLY.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);
/// Local file systems that keep every attribute, and whose `syncfs` reaches the disk: ext2 to ext4, XFS, Btrfs and
/// F2FS. tmpfs has no disk to reach.
const NATIVE: [u32; 5] = [0xef53, 0x5846_5342, 0x9123_683e, 0xf2f5_2010, 0x0102_1994];
const FUSE: u32 = 0x6573_5546;
/// How many folders one [`Beneath`] keeps open.
const MOST_OPEN: usize = 8;

#[derive(Debug)]
pub struct Dir {
    file: File,
    magic: OnceLock<Option<u32>>,
    pub(super) passes_on_acl: OnceLock<bool>,
}

impl Dir {
    /// Opens a folder that the user named, so symlinks in `path` are followed.
    pub fn open(path: &Path) -> io::Result<Self> {
        Ok(Self::new(fs::open(path, FOLDER, Mode::empty())?.into()))
    }

    fn new(file: File) -> Self {
        Self { file, magic: OnceLock::new(), passes_on_acl: OnceLock::new() }
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    pub fn open_dir(&self, name: &[u8]) -> io::Result<Self> {
        Ok(Self::new(fs::openat(self, name, FOLDER | OFlags::NOFOLLOW, Mode::empty())?.into()))
    }

    /// Opens without waiting, in case a FIFO has just taken the name, and leaves the access time alone if allowed.
    pub fn open_file(&self, name: &[u8]) -> io::Result<File> {
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let opened = match fs::openat(self, name, flags | OFlags::NOATIME, Mode::empty()) {
            Err(Errno::PERM) => fs::openat(self, name, flags, Mode::empty()),
            other => other,
        };
        Ok(opened?.into())
    }

    /// Creates a new file that only its owner can read.
    pub fn create_file(&self, name: &[u8]) -> io::Result<File> {
        let flags = OFlags::RDWR | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        Ok(fs::openat(self, name, flags, Mode::from_raw_mode(0o600))?.into())
    }

    pub fn create_dir(&self, name: &[u8], mode: u32) -> io::Result<()> {
        Ok(fs::mkdirat(self, name, Mode::from_raw_mode(mode))?)
    }

    pub fn create_symlink(&self, name: &[u8], target: &[u8]) -> io::Result<()> {
        Ok(fs::symlinkat(target, self, name)?)
    }

    pub fn create_special(&self, name: &[u8], kind: Kind, rdev: u64) -> io::Result<()> {
        Ok(fs::mknodat(self, name, kind.to_type(), Mode::from_raw_mode(0o600), rdev)?)
    }

    pub fn create_hard_link(&self, name: &[u8], original_dir: &Self, original: &[u8]) -> io::Result<()> {
        Ok(fs::linkat(original_dir, original, self, name, AtFlags::empty())?)
    }

    pub fn stat(&self, name: &[u8]) -> io::Result<Stat> {
        Stat::from_raw(fs::statat(self, name, AtFlags::SYMLINK_NOFOLLOW)?)
    }

    pub fn stat_if_present(&self, name: &[u8]) -> io::Result<Option<Stat>> {
        match self.stat(name) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            other => other.map(Some),
        }
    }

    pub fn read_link(&self, name: &[u8]) -> io::Result<Vec<u8>> {
        Ok(fs::readlinkat(self, name, Vec::new())?.into_bytes())
    }

    pub fn remove_file(&self, name: &[u8]) -> io::Result<()> {
        Ok(fs::unlinkat(self, name, AtFlags::empty())?)
    }

    pub fn rename(&self, from: &[u8], to: &[u8], replace: bool) -> io::Result<()> {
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
        let _turn = ONE_AT_A_TIME.lock();
        if self.stat_if_present(to)?.is_some() {
            return Err(Errno::EXIST.into());
        }
        Ok(fs::renameat(self, from, self, to)?)
    }

    /// Calls `each` for every child. The kind is `None` where it cannot be found out.
    pub fn read(&self, mut each: impl FnMut(&[u8], Option<Kind>)) -> io::Result<()> {
        let mut buffer = [MaybeUninit::uninit(); 32 * 1024];
        let mut children = fs::RawDir::new(self, &mut buffer);
        while let Some(child) = children.next() {
            let child = child?;
            let name = child.file_name().to_bytes();
            if name != b"." && name != b".." {
                each(name, Kind::from_type(child.file_type()).or_else(|| Some(self.stat(name).ok()?.kind)));
            }
        }
        Ok(())
    }

    /// Whether something is mounted here. Kernels before 5.8 show only mounts of another device.
    pub fn is_mount(&self) -> bool {
        match fs::statx(self, c"", AtFlags::EMPTY_PATH, StatxFlags::empty()) {
            Ok(found) if found.stx_attributes_mask.contains(StatxAttributes::MOUNT_ROOT) => {
                found.stx_attributes.contains(StatxAttributes::MOUNT_ROOT)
            }
            _ => matches!((self.stat(b"."), self.stat(b"..")), (Ok(own), Ok(parent)) if own.device != parent.device),
        }
    }

    /// Makes everything written to this folder's file system durable. See [`Dir::syncs_as_a_whole`].
    pub fn sync_file_system(&self) -> io::Result<()> {
        Ok(fs::syncfs(self)?)
    }

    /// Whether [`Dir::sync_file_system`] is proof here. Elsewhere each file and each folder needs a sync of its own.
    pub fn syncs_as_a_whole(&self) -> bool {
        static REPORTS_ERRORS: LazyLock<bool> =
            LazyLock::new(|| syncfs_reports_errors(&rustix::system::uname().release().to_string_lossy()));
        *REPORTS_ERRORS && self.is_native()
    }

    /// Whether this file system is known to keep modes, owners, times and names as they are given.
    pub fn is_native(&self) -> bool {
        self.magic().is_some_and(|magic| NATIVE.contains(&magic))
    }

    fn magic(&self) -> Option<u32> {
        *self.magic.get_or_init(|| fs::fstatfs(self).ok().map(|found| found.f_type as u32))
    }

    /// Makes folders durable whose own sync was accepted and ignored, as by a FUSE view of other disks. Which disks
    /// those are cannot be known, so this syncs them all.
    pub fn sync_disks_beneath(&self) {
        if self.magic() == Some(FUSE) {
            fs::sync();
        }
    }

    /// Makes the names in this folder durable, where the file system has a way to.
    pub fn sync(&self) -> io::Result<()> {
        match fs::fsync(self) {
            Err(Errno::INVAL | Errno::NOTSUP) => Ok(()),
            other => Ok(other?),
        }
    }

    /// A short path to a child, for calls that take no folder descriptor.
    pub(super) fn path_to(&self, name: &[u8]) -> Vec<u8> {
        [format!("/proc/self/fd/{}/", self.file.as_raw_fd()).as_bytes(), name].concat()
    }
}

impl AsFd for Dir {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

/// Before Linux 5.8, `syncfs` succeeded even where writing had failed.
fn syncfs_reports_errors(release: &str) -> bool {
    let mut numbers = release.split(|character: char| !character.is_ascii_digit());
    let major = numbers.next().and_then(|text| text.parse::<u32>().ok());
    let minor = numbers.next().and_then(|text| text.parse::<u32>().ok());
    major.zip(minor).is_some_and(|version| version >= (5, 8))
}

/// A relative path's folder and its last name.
pub fn split_path(path: &[u8]) -> (&[u8], &[u8]) {
    memchr::memrchr(b'/', path).map_or((&[], path), |at| (&path[..at], &path[at + 1..]))
}

/// Whether an error of [`Beneath`] says that no real folder leads there.
pub fn is_absence(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::NOENT | Errno::NOTDIR | Errno::LOOP))
}

/// Reaches folders under a root one name at a time, so that no symlink can lead outside it.
#[derive(Clone)]
pub struct Beneath {
    root: Arc<Dir>,
    /// The names that lead to the latest folder. Only the last few of those folders are still open.
    trail: Vec<(Vec<u8>, Option<Arc<Dir>>)>,
}

impl Beneath {
    pub fn new(root: Arc<Dir>) -> Self {
        Self { root, trail: Vec::new() }
    }

    /// The folder that holds `path`, and the last name of `path`.
    pub fn parent_of<'a>(&mut self, path: &'a [u8]) -> io::Result<(Arc<Dir>, &'a [u8])> {
        let (folder, name) = split_path(path);
        Ok((self.folder(folder)?, name))
    }

    /// An empty path is the root.
    pub fn folder(&mut self, path: &[u8]) -> io::Result<Arc<Dir>> {
        let names = || path.split(|&byte| byte == b'/').filter(|name| !name.is_empty());
        let shared = names().zip(&self.trail).take_while(|(name, (known, _))| name == known).count();
        let deepest_open = self.trail[..shared].iter().rposition(|(_, dir)| dir.is_some());
        let depth = deepest_open.map_or(0, |at| at + 1);
        let mut current = deepest_open.and_then(|at| self.trail[at].1.clone()).unwrap_or_else(|| self.root.clone());
        for (at, name) in names().enumerate().skip(depth) {
            if name == b".." {
                return Err(io::Error::other("the path leads outside its root"));
            }
            self.trail.truncate(at);
            current = Arc::new(current.open_dir(name)?);
            self.trail.push((name.to_vec(), Some(current.clone())));
            if let Some(oldest) = at.checked_sub(MOST_OPEN) {
                self.trail[oldest].1 = None;
            }
        }
        Ok(current)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn syncfs_is_no_proof_on_an_old_or_unknown_kernel() {
        for release in ["5.8.0", "5.10.0-33-amd64", "6.1-rc1"] {
            assert!(syncfs_reports_errors(release), "{release}");
        }
        for release in ["4.4.302+", "5.7.19", ""] {
            assert!(!syncfs_reports_errors(release), "{release}");
        }
    }
}
