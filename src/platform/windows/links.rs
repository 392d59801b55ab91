//! Symlinks and junctions. A snapshot has both as symlinks, with `/` in their targets.

use std::io;
use std::os::windows::fs::{symlink_dir, symlink_file};
use std::path::{Component, Path, PathBuf, Prefix};

use windows_sys::Win32::Foundation::ERROR_PRIVILEGE_NOT_HELD;

use super::errors::is_any_of;
use super::handle::final_path;
use super::names::{existing_name, new_name};
use super::paths::without_verbatim_prefix;
use super::{Dir, os_name, os_path, path_bytes};
use crate::platform::Kind;

impl Dir {
    pub(crate) fn read_link(&self, name: &[u8]) -> io::Result<Vec<u8>> {
        existing_name(name)?;
        let target = final_path(self)?.join(os_name(name)).read_link()?;
        Ok(path_bytes(&without_verbatim_prefix(target)).into_owned())
    }

    pub(crate) fn create_symlink(&self, name: &[u8], target: &[u8]) -> io::Result<()> {
        new_name(name)?;
        if *path_bytes(&os_path(target)) != *target {
            return Err(unsupported("Windows would read its target as another path"));
        }
        let backslashed: Vec<u8> = target.iter().map(|&byte| if byte == b'/' { b'\\' } else { byte }).collect();
        let target = PathBuf::from(&os_name(&backslashed));
        let folder = final_path(self)?;
        let link = folder.join(os_name(name));
        let created =
            if is_local_folder(&folder.join(&target)) { symlink_dir(target, link) } else { symlink_file(target, link) };
        match created {
            Err(error) if is_any_of(&error, &[ERROR_PRIVILEGE_NOT_HELD]) => {
                return Err(unsupported(
                    "Windows lets only an administrator make a symlink, or anyone in Developer Mode",
                ));
            }
            other => other?,
        }
        // Wine reports success and makes nothing.
        if self.stat_if_present(name)?.is_none_or(|stat| stat.kind != Kind::Symlink) {
            return Err(unsupported("no symlink was made"));
        }
        Ok(())
    }
}

/// A link must say whether it leads to a folder. A server is never asked, since that would send it our credentials.
fn is_local_folder(path: &Path) -> bool {
    let Some(Component::Prefix(prefix)) = path.components().next() else { return false };
    let is_on_drive = matches!(prefix.kind(), Prefix::Disk(_) | Prefix::VerbatimDisk(_));
    is_on_drive && path.symlink_metadata().is_ok_and(|metadata| metadata.is_dir())
}

fn unsupported(why: &str) -> io::Error {
    io::Error::new(io::ErrorKind::Unsupported, why)
}
