//! Real file systems for a test: loop images, bind mounts and bindfs views. All need root.
//!
//! The first mount moves the test's thread into a mount namespace of its own. The programs and threads that it starts
//! afterwards see its mounts, and no other test does. Declare a mount after its sandbox, so that it is dropped first.

use std::cell::Cell;
use std::fs::{self, File};
use std::io::Write;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use tempfile::NamedTempFile;

use super::sandbox::RunOutput;

/// The smallest that `mkfs.xfs` accepts is 300 MiB. The image is sparse.
const IMAGE_SIZE: u64 = 512 << 20;
/// For a disk that is to be filled.
const SMALL_IMAGE_SIZE: u64 = 16 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Ext4,
    Xfs,
    Btrfs,
    /// Through exfat-fuse.
    Exfat,
    /// Through ntfs-3g.
    Ntfs,
}

/// A file system on a loop device.
pub struct Disk {
    pub format: Format,
    pub point: PathBuf,
    pub image: NamedTempFile,
    pub device: String,
    owner: u32,
}

impl Disk {
    pub fn new(format: Format, point: impl AsRef<Path>) -> Self {
        Self::owned_by(0, format, point)
    }

    /// On exFAT and NTFS, every file belongs to `owner`, as on a USB disk that a desktop has mounted.
    pub fn owned_by(owner: u32, format: Format, point: impl AsRef<Path>) -> Self {
        Self::create(owner, format, IMAGE_SIZE, point)
    }

    pub fn small(format: Format, point: impl AsRef<Path>) -> Self {
        let size = if matches!(format, Format::Xfs | Format::Btrfs) { IMAGE_SIZE } else { SMALL_IMAGE_SIZE };
        Self::create(0, format, size, point)
    }

    fn create(owner: u32, format: Format, size: u64, point: impl AsRef<Path>) -> Self {
        enter_private_namespace();
        let image = NamedTempFile::new().unwrap();
        image.as_file().set_len(size).unwrap();
        let device = attach(image.path());
        let mkfs: &[&str] = match format {
            Format::Ext4 => &["mkfs.ext4", "-q"],
            Format::Xfs => &["mkfs.xfs", "-q"],
            Format::Btrfs => &["mkfs.btrfs", "-q"],
            Format::Exfat => &["mkfs.exfat"],
            Format::Ntfs => &["mkfs.ntfs", "-q", "--fast"],
        };
        let disk = Self { format, point: point.as_ref().to_owned(), image, device, owner };
        run(Command::new(mkfs[0]).args(&mkfs[1..]).arg(&disk.device));
        fs::create_dir_all(&disk.point).unwrap();
        disk.mount();
        if !disk.is_fuse() {
            std::os::unix::fs::chown(&disk.point, Some(owner), Some(owner)).unwrap();
        }
        disk
    }

    pub fn is_fuse(&self) -> bool {
        matches!(self.format, Format::Exfat | Format::Ntfs)
    }

    pub fn mount(&self) {
        let program = match self.format {
            Format::Exfat => "mount.exfat-fuse",
            Format::Ntfs => "ntfs-3g",
            _ => "mount",
        };
        let mut command = Command::new(program);
        if self.is_fuse() {
            command.args(["-o", &format!("allow_other,uid={0},gid={0}", self.owner)]);
        }
        run(command.arg(&self.device).arg(&self.point));
    }

    /// Fails if the disk is in use.
    #[track_caller]
    pub fn unmount(&self) {
        // A program that another test is starting holds a copy of our descriptors for a moment.
        for _ in 0..250 {
            if RunOutput::of(Command::new("umount").arg(&self.point)).code == Some(0) {
                return;
            }
            std::thread::sleep(Duration::from_millis(20));
        }
        run(Command::new("umount").arg(&self.point));
    }

    /// Makes everything on the disk durable.
    pub fn sync(&self) {
        if self.is_fuse() {
            self.unmount();
            File::open(&self.device).unwrap().sync_all().unwrap();
            self.mount();
        } else {
            rustix::fs::syncfs(File::open(&self.point).unwrap()).unwrap();
        }
    }

    /// Loses all that has not reached the device, and mounts what is left.
    pub fn cut_power(&mut self) {
        if !self.is_fuse() && self.shut_down() {
            self.unmount();
            self.mount();
            return;
        }
        // What is not synced is still in the caches above the loop device, so its image is what a cut would leave.
        let copy = NamedTempFile::new().unwrap();
        run(Command::new("cp").arg("--sparse=always").arg(self.image.path()).arg(copy.path()));
        self.unmount();
        run(Command::new("losetup").args(["--detach", &self.device]));
        self.device = attach(copy.path());
        self.image = copy;
        self.mount();
    }

