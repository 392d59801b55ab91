//! Reading and setting modes, owners, times and extended attributes.

use std::fs::File;
use std::io;

use rustix::fs::{self, AtFlags, Gid, Mode, Timespec, Timestamps, Uid, XattrFlags};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use super::{Dir, FileSystem, FileTime, Kind, Stat};

const ACCESS_ACL: &[u8] = b"system.posix_acl_access";
const DEFAULT_ACL: &[u8] = b"system.posix_acl_default";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Xattr {
    pub name: Vec<u8>,
    pub value: Vec<u8>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attributes {
    pub mode: u32,
    pub uid: u32,
    pub gid: u32,
    pub mtime: FileTime,
    /// Sorted by name. ACLs are among them.
    pub xattrs: Vec<Xattr>,
}

impl Xattr {
    /// Only root may set it.
    pub fn is_privileged(&self) -> bool {
        self.name.starts_with(b"security.") || self.name.starts_with(b"trusted.")
    }

    /// The system gives such attributes to every new file, as it does SELinux labels and NFS ACLs.
    fn is_automatic(&self) -> bool {
        let prefixes: [&[u8]; 4] = [b"user.", b"trusted.", b"system.posix_acl_", b"security.capability"];
        !prefixes.iter().any(|prefix| self.name.starts_with(prefix))
    }
}

pub fn xattrs_of(file: &File) -> io::Result<Vec<Xattr>> {
    read_xattrs(|buffer| fs::flistxattr(file, buffer), |name, buffer| fs::fgetxattr(file, name, buffer))
}

impl Dir {
    pub fn xattrs_of(&self, name: &[u8]) -> io::Result<Vec<Xattr>> {
        let path = self.path_to(name);
        read_xattrs(|buffer| fs::llistxattr(&path, buffer), |name, buffer| fs::lgetxattr(&path, name, buffer))
    }

    /// Whether new children inherit an ACL.
    pub fn passes_on_acl(&self) -> bool {
        *self.passes_on_acl.get_or_init(|| fs::fgetxattr_query(self, DEFAULT_ACL).is_ok())
    }
}

fn read_xattrs(
    list: impl Fn(&mut [u8]) -> Result<usize, Errno>,
    get: impl Fn(&[u8], &mut [u8]) -> Result<usize, Errno>,
) -> io::Result<Vec<Xattr>> {
    let names = match sized(list) {
        Err(Errno::NOTSUP | Errno::NOSYS) => return Ok(Vec::new()),
        other => other?,
    };
    let mut xattrs = Vec::new();
    for name in names.split(|&byte| byte == 0).filter(|name| !name.is_empty()) {
        match sized(|buffer| get(name, buffer)) {
            Ok(value) => xattrs.push(Xattr { name: name.to_vec(), value }),
            Err(Errno::NODATA | Errno::NOTSUP) => {}
            Err(error) => return Err(error.into()),
        }
    }
    xattrs.sort();
    Ok(xattrs)
}

/// Tries a small buffer first, since the kernel allocates as much as it is offered.
fn sized(call: impl Fn(&mut [u8]) -> Result<usize, Errno>) -> Result<Vec<u8>, Errno> {
    const KERNEL_LIMIT: usize = 64 * 1024;
    let fetch = |buffer: &mut [u8]| call(buffer).map(|length| buffer[..length].to_vec());
    match fetch(&mut [0; 256]) {
        Err(Errno::RANGE) => fetch(&mut vec![0; KERNEL_LIMIT]),
        outcome => outcome,
    }
}

impl Attributes {
    pub fn new(stat: &Stat, xattrs: Vec<Xattr>) -> Self {
        Self { mode: stat.mode, uid: stat.uid, gid: stat.gid, mtime: stat.mtime, xattrs }
    }

    /// Sets all that it can on an open file or folder, and returns the first failure. An owner or attribute that
    /// only root may give is no failure, and makes the result false. `may_have_acl` says that the file could carry an
    /// ACL that is not its own.
    pub fn apply(&self, file: &File, may_have_acl: bool) -> io::Result<bool> {
        let current = Stat::of(file)?;
        let (mode, owned) = self.set_owner(&current, |uid, gid| fs::fchown(file, uid, gid));
        if may_have_acl {
            for acl in [ACCESS_ACL, DEFAULT_ACL] {
                let _ = fs::fremovexattr(file, acl);
            }
        }
        let xattrs = self.set_xattrs(|xattr| fs::fsetxattr(file, &xattr.name, &xattr.value, XattrFlags::empty()));
        let mode = set_mode(file, self.without_lost_acl(mode, &xattrs).bits());
        let times = fs::futimens(file, &timestamps(self.mtime));
        conclude(owned, xattrs, mode, times)
    }

    /// The same where the file system has no modes or owners.
    pub fn apply_without_mode(&self, file: &File) -> io::Result<bool> {
        let xattrs = self.set_xattrs(|xattr| fs::fsetxattr(file, &xattr.name, &xattr.value, XattrFlags::empty()));
        self.mtime.set_as_mtime(file)?;
        xattrs
    }

    /// The same for a symlink or special file, which cannot be opened.
    pub fn apply_at(&self, dir: &Dir, name: &[u8]) -> io::Result<bool> {
        let current = dir.stat(name)?;
        let (mode, owned) =
            self.set_owner(&current, |uid, gid| fs::chownat(dir, name, uid, gid, AtFlags::SYMLINK_NOFOLLOW));
        let path = dir.path_to(name);
        if dir.passes_on_acl() {
            let _ = fs::lremovexattr(&path, ACCESS_ACL);
        }
        let xattrs = self.set_xattrs(|xattr| fs::lsetxattr(&path, &xattr.name, &xattr.value, XattrFlags::empty()));
        let mode = match current.kind {
            Kind::Symlink => Ok(()),
            _ => chmod_without_following(dir, name, self.without_lost_acl(mode, &xattrs)),
        };
        let times = fs::utimensat(dir, name, &timestamps(self.mtime), AtFlags::SYMLINK_NOFOLLOW);
        conclude(owned, xattrs, mode, times)
    }

    /// Those of `found` that someone has added.
    pub fn surplus_xattrs<'a>(&'a self, found: &'a [Xattr]) -> impl Iterator<Item = &'a Xattr> {
        found.iter().filter(|xattr| !xattr.is_automatic() && self.xattrs.iter().all(|own| own.name != xattr.name))
    }

    pub fn remove_surplus_xattrs(&self, dir: &Dir, name: &[u8]) -> io::Result<()> {
        for xattr in self.surplus_xattrs(&dir.xattrs_of(name)?) {
            fs::lremovexattr(dir.path_to(name), &xattr.name)?;
        }
        Ok(())
    }

    /// The mode for a file that has this owner and group. One that keeps ours must not run as us, or open to our group.
    pub fn mode_under(&self, uid: u32, gid: u32) -> u32 {
        let mut mode = self.mode;
        if uid != self.uid {
            mode &= !libc::S_ISUID;
        }
        if gid != self.gid {
            let beyond_others = 0o070 & !(self.mode << 3);
            mode &= !(libc::S_ISGID | beyond_others);
        }
        mode
    }

    /// Returns the mode to set, and whether the owner and group were given.
    fn set_owner(
        &self,
        current: &Stat,
        chown: impl Fn(Option<Uid>, Option<Gid>) -> Result<(), Errno>,
    ) -> (u32, io::Result<bool>) {
        if (current.uid, current.gid) == (self.uid, self.gid) {
            return (self.mode, Ok(true));
        }
        let uid = Uid::from_raw_unchecked(self.uid);
        let gid = Gid::from_raw_unchecked(self.gid);
        let Err(error) = chown(Some(uid), Some(gid)) else { return (self.mode, Ok(true)) };
        let group = if chown(None, Some(gid)).is_ok() { self.gid } else { current.gid };
        let refused = matches!(error, Errno::PERM | Errno::INVAL | Errno::NOTSUP | Errno::ACCESS);
        (self.mode_under(current.uid, group), if refused { Ok(false) } else { Err(error.into()) })
    }

    /// False if a privileged one was refused.
    fn set_xattrs(&self, set: impl Fn(&Xattr) -> Result<(), Errno>) -> io::Result<bool> {
        // An ACL sets the mode too, which could take away the right to set the others.
        let (acls, others): (Vec<_>, Vec<_>) = self.xattrs.iter().partition(|xattr| xattr.name == ACCESS_ACL);
        let mut outcome = Ok(true);
        for xattr in others.into_iter().chain(acls) {
            match set(xattr) {
                Err(Errno::PERM | Errno::ACCESS) if xattr.is_privileged() => outcome = outcome.and(Ok(false)),
                Err(error) => {
                    let name = String::from_utf8_lossy(&xattr.name);
                    outcome = outcome.and(Err(io::Error::other(format!("extended attribute {name}: {error}"))));
                }
                Ok(()) => {}
            }
        }
        outcome
    }

    /// With an ACL the group bits are its mask. Without it, they would open the file to the whole group.
    fn without_lost_acl(&self, mode: u32, xattrs: &io::Result<bool>) -> Mode {
        let lost = xattrs.is_err() && self.xattrs.iter().any(|xattr| xattr.name == ACCESS_ACL);
        Mode::from_raw_mode(if lost { mode & !0o070 } else { mode })
    }
}

/// The first failure, or whether root's rights were enough or not needed.
fn conclude(
    owned: io::Result<bool>,
    xattrs: io::Result<bool>,
    mode: io::Result<()>,
    times: Result<(), Errno>,
) -> io::Result<bool> {
    let has_owner = owned?;
    let has_xattrs = xattrs?;
    mode?;
    times?;
    Ok(has_owner && has_xattrs)
}

/// FAT has no modes, so a refusal there is no failure.
pub fn set_mode(file: &File, mode: u32) -> io::Result<()> {
    match fs::fchmod(file, Mode::from_raw_mode(mode)) {
        Err(Errno::PERM | Errno::NOTSUP) if FileSystem::of(file)? == FileSystem::Fat => Ok(()),
        other => Ok(other?),
    }
}

fn chmod_without_following(dir: &Dir, name: &[u8], mode: Mode) -> io::Result<()> {
    use std::os::fd::{AsFd, AsRawFd};
    let name = std::ffi::CString::new(name)?;
    // SAFETY: the descriptor is open and the name ends in NUL. Only libc offers the flag on older kernels.
    match unsafe { libc::fchmodat(dir.as_fd().as_raw_fd(), name.as_ptr(), mode.bits(), libc::AT_SYMLINK_NOFOLLOW) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

impl FileTime {
    pub fn set_as_mtime(self, file: &File) -> io::Result<()> {
        Ok(fs::futimens(file, &timestamps(self))?)
    }
}

fn timestamps(mtime: FileTime) -> Timestamps {
    Timestamps {
        // File systems built on libfuse 2, such as bindfs, ignore a call that omits one of the two times.
        last_access: Timespec { tv_sec: 0, tv_nsec: fs::UTIME_NOW },
        last_modification: Timespec { tv_sec: mtime.seconds, tv_nsec: mtime.nanos.into() },
    }
}
