//! Whether a program has a file open for writing.
//!
//! A read lease is the kernel's own answer, but some file systems grant none, and on FUSE it misses a program that
//! writes to the disk underneath. There the evidence is what `/proc` shows of other programs.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::{AtFlags, CWD, StatxFlags};

use super::{FileSystem, Stat, file_system, split_path};

/// The inode number that the kernel gives its first PID namespace.
const HOST_PID_NAMESPACE: u64 = 0xefff_fffc;
const F_SETSIG: i32 = 10;

/// What came of asking for a read lease. A lease lasts until the file is closed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReadLease {
    /// No program has the file open for writing.
    Held,
    /// No program has it open for writing through this FUSE mount.
    HeldOnThisMount,
    OpenForWriting,
    /// Only the file's owner may ask, or a process with `CAP_LEASE` or `CAP_SETUID`.
    NotOwner,
    /// There is no lease, but [`Writers`] sees every program that could write to the file.
    AllWritersVisible,
    /// There is no lease, and a writer could be on another host, outside our container, or another user's.
    CannotTell,
}

impl ReadLease {
    pub fn take(file: &File, owner: u32) -> io::Result<Self> {
        let is_fuse = file_system::is_fuse(file)?;
        let kind = FileSystem::of(file)?;
        // A network file system answers "busy" whenever its server has not delegated the file.
        let is_network = kind == FileSystem::Network && !is_fuse;
        Ok(match request_lease_as_owner(file, owner) {
            Ok(()) if is_fuse => Self::HeldOnThisMount,
            Ok(()) => Self::Held,
            Err(_) if is_network => Self::CannotTell,
            Err(io::ErrorKind::WouldBlock) => Self::OpenForWriting,
            Err(io::ErrorKind::PermissionDenied) if kind == FileSystem::Native => Self::NotOwner,
            Err(_) if sees_every_process() => Self::AllWritersVisible,
            Err(_) => Self::CannotTell,
        })
    }

    /// A program has since tried to open the file for writing, and is waiting for us to close it.
    pub fn is_broken(self, file: &File) -> bool {
        let is_held = matches!(self, Self::Held | Self::HeldOnThisMount);
        // SAFETY: the descriptor is open.
        is_held && unsafe { libc::fcntl(file.as_raw_fd(), libc::F_GETLEASE) } != libc::F_RDLCK
    }
}

/// Root in a container lacks `CAP_LEASE`, but may act as the owner.
fn request_lease_as_owner(file: &File, owner: u32) -> Result<(), io::ErrorKind> {
    let outcome = request_lease(file);
    if outcome != Err(io::ErrorKind::PermissionDenied) {
        return outcome;
    }
    // SAFETY: this changes the identity of this thread alone, and puts it back at once.
    let own = unsafe { libc::setfsuid(owner) };
    let outcome = request_lease(file);
    unsafe { libc::setfsuid(own as u32) };
    outcome
}

fn request_lease(file: &File) -> Result<(), io::ErrorKind> {
    // SAFETY: the descriptor is open. A broken lease sends a signal, and SIGURG is ignored by default.
    let status = unsafe {
        libc::fcntl(file.as_raw_fd(), F_SETSIG, libc::SIGURG);
        libc::fcntl(file.as_raw_fd(), libc::F_SETLEASE, libc::F_RDLCK)
    };
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error().kind()) }
}

fn sees_every_process() -> bool {
    let is_on_host = fs::metadata("/proc/self/ns/pid").is_ok_and(|namespace| namespace.ino() == HOST_PID_NAMESPACE);
    is_on_host && super::is_root()
}

/// The files that the programs we can see have open or mapped for writing, at one moment.
///
/// A file has another device and path through each FUSE view of it, so they are matched by name, inode and size.
#[derive(Default)]
pub struct Writers {
    names: HashSet<Vec<u8>>,
    names_and_sizes: HashSet<(Vec<u8>, u64)>,
    inodes_and_sizes: HashSet<(u64, u64)>,
}

impl Writers {
    pub fn find() -> Self {
        let mut writers = Self::default();
        // A program that has ended, or that we may not look into, adds nothing.
        for process in fs::read_dir("/proc").into_iter().flatten().flatten() {
            if process.file_name().as_encoded_bytes().iter().all(u8::is_ascii_digit) {
                for descriptor in fs::read_dir(process.path().join("fd")).into_iter().flatten().flatten() {
                    let _ = writers.add_descriptor(&descriptor.path());
                }
                writers.add_mappings(&fs::read(process.path().join("maps")).unwrap_or_default());
            }
        }
        writers
    }

    fn add_descriptor(&mut self, link: &Path) -> io::Result<()> {
        // The link's own mode says how the file was opened.
        if link.symlink_metadata()?.mode() & libc::S_IWUSR == 0 {
            return Ok(());
        }
        let path = link.read_link()?;
        if !path.is_absolute() {
            return Ok(());
        }
        let name = split_path(path.as_os_str().as_encoded_bytes()).1.to_vec();
        self.names.insert(name.clone());
        // Without this flag, another program's file on a dead server would hang us.
        let stat = rustix::fs::statx(CWD, link, AtFlags::STATX_DONT_SYNC, StatxFlags::INO | StatxFlags::SIZE)?;
        self.names_and_sizes.insert((name, stat.stx_size));
        self.inodes_and_sizes.insert((stat.stx_ino, stat.stx_size));
        Ok(())
    }

    fn add_mappings(&mut self, maps: &[u8]) {
        for line in maps.split(|byte| *byte == b'\n') {
            let rights = line.split(|byte| *byte == b' ').nth(1);
            if matches!(rights, Some([_, b'w', _, b's'])) {
                self.names.insert(split_path(line).1.to_vec());
            }
        }
    }

    pub fn has_file(&self, name: &[u8], stat: &Stat) -> bool {
        self.inodes_and_sizes.contains(&(stat.inode, stat.size))
            || self.names_and_sizes.contains(&(name.to_vec(), stat.size))
    }

    /// For a name so odd that no other file has it.
    pub fn has_name(&self, name: &[u8]) -> bool {
        self.names.contains(name)
    }
}