    /// Stops the file system without flushing its log. Returns false if it has no such call, as btrfs on most kernels.
    fn shut_down(&self) -> bool {
        const FS_IOC_SHUTDOWN: u32 = 0x8004_587d;
        const NO_LOG_FLUSH: u32 = 2;
        let root = File::open(&self.point).unwrap();
        self.assert_is_on_own_image(&root);
        // SAFETY: the descriptor is open, and the call reads one u32.
        if unsafe { libc::ioctl(root.as_raw_fd(), FS_IOC_SHUTDOWN as _, &NO_LOG_FLUSH) } == 0 {
            return true;
        }
        let error = std::io::Error::last_os_error();
        assert_eq!((self.format, error.raw_os_error()), (Format::Btrfs, Some(libc::ENOTTY)), "{error}");
        false
    }

    /// Shutting down any other file system would take the machine with it.
    fn assert_is_on_own_image(&self, folder: &File) {
        let about = fs::read_to_string(format!("/proc/thread-self/fdinfo/{}", folder.as_raw_fd())).unwrap();
        let mount_id = about.lines().find_map(|line| line.strip_prefix("mnt_id:")).unwrap().trim();
        let mounts = fs::read_to_string("/proc/thread-self/mountinfo").unwrap();
        let mount = mounts.lines().find(|line| line.split(' ').next() == Some(mount_id)).unwrap();
        let source = mount.split_once(" - ").unwrap().1.split(' ').nth(1).unwrap();
        assert_eq!(source, self.device);

        let name = self.device.strip_prefix("/dev/").unwrap();
        let backing = fs::read_to_string(format!("/sys/block/{name}/loop/backing_file")).unwrap();
        let backing = fs::metadata(backing.trim_end()).unwrap();
        let image = self.image.as_file().metadata().unwrap();
        assert_eq!((backing.dev(), backing.ino()), (image.dev(), image.ino()));
    }

    /// Takes all the free space, and then all the empty files that still fit, within reason.
    pub fn fill(&self) {
        let folder = self.point.join("filling");
        fs::create_dir(&folder).unwrap();
        let mut file = File::create(folder.join("blocks")).unwrap();
        let free = rustix::fs::fstatvfs(&file).map(|usage| usage.f_bavail * usage.f_frsize).unwrap();
        if rustix::fs::fallocate(&file, rustix::fs::FallocateFlags::empty(), 0, free - (1 << 20)).is_ok() {
            std::io::Seek::seek(&mut file, std::io::SeekFrom::End(0)).unwrap();
        }
        for size in [1 << 20, 4096] {
            while file.write_all(&vec![1; size]).is_ok() {}
        }
        for number in 0..2000 {
            if File::create(folder.join(number.to_string())).is_err() {
                break;
            }
        }
        // Writing back can release blocks that were only reserved, so take those too.
        for _ in 0..3 {
            let _ = rustix::fs::syncfs(&file);
            while file.write_all(&[1; 1024]).is_ok() {}
        }
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        detach(&self.point);
        let _ = Command::new("losetup").args(["--detach", &self.device]).output();
    }
}

/// A second way to a folder or file.
pub struct View {
    pub point: PathBuf,
}

impl View {
    /// A bind mount, which is how a container gets its volumes.
    pub fn bind(original: impl AsRef<Path>, point: impl AsRef<Path>) -> Self {
        Self::mount(Command::new("mount").arg("--bind"), original.as_ref(), point.as_ref())
    }

    /// A FUSE view, like a pooled file system or sshfs. It has another device number, and locks of its own.
    pub fn bindfs(original: impl AsRef<Path>, point: impl AsRef<Path>) -> Self {
        Self::mount(&mut Command::new("bindfs"), original.as_ref(), point.as_ref())
    }

    /// `command` is given the original and the mount point as its last arguments.
    pub fn mount(command: &mut Command, original: &Path, point: &Path) -> Self {
        enter_private_namespace();
        if original.is_dir() {
            fs::create_dir_all(point).unwrap();
        } else {
            File::create(point).unwrap();
        }
        run(command.arg(original).arg(point));
        Self { point: point.to_owned() }
    }
}

impl Drop for View {
    fn drop(&mut self) {
        detach(&self.point);
    }
}

pub fn enter_private_namespace() {
    thread_local!(static IS_PRIVATE: Cell<bool> = const { Cell::new(false) });
    if IS_PRIVATE.get() {
        return;
    }
    IS_PRIVATE.set(true);
    // SAFETY: it takes no pointer, and changes only what this thread sees.
    let status = unsafe { libc::unshare(libc::CLONE_NEWNS) };
    assert_eq!(status, 0, "this test needs root: {}", std::io::Error::last_os_error());
    run(Command::new("mount").args(["--make-rprivate", "/"]));
}

fn attach(image: &Path) -> String {
    run(Command::new("losetup").args(["--find", "--show"]).arg(image)).trim().to_owned()
}

fn detach(point: &Path) {
    let _ = Command::new("umount").arg("--lazy").arg(point).output();
}

#[track_caller]
fn run(command: &mut Command) -> String {
    RunOutput::of(command).ok().stdout
}
