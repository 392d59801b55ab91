//! What the system's error numbers mean.

use std::io;

use rustix::io::Errno;

use super::os;

pub(crate) fn not_found() -> io::Error {
    Errno::NOENT.into()
}

/// Whether the error of opening a folder says that no real folder leads there.
pub(crate) fn is_absence(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::NOENT | Errno::NOTDIR | Errno::LOOP))
}

/// Whether the error means a bad sector, or a block that fails the file system's own checksum.
pub(crate) fn is_bad_medium(error: &io::Error) -> bool {
    Errno::from_io_error(error).is_some_and(|number| os::file::BAD_MEDIUM.contains(&number))
}

/// Whether the error of making a new name, in a folder that exists, means that the name was refused.
///
/// For example, exFAT answers "no such file" to a name with a colon.
pub(crate) fn is_refused_name(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::NOENT | Errno::INVAL | Errno::ILSEQ | Errno::NAMETOOLONG))
}
