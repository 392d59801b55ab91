//! Kinds of file system, what each can be trusted with, and where they are mounted.
//!
//! A disk that is mounted in a folder is a junction, and so never lies inside what we scan or restore.

use std::io;
use std::os::windows::io::AsHandle;
use std::path::{Component, Path, PathBuf, Prefix};
use std::ptr::null_mut;

use windows_sys::Win32::Storage::FileSystem as win;

use super::Dir;
use super::errors::check;
use super::handle::{final_path, raw};
use super::names::{terminated, until_nul};
use crate::platform::{FileId, FileSystem};

/// What `GetDriveTypeW` says of a network drive.
const DRIVE_REMOTE: u32 = 4;

impl FileSystem {
    /// What is not known to be a local NTFS, ReFS or FAT may be a view of anything, and is trusted as a server is.
    pub(crate) fn of(file: impl AsHandle) -> io::Result<Self> {
        if !final_path(&file).is_ok_and(|path| is_on_local_drive(&path)) {
            return Ok(Self::Network);
        }
        Ok(match name_of_file_system(&file).unwrap_or_default().as_str() {
            "NTFS" | "ReFS" => Self::Native,
            "FAT" | "FAT32" | "exFAT" => Self::Fat,
            _ => Self::Network,
        })
    }
}

/// The kind of file system that holds the folder.
pub(crate) fn file_system(folder: &Path) -> io::Result<FileSystem> {
    FileSystem::of(Dir::open(folder)?)
}

/// A server calls its file system NTFS too, so only the path tells.
fn is_on_local_drive(final_path: &Path) -> bool {
    let Some(Component::Prefix(prefix)) = final_path.components().next() else { return false };
    let Prefix::VerbatimDisk(letter) = prefix.kind() else { return false };
    let root = terminated(format!("{}:\\", char::from(letter)));
    // SAFETY: the path ends in NUL.
    unsafe { win::GetDriveTypeW(root.as_ptr()) != DRIVE_REMOTE }
}

fn name_of_file_system(file: impl AsHandle) -> io::Result<String> {
    let mut name = [0; 64];
    let length = name.len() as u32;
    // SAFETY: the call is told the buffer's length, and skips the answers that are null.
    check(unsafe {
        win::GetVolumeInformationByHandleW(
            raw(&file),
            null_mut(),
            0,
            null_mut(),
            null_mut(),
            null_mut(),
            name.as_mut_ptr(),
            length,
        )
    })?;
    Ok(until_nul(&name).to_string_lossy().into_owned())
}

pub(super) fn is_volume_root(file: impl AsHandle) -> bool {
    final_path(file).is_ok_and(|path| path.parent().is_none())
}

impl Dir {
    /// Whether this file system is known to keep modes, owners, times and names as they are given.
    pub(crate) fn keeps_attributes(&self) -> bool {
        false
    }

    pub(crate) fn is_mount(&self) -> bool {
        is_volume_root(self)
    }

    pub(crate) fn has_mount_at(&self, _name: &[u8]) -> bool {
        false
    }

    pub(crate) fn is_kernel_mount(&self, _name: &[u8]) -> bool {
        false
    }
}

pub(crate) fn mount_points_under(_folder: &Path) -> Vec<PathBuf> {
    Vec::new()
}

/// The root of the volume that holds `path`, which need not exist. Where its drive is not there, that is `/`.
pub(crate) fn mount_point_of(path: &Path) -> PathBuf {
    let nearest = path.ancestors().find(|folder| folder.exists());
    nearest.and_then(|folder| volume_root(folder).ok()).unwrap_or_else(|| "/".into())
}

fn volume_root(path: &Path) -> io::Result<PathBuf> {
    let path = terminated(path);
    // The root is a part of the path, with at most one more backslash.
    let mut root = vec![0; path.len() + 1];
    // SAFETY: the path ends in NUL, and the call is told the buffer's length.
    check(unsafe { win::GetVolumePathNameW(path.as_ptr(), root.as_mut_ptr(), root.len() as u32) })?;
    Ok(until_nul(&root).into())
}

/// The number of the volume that holds `path`, or would hold it if it were made. `/` stands for the system's own.
pub(crate) fn device_of(path: &Path) -> Option<u64> {
    let path = if path == Path::new("/") { std::env::var_os("SystemRoot")?.into() } else { path.to_owned() };
    let nearest = path.ancestors().find_map(|folder| Dir::open(folder).ok())?;
    Some(FileId::of(nearest).ok()?.device)
}
