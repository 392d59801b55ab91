//! What the system's error numbers mean, and how its calls report them.

use std::io;

use windows_sys::Win32::Foundation::{self as win, NTSTATUS};
use windows_sys::core::BOOL;

/// For a call that returns zero on failure.
pub(super) fn check(result: BOOL) -> io::Result<()> {
    if result == 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// For a call of the native API.
pub(super) fn check_status(status: NTSTATUS) -> io::Result<()> {
    if status >= 0 {
        return Ok(());
    }
    // SAFETY: the call only looks up a number.
    let code = unsafe { win::RtlNtStatusToDosError(status) };
    Err(io::Error::from_raw_os_error(code as i32))
}

pub(super) fn is_any_of(error: &io::Error, codes: &[u32]) -> bool {
    error.raw_os_error().is_some_and(|code| codes.contains(&(code as u32)))
}

pub(crate) fn not_found() -> io::Error {
    io::Error::from_raw_os_error(win::ERROR_FILE_NOT_FOUND as i32)
}

/// Whether the error of opening a folder says that no real folder leads there.
pub(crate) fn is_absence(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
}

/// Whether the error means a bad sector, or a block that fails the file system's own checksum.
pub(crate) fn is_bad_medium(error: &io::Error) -> bool {
    const CODES: [u32; 7] = [
        win::ERROR_CRC,
        win::ERROR_DATA_CHECKSUM_ERROR,
        win::ERROR_DEVICE_HARDWARE_ERROR,
        win::ERROR_FILE_CORRUPT,
        win::ERROR_IO_DEVICE,
        win::ERROR_READ_FAULT,
        win::ERROR_SECTOR_NOT_FOUND,
    ];
    is_any_of(error, &CODES)
}

/// Whether the error of making a new name, in a folder that exists, means that the name was refused.
pub(crate) fn is_refused_name(error: &io::Error) -> bool {
    is_any_of(error, &[win::ERROR_INVALID_NAME, win::ERROR_BAD_PATHNAME, win::ERROR_FILENAME_EXCED_RANGE])
}

/// Whether the file system, or this version of Windows, lacks the call.
pub(super) fn is_unsupported(error: &io::Error) -> bool {
    const CODES: [u32; 4] = [
        win::ERROR_CALL_NOT_IMPLEMENTED,
        win::ERROR_INVALID_FUNCTION,
        win::ERROR_INVALID_PARAMETER,
        win::ERROR_NOT_SUPPORTED,
    ];
    is_any_of(error, &CODES)
}

pub(super) fn is_denied(error: &io::Error) -> bool {
    is_any_of(error, &[win::ERROR_ACCESS_DENIED])
}

/// Whether another program has the file open in a way that rules out ours.
pub(super) fn is_in_use(error: &io::Error) -> bool {
    is_any_of(error, &[win::ERROR_SHARING_VIOLATION])
}
