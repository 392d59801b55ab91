//! Extended attributes, and how they are read. ACLs are among them.

use std::fs::File;
use std::io;

use rustix::fs;
use rustix::io::Errno;

use super::{Dir, os};
use crate::platform::Xattr;

pub(super) const ACCESS_ACL: &[u8] = b"system.posix_acl_access";
pub(super) const DEFAULT_ACL: &[u8] = b"system.posix_acl_default";
/// Linux allows no longer value, and no longer list of names.
const USUAL_MAX_SIZE: usize = 64 * 1024;
/// A resource fork on macOS may have any size. This is more than a snapshot takes.
const MAX_SIZE: usize = 16 << 20;

impl Xattr {
    pub(super) fn is_access_acl(&self) -> bool {
        self.name == ACCESS_ACL
    }
}

/// The extended attributes of an open file, sorted by name.
pub fn xattrs_of(file: &File) -> io::Result<Vec<Xattr>> {
    read_all(|buffer| fs::flistxattr(file, buffer), |name, buffer| fs::fgetxattr(file, name, buffer))
}

impl Dir {
    /// The extended attributes of a child, sorted by name.
    pub(crate) fn xattrs_of(&self, name: &[u8]) -> io::Result<Vec<Xattr>> {
        let path = os::dir::path_to(self, name)?;
        read_all(|buffer| fs::llistxattr(&path, buffer), |name, buffer| fs::lgetxattr(&path, name, buffer))
    }

    /// Whether new children inherit an ACL.
    pub(crate) fn passes_on_acl(&self) -> bool {
        *self.passes_on_acl.get_or_init(|| fs::fgetxattr_query(self, DEFAULT_ACL).is_ok())
    }
}

fn read_all(
    list_names: impl Fn(&mut [u8]) -> Result<usize, Errno>,
    get_value: impl Fn(&[u8], &mut [u8]) -> Result<usize, Errno>,
) -> io::Result<Vec<Xattr>> {
    let names = match read_into_vec(list_names) {
        Ok(names) => names,
        Err(Errno::NOTSUP | Errno::NOSYS) => return Ok(Vec::new()),
        Err(error) => return Err(error.into()),
    };
    let mut xattrs = Vec::new();
    for name in names.split(|&byte| byte == 0).filter(|name| !name.is_empty()) {
        match read_into_vec(|buffer| get_value(name, buffer)) {
            Ok(value) => xattrs.push(Xattr { name: name.to_vec(), value }),
            // It was removed meanwhile, or the file system lists names that it cannot read.
            Err(os::dir::NO_SUCH_XATTR | Errno::NOTSUP) => {}
            Err(error) => return Err(error.into()),
        }
    }
    xattrs.sort();
    Ok(xattrs)
}

/// Tries a small buffer first, since the kernel allocates as much as it is offered.
fn read_into_vec(read: impl Fn(&mut [u8]) -> Result<usize, Errno>) -> Result<Vec<u8>, Errno> {
    if let Some(value) = read_whole(&read, &mut [0; 256])? {
        return Ok(value);
    }
    for size in [USUAL_MAX_SIZE, MAX_SIZE] {
        if let Some(value) = read_whole(&read, &mut vec![0; size + 1])? {
            return Ok(value);
        }
    }
    Err(Errno::TOOBIG)
}

/// Returns `None` if the buffer may have been too small. macOS then cuts a resource fork short, and gives no error.
fn read_whole(read: impl Fn(&mut [u8]) -> Result<usize, Errno>, buffer: &mut [u8]) -> Result<Option<Vec<u8>>, Errno> {
    match read(buffer) {
        Ok(length) if length < buffer.len() => Ok(Some(buffer[..length].to_vec())),
        Ok(_) | Err(Errno::RANGE) => Ok(None),
        Err(error) => Err(error),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_that_the_system_cuts_short_in_silence_is_read_whole_or_not_at_all() {
        let read = |size: usize| read_into_vec(|buffer| Ok(size.min(buffer.len()))).map(|value| value.len());
        for size in [0, 255, 256, 257, USUAL_MAX_SIZE, USUAL_MAX_SIZE + 1, MAX_SIZE] {
            assert_eq!(read(size), Ok(size));
        }
        assert_eq!(read(MAX_SIZE + 1), Err(Errno::TOOBIG));
    }
}
