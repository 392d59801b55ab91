//! Giving an open file a name, and taking one away.
//!
//! NTFS has calls that pass over the read-only flag and over readers of the old file. Elsewhere the older calls serve.

use std::fs::File;
use std::io;
use std::mem::offset_of;
use std::os::windows::ffi::OsStrExt;
use std::time::Duration;

use windows_sys::Wdk::Storage::FileSystem::{self as nt, FILE_RENAME_INFORMATION};
use windows_sys::Win32::Storage::FileSystem as win;

use super::Dir;
use super::attributes::set_read_only;
use super::errors::{is_denied, is_in_use, is_unsupported};
use super::handle::{Open, final_path, raw, reopen, set_info};
use super::names::{existing_name, new_name};
use crate::platform::attributes::OWNER_WRITES;
use crate::platform::{FileSystem, Kind, Stat};

/// The pauses double, so they add up to a little over a second.
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const RETRIES: u32 = 7;

impl Dir {
    /// Without `replace`, this fails if the name `to` is taken, in whichever letter case.
    pub(crate) fn rename(&self, from: &[u8], to: &[u8], replace: bool) -> io::Result<()> {
        self.move_to(from, self, to, replace)
    }

    /// The rename is written through to the disk.
    pub(super) fn move_to(&self, from: &[u8], folder: &Self, to: &[u8], replace: bool) -> io::Result<()> {
        let from = existing_name(from)?;
        retry_while_held(|| {
            let file = Open::existing(win::DELETE).with(nt::FILE_WRITE_THROUGH).at(self, &from)?;
            if replace { rename_over(&file, folder, to) } else { rename(&file, folder, to) }
        })
    }

    pub(crate) fn create_hard_link(&self, name: &[u8], original_dir: &Self, original: &[u8]) -> io::Result<()> {
        let file = original_dir.open_entry(original, 0)?;
        set_name(&file, nt::FileLinkInformation, 0, self, name)
    }

    /// Removes anything but a folder. Of a link to a folder, only the link goes.
    pub(crate) fn remove_file(&self, name: &[u8]) -> io::Result<()> {
        let file = retry_while_held(|| self.open_entry(name, win::DELETE))?;
        if Stat::of(&file)?.kind == Kind::Folder {
            return Err(io::ErrorKind::IsADirectory.into());
        }
        delete(&file)
    }
}

/// Virus scanners and indexers open each new file for a moment, and meanwhile it cannot be renamed or replaced.
fn retry_while_held<T>(attempt: impl Fn() -> io::Result<T>) -> io::Result<T> {
    for retry in 0..RETRIES {
        match attempt() {
            Err(error) if is_in_use(&error) || is_denied(&error) => std::thread::sleep(FIRST_PAUSE * 2u32.pow(retry)),
            other => return other,
        }
    }
    attempt()
}

/// Fails if the name is taken.
pub(super) fn rename(file: &File, folder: &Dir, name: &[u8]) -> io::Result<()> {
    set_name(file, nt::FileRenameInformation, 0, folder, name)
}

fn rename_over(file: &File, folder: &Dir, name: &[u8]) -> io::Result<()> {
    const REPLACE: u32 = nt::FILE_RENAME_REPLACE_IF_EXISTS;
    let flags = REPLACE | nt::FILE_RENAME_POSIX_SEMANTICS | nt::FILE_RENAME_IGNORE_READONLY_ATTRIBUTE;
    match set_name(file, nt::FileRenameInformationEx, flags, folder, name) {
        Err(error) if is_unsupported(&error) => {}
        other => return other,
    }
    let replace = || set_name(file, nt::FileRenameInformation, REPLACE, folder, name);
    match replace() {
        Err(error) if is_denied(&error) && folder.stat(name).is_ok_and(|old| is_read_only(&old)) => {}
        other => return other,
    }
    // The old file cannot be replaced while we have it open.
    let mark_old = |read_only| set_read_only(&folder.open_entry(name, win::FILE_WRITE_ATTRIBUTES)?, read_only);
    mark_old(false)?;
    let outcome = replace();
    if outcome.is_err() {
        let _ = mark_old(true);
    }
    outcome
}

/// A rename and a hard link take the same structure, which ends in the name.
fn set_name(file: &File, class: nt::FILE_INFORMATION_CLASS, flags: u32, folder: &Dir, name: &[u8]) -> io::Result<()> {
    let mut name = new_name(name)?;
    let mut root = raw(folder);
    if let Some(path) = path_on_server(folder) {
        name = [path, name].concat();
        root = std::ptr::null_mut();
    }
    let name_size = size_of_val(name.as_slice());
    let mut buffer = vec![0u64; (size_of::<FILE_RENAME_INFORMATION>() + name_size).div_ceil(size_of::<u64>())];
    let info = buffer.as_mut_ptr().cast::<FILE_RENAME_INFORMATION>();
    // SAFETY: the buffer is aligned, and has room for the structure and the name.
    unsafe {
        (*info).Anonymous.Flags = flags;
        (*info).RootDirectory = root;
        (*info).FileNameLength = name_size as u32;
        let name_field = info.byte_add(offset_of!(FILE_RENAME_INFORMATION, FileName)).cast::<u16>();
        name_field.copy_from_nonoverlapping(name.as_ptr(), name.len());
        set_info(file, class, buffer.as_slice())
    }
}

/// SMB takes no name that is relative to a folder. This is the folder's native path, which ends in a backslash.
fn path_on_server(folder: &Dir) -> Option<Vec<u16>> {
    if FileSystem::of(folder).ok()? != FileSystem::Network {
        return None;
    }
    let path = final_path(folder).ok()?.join("");
    let after_prefix = path.as_os_str().encode_wide().skip(r"\\?\".len());
    Some(r"\??\".encode_utf16().chain(after_prefix).collect())
}

/// The name by which the file was opened goes when the file is closed.
pub(super) fn delete(file: &File) -> io::Result<()> {
    let flags = win::FILE_DISPOSITION_FLAG_DELETE
        | win::FILE_DISPOSITION_FLAG_POSIX_SEMANTICS
        | win::FILE_DISPOSITION_FLAG_IGNORE_READONLY_ATTRIBUTE;
    // SAFETY: this is the structure of that class.
    match unsafe { set_info(file, nt::FileDispositionInformationEx, &win::FILE_DISPOSITION_INFO_EX { Flags: flags }) } {
        Err(error) if is_unsupported(&error) => {}
        other => return other,
    }
    // SAFETY: likewise.
    let mark =
        || unsafe { set_info(file, nt::FileDispositionInformation, &win::FILE_DISPOSITION_INFO { DeleteFile: true }) };
    if !is_read_only(&Stat::of(file)?) {
        return mark();
    }
    // The handle that sets the flag back must be open before the file is doomed.
    let flags_handle = reopen(file, win::FILE_WRITE_ATTRIBUTES)?;
    set_read_only(&flags_handle, false)?;
    let outcome = mark();
    // The file may have other names, or may have to stay.
    let _ = set_read_only(&flags_handle, true);
    outcome
}

fn is_read_only(stat: &Stat) -> bool {
    stat.mode & OWNER_WRITES == 0
}
