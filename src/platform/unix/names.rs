//! Conversion between the bytes of names and paths, as a snapshot holds them, and the operating system's own types.
//!
//! On Linux they are the same bytes. The results are `Cow`s because a system with another encoding has to copy.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

pub(crate) fn os_name(name: &[u8]) -> Cow<'_, OsStr> {
    Cow::Borrowed(OsStr::from_bytes(name))
}

/// `path` has `/` between its names.
pub(crate) fn os_path(path: &[u8]) -> Cow<'_, Path> {
    Cow::Borrowed(Path::new(OsStr::from_bytes(path)))
}

/// The reverse of [`os_path`].
pub(crate) fn path_bytes(path: &Path) -> Cow<'_, [u8]> {
    Cow::Borrowed(path.as_os_str().as_bytes())
}
