//! Creating files and folders that not everyone may read, and changing who may.

use std::fs::{DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;
use std::sync::LazyLock;

use rustix::fs::{Mode, RawMode};
use rustix::io::Errno;

use crate::platform::FileSystem;

/// The mode of a file that only its owner can read and write.
pub(super) const PRIVATE_FILE: u32 = 0o600;
/// The mode of a folder that only its owner can enter.
pub(super) const PRIVATE_FOLDER: u32 = 0o700;

/// The width of a mode differs between systems.
pub(super) fn to_mode(bits: u32) -> Mode {
    Mode::from_raw_mode(bits as RawMode)
}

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
    match rustix::fs::fchmod(file, to_mode(mode)) {
        Ok(()) => Ok(()),
        Err(Errno::PERM | Errno::NOTSUP) if FileSystem::of(file)? == FileSystem::Fat => Ok(()),
        Err(error) => Err(error.into()),
    }
}

/// The permission bits that new files of this process lack.
///
/// The mask can only be read by setting it for a moment, so the first call must come before there is another thread.
#[allow(clippy::useless_conversion, reason = "the width differs between systems")]
pub(crate) fn umask() -> u32 {
    static MASK: LazyLock<Mode> = LazyLock::new(|| {
        let mask = rustix::process::umask(Mode::RWXG | Mode::RWXO);
        rustix::process::umask(mask);
        mask
    });
    MASK.bits().into()
}
