//! Gives a file its recorded owner, extended attributes, mode and time.
//!
//! They are set in that order, because a change of owner clears capabilities and the set-user-id bit, and the final
//! mode may forbid setting extended attributes.

use std::ffi::CString;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd};

use rustix::fs::{self, AtFlags, Gid, Timespec, Timestamps, Uid, XattrFlags};
use rustix::io::Errno;

use super::os;
use super::permissions::to_mode;
use super::xattr::{ACCESS_ACL, DEFAULT_ACL};
use crate::platform::attributes::GROUP_BITS;
use crate::platform::{Attributes, Dir, FileTime, Kind, Stat, UnixAttributes, Xattr, set_mode};

impl Attributes {
    /// Sets all that it can on an open file or folder, and then returns the first failure.
    ///
    /// An owner or attribute that only root may give is no failure, but the result is then `Ok(false)`.
    /// `may_have_acl` says that the file could carry an ACL that is not its own, which is then removed.
    pub fn apply(&self, file: &File, may_have_acl: bool) -> io::Result<bool> {
        let mut failures = Failures::default();
        if let Some(unix) = &self.unix {
            let current = Stat::of(file)?;
            let mode = set_owner(unix, &current, &mut failures, |uid, gid| fs::fchown(file, uid, gid));
            if may_have_acl {
                let _ = fs::fremovexattr(file, ACCESS_ACL);
                let _ = fs::fremovexattr(file, DEFAULT_ACL);
            }
            set_xattrs(&unix.xattrs, &mut failures, |xattr| set_xattr(file, xattr));
            failures.note(set_mode(file, mode_without_lost_acl(mode, unix, &failures)));
        }
        failures.note(self.mtime.set_as_mtime(file));
        failures.into_result()
    }

    /// As [`Attributes::apply`], on a file system that has no modes or owners.
    pub(crate) fn apply_without_mode(&self, file: &File) -> io::Result<bool> {
        let mut failures = Failures::default();
        set_xattrs(self.xattrs(), &mut failures, |xattr| set_xattr(file, xattr));
        self.mtime.set_as_mtime(file)?;
        failures.into_result()
    }

    /// As [`Attributes::apply`], for a symlink or a special file, which cannot be opened.
    pub(crate) fn apply_at(&self, dir: &Dir, name: &[u8]) -> io::Result<bool> {
        const NOFOLLOW: AtFlags = AtFlags::SYMLINK_NOFOLLOW;
        let mut failures = Failures::default();
        if let Some(unix) = &self.unix {
            let current = dir.stat(name)?;
            let mode = set_owner(unix, &current, &mut failures, |uid, gid| fs::chownat(dir, name, uid, gid, NOFOLLOW));
            let path = os::dir::path_to(dir, name)?;
            if dir.passes_on_acl() {
                let _ = fs::lremovexattr(&path, ACCESS_ACL);
            }
            let set = |xattr: &Xattr| fs::lsetxattr(&path, &xattr.name, &xattr.value, XattrFlags::empty());
            set_xattrs(&unix.xattrs, &mut failures, set);
            if current.kind != Kind::Symlink {
                failures.note(set_mode_at(dir, name, mode_without_lost_acl(mode, unix, &failures)));
            }
        }
        let times = fs::utimensat(dir, name, &timestamps(self.mtime), NOFOLLOW);
        failures.note(times.map_err(io::Error::from));
        failures.into_result()
    }

    pub(crate) fn remove_surplus_xattrs(&self, dir: &Dir, name: &[u8]) -> io::Result<()> {
        let found = dir.xattrs_of(name)?;
        for xattr in self.surplus_xattrs(&found) {
            fs::lremovexattr(os::dir::path_to(dir, name)?, &xattr.name)?;
        }
        Ok(())
    }
}

/// What has gone wrong so far with one file's attributes.
#[derive(Default)]
struct Failures {
    first_error: Option<io::Error>,
    /// Something was refused that only root may do.
    needs_root: bool,
    has_failed_xattr: bool,
}

impl Failures {
    fn note(&mut self, result: io::Result<()>) {
        if self.first_error.is_none() {
            self.first_error = result.err();
        }
    }

    fn into_result(self) -> io::Result<bool> {
        match self.first_error {
            Some(error) => Err(error),
            None => Ok(!self.needs_root),
        }
    }
}

/// Sets the owner and group, or else the group alone. Returns the mode that is safe under those that the file then has.
fn set_owner(
    wanted: &UnixAttributes,
    current: &Stat,
    failures: &mut Failures,
    chown: impl Fn(Option<Uid>, Option<Gid>) -> Result<(), Errno>,
) -> u32 {
    if current.uid == wanted.uid && current.gid == wanted.gid {
        return wanted.mode;
    }
    let uid = Uid::from_raw_unchecked(wanted.uid);
    let gid = Gid::from_raw_unchecked(wanted.gid);
    match chown(Some(uid), Some(gid)) {
        Ok(()) => return wanted.mode,
        Err(Errno::PERM | Errno::INVAL | Errno::NOTSUP | Errno::ACCESS) => failures.needs_root = true,
        Err(error) => failures.note(Err(error.into())),
    }
    let group = if chown(None, Some(gid)).is_ok() { wanted.gid } else { current.gid };
    wanted.mode_under(current.uid, group)
}

fn set_xattr(file: &File, xattr: &Xattr) -> Result<(), Errno> {
    fs::fsetxattr(file, &xattr.name, &xattr.value, XattrFlags::empty())
}

fn set_xattrs(xattrs: &[Xattr], failures: &mut Failures, set: impl Fn(&Xattr) -> Result<(), Errno>) {
    // The ACL goes last: it sets the mode too, which could take away the right to set the others.
    let others = xattrs.iter().filter(|xattr| !xattr.is_access_acl());
    let acls = xattrs.iter().filter(|xattr| xattr.is_access_acl());
    for xattr in others.chain(acls) {
        // Another system would take Linux's ACL for an ordinary attribute, and not enforce it.
        let is_foreign_acl = xattr.is_access_acl() && !os::dir::HAS_POSIX_ACLS;
        let outcome = if is_foreign_acl { Err(Errno::NOTSUP) } else { set(xattr) };
        match outcome {
            Ok(()) => {}
            Err(Errno::PERM | Errno::ACCESS) if xattr.is_privileged() => failures.needs_root = true,
            Err(error) => {
                let name = String::from_utf8_lossy(&xattr.name);
                failures.has_failed_xattr = true;
                failures.note(Err(io::Error::other(format!("extended attribute {name}: {error}"))));
            }
        }
    }
}

/// With an ACL, the group bits are its mask. If the ACL may be missing, they would open the file to the whole group.
fn mode_without_lost_acl(mode: u32, wanted: &UnixAttributes, failures: &Failures) -> u32 {
    let may_lack_acl = failures.has_failed_xattr && wanted.xattrs.iter().any(Xattr::is_access_acl);
    if may_lack_acl { mode & !GROUP_BITS } else { mode }
}

/// Sets the mode of a child without following a symlink. Only libc offers that on older kernels.
fn set_mode_at(dir: &Dir, name: &[u8], mode: u32) -> io::Result<()> {
    let name = CString::new(name)?;
    let mode = to_mode(mode).bits();
    // SAFETY: the descriptor is open, and the name ends in NUL.
    let status = unsafe { libc::fchmodat(dir.as_fd().as_raw_fd(), name.as_ptr(), mode, libc::AT_SYMLINK_NOFOLLOW) };
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

impl FileTime {
    pub(crate) fn set_as_mtime(self, file: &File) -> io::Result<()> {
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
