//! Locks that the system drops however their process dies.

use std::fs::{File, TryLockError};
use std::io;
use std::os::windows::io::{FromRawHandle, OwnedHandle};
use std::ptr;

use windows_sys::Win32::Foundation::{ERROR_ALREADY_EXISTS, ERROR_LOCK_VIOLATION};
use windows_sys::Win32::Storage::FileSystem as win;
use windows_sys::Win32::System::IO::OVERLAPPED;
use windows_sys::Win32::System::Threading::CreateEventW;

use super::Dir;
use super::errors::{check, is_any_of, is_denied};
use super::handle::raw;
use super::names::terminated;
use crate::platform::FileId;

/// Nobody else can read a locked range, so the lock is on a byte far past any content.
const LOCKED_BYTE: u32 = 1 << 30;

/// Locks a small file until it is closed. Other processes can still read it.
pub(crate) fn lock_readable(file: &File) -> io::Result<()> {
    lock_byte(file, win::LOCKFILE_EXCLUSIVE_LOCK)
}

/// Whether another open file has the lock of [`lock_readable`].
pub(crate) fn is_locked(file: &File) -> bool {
    lock_byte(file, win::LOCKFILE_FAIL_IMMEDIATELY).is_err_and(|error| is_any_of(&error, &[ERROR_LOCK_VIOLATION]))
}

fn lock_byte(file: &File, flags: u32) -> io::Result<()> {
    let mut position = OVERLAPPED::default();
    position.Anonymous.Anonymous.Offset = LOCKED_BYTE;
    // SAFETY: the handle is open and synchronous, so the call is over when it returns.
    check(unsafe { win::LockFileEx(raw(file), flags, 0, 1, 0, &mut position) })
}

impl Dir {
    /// The lock lasts until the folder is closed, and holds on this machine only.
    ///
    /// Windows locks no folder. What stands for the lock is an event that is named after it, and that only one can create.
    pub(crate) fn try_lock(&self) -> Result<(), TryLockError> {
        let id = FileId::of(self).map_err(TryLockError::Error)?;
        let name = terminated(format!(r"Global\arius-run-{:x}-{:x}", id.device, id.inode));
        // SAFETY: the name ends in NUL.
        let event = unsafe { CreateEventW(ptr::null(), 0, 0, name.as_ptr()) };
        let error = io::Error::last_os_error();
        if event.is_null() {
            // An event that we may not open is another user's.
            return Err(if is_denied(&error) { TryLockError::WouldBlock } else { TryLockError::Error(error) });
        }
        // SAFETY: the handle is new, and nothing else owns it.
        let event = unsafe { OwnedHandle::from_raw_handle(event) };
        if is_any_of(&error, &[ERROR_ALREADY_EXISTS]) {
            return Err(TryLockError::WouldBlock);
        }
        self.lock.get_or_init(|| event);
        Ok(())
    }
}
