//! Real file systems for a test: loop images, bind mounts and bindfs views. All need root.
//!
//! The first mount moves the test's thread into a mount namespace of its own. The programs and threads that it starts
//! afterwards see its mounts, and no other test does. Declare a mount after its sandbox, so that it is dropped first.

use std::cell::Cell;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::NamedTempFile;

use super::sandbox::Ran;

/// The smallest that `mkfs.xfs` accepts is 300 MiB. The image is sparse.
const IMAGE_SIZE: u64 = 512 << 20;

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
        enter_private_namespace();
        let image = NamedTempFile::new().unwrap();
        image.as_file().set_len(IMAGE_SIZE).unwrap();
        let device = run(Command::new("losetup").args(["--find", "--show"]).arg(image.path())).trim().to_owned();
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
        run(Command::new("umount").arg(&self.point));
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
    /// As a container gets its volumes.
    pub fn bind(original: impl AsRef<Path>, point: impl AsRef<Path>) -> Self {
        Self::mount(Command::new("mount").arg("--bind"), original.as_ref(), point.as_ref())
    }

    /// Through FUSE, as a pooled file system or sshfs shows it: with another device number, and locks of its own.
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
    if IS_PRIVATE.replace(true) {
        return;
    }
    // SAFETY: it takes no pointer, and changes only what this thread sees.
    let status = unsafe { libc::unshare(libc::CLONE_NEWNS) };
    assert_eq!(status, 0, "this test needs root: {}", std::io::Error::last_os_error());
    run(Command::new("mount").args(["--make-rprivate", "/"]));
}

fn detach(point: &Path) {
    let _ = Command::new("umount").arg("--lazy").arg(point).output();
}

#[track_caller]
fn run(command: &mut Command) -> String {
    Ran::of(command).ok().stdout
}
