//! Reads and sets what Windows has of a path's attributes: its time, and its read-only and hidden flags.
//!
//! A snapshot has the first flag in the mode, and the second as an extended attribute.

use std::fs::File;
use std::io;

use windows_sys::Wdk::Storage::FileSystem as nt;
use windows_sys::Win32::Storage::FileSystem::{self as win, FILE_BASIC_INFO};

use super::Dir;
use super::errors::is_denied;
use super::file_system::is_volume_root;
use super::handle::{basic_info, reopen, set_info};
use crate::platform::attributes::OWNER_WRITES;
use crate::platform::{Attributes, FileTime, Kind, Xattr};

/// The flags that a program can set. The others describe the file, and may not be passed back.
const SETTABLE: u32 = win::FILE_ATTRIBUTE_ARCHIVE
    | win::FILE_ATTRIBUTE_HIDDEN
    | win::FILE_ATTRIBUTE_NOT_CONTENT_INDEXED
    | win::FILE_ATTRIBUTE_NO_SCRUB_DATA
    | win::FILE_ATTRIBUTE_OFFLINE
    | win::FILE_ATTRIBUTE_PINNED
    | win::FILE_ATTRIBUTE_READONLY
    | win::FILE_ATTRIBUTE_SYSTEM
    | win::FILE_ATTRIBUTE_TEMPORARY
    | win::FILE_ATTRIBUTE_UNPINNED;

pub fn xattrs_of(file: &File) -> io::Result<Vec<Xattr>> {
    let flags = basic_info(file)?.FileAttributes;
    // Linux allows a symlink no such attribute. The root of a disk is always hidden, and a restored copy must not be.
    let is_hidden =
        flags & win::FILE_ATTRIBUTE_HIDDEN != 0 && Kind::of(file, flags)? != Kind::Symlink && !is_volume_root(file);
    Ok(if is_hidden { vec![Xattr::hidden()] } else { Vec::new() })
}

impl Dir {
    pub(crate) fn xattrs_of(&self, name: &[u8]) -> io::Result<Vec<Xattr>> {
        xattrs_of(&self.open_entry(name, 0)?)
    }

    /// Whether new children inherit an ACL that a restore must remove. Here they are meant to keep it.
    pub(crate) fn passes_on_acl(&self) -> bool {
        false
    }
}

impl Attributes {
    /// Returns `Ok(false)` if there are extended attributes that Windows has no place for.
    pub fn apply(&self, file: &File, _may_have_acl: bool) -> io::Result<bool> {
        self.apply_without_mode(file)
    }

    /// Of the mode, only whether the owner may write is kept.
    pub(crate) fn apply_without_mode(&self, file: &File) -> io::Result<bool> {
        let hidden = Xattr::hidden();
        if let Some(mode) = self.mode() {
            set_mode(file, mode)?;
        }
        if self.xattrs().contains(&hidden) {
            set_flag(file, win::FILE_ATTRIBUTE_HIDDEN, true)?;
        }
        self.mtime.set_as_mtime(file)?;
        Ok(self.xattrs().iter().all(|xattr| *xattr == hidden))
    }

    /// As [`Attributes::apply`], for a symlink.
    pub(crate) fn apply_at(&self, dir: &Dir, name: &[u8]) -> io::Result<bool> {
        self.mtime.set_as_mtime(&dir.open_entry(name, win::FILE_WRITE_ATTRIBUTES)?)?;
        Ok(self.xattrs().is_empty())
    }

    pub(crate) fn remove_surplus_xattrs(&self, dir: &Dir, name: &[u8]) -> io::Result<()> {
        if self.surplus_xattrs(&dir.xattrs_of(name)?).next().is_none() {
            return Ok(());
        }
        set_flag(&dir.open_entry(name, win::FILE_WRITE_ATTRIBUTES)?, win::FILE_ATTRIBUTE_HIDDEN, false)
    }
}

impl FileTime {
    pub(crate) fn set_as_mtime(self, file: &File) -> io::Result<()> {
        set_basic_info(file, &FILE_BASIC_INFO { LastWriteTime: self.to_ticks()?, ..FILE_BASIC_INFO::default() })
    }
}

/// Makes a file read-only unless its owner may write. A folder stays as it is.
pub(crate) fn set_mode(file: &File, mode: u32) -> io::Result<()> {
    if basic_info(file)?.FileAttributes & win::FILE_ATTRIBUTE_DIRECTORY != 0 {
        return Ok(());
    }
    set_read_only(file, mode & OWNER_WRITES == 0)
}

pub(super) fn set_read_only(file: &File, is_read_only: bool) -> io::Result<()> {
    set_flag(file, win::FILE_ATTRIBUTE_READONLY, is_read_only)
}

fn set_flag(file: &File, flag: u32, is_set: bool) -> io::Result<()> {
    let current = basic_info(file)?.FileAttributes & SETTABLE;
    let wanted = if is_set { current | flag } else { current & !flag };
    if wanted == current {
        return Ok(());
    }
    // Zero would leave the flags as they are.
    let flags = if wanted == 0 { win::FILE_ATTRIBUTE_NORMAL } else { wanted };
    set_basic_info(file, &FILE_BASIC_INFO { FileAttributes: flags, ..FILE_BASIC_INFO::default() })
}

/// Fields that are zero are left as they are.
fn set_basic_info(file: &File, info: &FILE_BASIC_INFO) -> io::Result<()> {
    // SAFETY: this is the structure of that class.
    let set = |file: &File| unsafe { set_info(file, nt::FileBasicInformation, info) };
    // A handle that has written stamps the file when it is closed, unless the time was set through that very handle.
    match set(file) {
        Err(error) if is_denied(&error) => set(&reopen(file, win::FILE_WRITE_ATTRIBUTES)?),
        other => other,
    }
}
