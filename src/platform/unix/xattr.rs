//! Extended attributes, and how they are read. ACLs are among them.

use std::fs::File;
use std::io;

use rustix::fs;
use rustix::io::Errno;

use super::Dir;
use crate::platform::Xattr;

pub(super) const ACCESS_ACL: &[u8] = b"system.posix_acl_access";
pub(super) const DEFAULT_ACL: &[u8] = b"system.posix_acl_default";
/// The kernel allows no longer value, and no longer list of names.
const MAX_SIZE: usize = 64 * 1024;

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
        let path = self.path_to(name);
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
            Err(Errno::NODATA | Errno::NOTSUP) => {}
            Err(error) => return Err(error.into()),
        }
    }
    xattrs.sort();
    Ok(xattrs)
}

/// Tries a small buffer first, since the kernel allocates as much as it is offered.
fn read_into_vec(read: impl Fn(&mut [u8]) -> Result<usize, Errno>) -> Result<Vec<u8>, Errno> {
    let mut small = [0; 256];
    match read(&mut small) {
        Ok(length) => return Ok(small[..length].to_vec()),
        Err(Errno::RANGE) => {}
        Err(error) => return Err(error),
    }
    let mut large = vec![0; MAX_SIZE];
    let length = read(&mut large)?;
    Ok(large[..length].to_vec())
}
