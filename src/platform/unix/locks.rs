//! Locks that the kernel drops however their process dies.

use std::fs::{File, TryLockError};
use std::io;

use super::Dir;

/// Locks a file until it is closed. Other processes can still read it.
pub(crate) fn lock_readable(file: &File) -> io::Result<()> {
    file.lock()
}

/// Whether another open file has the lock of [`lock_readable`].
pub(crate) fn is_locked(file: &File) -> bool {
    matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock))
}

impl Dir {
    /// The lock lasts until the folder is closed.
    pub(crate) fn try_lock(&self) -> Result<(), TryLockError> {
        self.file().try_lock()
    }
}
