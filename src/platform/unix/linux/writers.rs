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
use rustix::io::Errno;

use super::file_system::is_fuse;
use super::{mounts, processes};
use crate::platform::writers::ReadLease;
use crate::platform::{FileSystem, Stat, is_root, path_bytes, split_path};

/// The inode number that the kernel gives its first PID namespace.
const HOST_PID_NAMESPACE: u64 = 0xefff_fffc;
/// The `libc` crate lacks this constant.
const F_SETSIG: i32 = 10;

impl ReadLease {
    /// `owner` is the user who owns the file.
    pub(crate) fn take(file: &File, owner: u32) -> io::Result<Self> {
        let is_fuse = is_fuse(file)?;
        let kind = FileSystem::of(file)?;
        // A network file system answers "busy" whenever its server has not delegated the file.
        let is_network = kind == FileSystem::Network && !is_fuse;
        let lease = match request_lease_as_owner(file, owner) {
            Ok(()) if is_fuse => Self::HeldOnThisMount,
            Ok(()) => Self::Held,
            Err(_) if is_network => Self::CannotTell,
            Err(io::ErrorKind::WouldBlock) => Self::OpenForWriting,
            Err(io::ErrorKind::PermissionDenied) if kind == FileSystem::Native => Self::NotOwner,
            Err(_) if sees_every_process() => Self::AllWritersVisible,
            Err(_) => Self::CannotTell,
        };
        Ok(lease)
    }

    /// Whether a program has since tried to open the file for writing, and is waiting for us to close it.
    pub(crate) fn is_broken(self, file: &File) -> bool {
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
    is_on_host && is_root()
}

/// The files that the programs we can see have open or mapped for writing, at one moment.
///
/// A file has another device and path through each FUSE view of it. So a file matches if it has the size of an open
/// file, together with either its name or its inode number.
#[derive(Default)]
pub(crate) struct Writers {
    names: HashSet<Vec<u8>>,
    names_and_sizes: HashSet<(Vec<u8>, u64)>,
    inodes_and_sizes: HashSet<(u64, u64)>,
    /// The names of open files whose size could not be asked for. These match by name alone.
    names_without_sizes: HashSet<Vec<u8>>,
}

impl Writers {
    pub(crate) fn find() -> Self {
        let mut writers = Self::default();
        // A program that has ended, or that we may not look into, adds nothing.
        for id in processes::all_ids() {
            if let Ok(descriptors) = fs::read_dir(format!("/proc/{id}/fd")) {
                for descriptor in descriptors.flatten() {
                    let _ = writers.add_descriptor(id, &descriptor.path());
                }
            }
            if let Ok(maps) = fs::read(format!("/proc/{id}/maps")) {
                writers.add_mappings(&maps);
            }
        }
        tracing::debug!(names = writers.names.len(), "searched for files that are open for writing");
        writers
    }

    fn add_descriptor(&mut self, process: i32, link: &Path) -> io::Result<()> {
        // The link's own mode says how the file was opened.
        if link.symlink_metadata()?.mode() & libc::S_IWUSR == 0 {
            return Ok(());
        }
        let path = link.read_link()?;
        // Pipes and sockets have no real path.
        if !path.is_absolute() {
            return Ok(());
        }
        let name = last_name(&path_bytes(&path));
        self.names.insert(name.clone());
        match inode_and_size(process, link) {
            Some((inode, size)) => {
                self.names_and_sizes.insert((name, size));
                self.inodes_and_sizes.insert((inode, size));
            }
            None => {
                self.names_without_sizes.insert(name);
            }
        }
        Ok(())
    }

    /// Adds the shared, writable mappings. A line of `maps` has the rights second, as in `rw-s`, and the path last.
    fn add_mappings(&mut self, maps: &[u8]) {
        for line in maps.split(|byte| *byte == b'\n') {
            let rights = line.split(|byte| *byte == b' ').nth(1);
            if matches!(rights, Some([_, b'w', _, b's'])) {
                self.names.insert(last_name(line));
            }
        }
    }

    pub(crate) fn has_file(&self, name: &[u8], stat: &Stat) -> bool {
        self.inodes_and_sizes.contains(&(stat.inode, stat.size))
            || self.names_and_sizes.contains(&(name.to_vec(), stat.size))
            || self.names_without_sizes.contains(name)
    }

    /// The name alone is evidence only if it is so odd that no other file has it.
    pub(crate) fn has_name(&self, name: &[u8]) -> bool {
        self.names.contains(name)
    }
}

/// Asks no server, since another program's file on a dead one would hang us.
fn inode_and_size(process: i32, link: &Path) -> Option<(u64, u64)> {
    match rustix::fs::statx(CWD, link, AtFlags::STATX_DONT_SYNC, StatxFlags::INO | StatxFlags::SIZE) {
        Ok(stat) => Some((stat.stx_ino, stat.stx_size)),
        Err(Errno::NOSYS | Errno::PERM) if mounts::is_on_local_disk(process, link.file_name()?.to_str()?) => {
            let metadata = link.metadata().ok()?;
            Some((metadata.ino(), metadata.size()))
        }
        Err(_) => None,
    }
}

fn last_name(path: &[u8]) -> Vec<u8> {
    let (_, name) = split_path(path);
    name.to_vec()
}
