//! Creating files and folders that not everyone may read, and changing who may.

use std::fs::{DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;

use rustix::fs::Mode;
use rustix::io::Errno;

use crate::platform::FileSystem;

/// The mode of a file that only its owner can read and write.
pub(super) const PRIVATE_FILE: u32 = 0o600;
/// The mode of a folder that only its owner can enter.
pub(super) const PRIVATE_FOLDER: u32 = 0o700;

/// Creates a file, open to read and write, with `mode` less the umask. Fails if the name is taken.
pub(crate) fn create_file_with_mode(path: &Path, mode: u32) -> io::Result<File> {
    File::options().read(true).write(true).create_new(true).mode(mode).open(path)
}

/// Creates a file that only its owner can read. Fails if the name is taken.
pub(crate) fn create_private_file(path: &Path) -> io::Result<File> {
    create_file_with_mode(path, PRIVATE_FILE)
}

/// Creates one folder, with `mode` less the umask.
pub(crate) fn create_folder_with_mode(path: &Path, mode: u32) -> io::Result<()> {
    DirBuilder::new().mode(mode).create(path)
}

/// FAT has no modes, so a refusal there is no failure.
pub(crate) fn set_mode(file: &File, mode: u32) -> io::Result<()> {
    match rustix::fs::fchmod(file, Mode::from_raw_mode(mode)) {
        Ok(()) => Ok(()),
        Err(Errno::PERM | Errno::NOTSUP) if FileSystem::of(file)? == FileSystem::Fat => Ok(()),
        Err(error) => Err(error.into()),
    }
}

/// The permission bits that new files of this process lack.
pub(crate) fn umask() -> u32 {
    // The system call can only read the mask by setting it, which would affect other threads for a moment.
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    for line in status.lines() {
        if let Some(digits) = line.strip_prefix("Umask:")
            && let Ok(mask) = u32::from_str_radix(digits.trim(), 8)
        {
            return mask;
        }
    }
    0o077
}
