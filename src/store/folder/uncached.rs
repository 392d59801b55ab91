//! Getting past caches: the page cache, and what a network or FUSE mount remembers of names and sizes.

use std::fs::File;
use std::io;
use std::path::Path;

use rustix::fs::{AtFlags, CWD, StatxFlags, Timespec, Timestamps, UTIME_NOW};

use crate::platform;

/// Drops a blob's body from the page cache, so that the next read of it comes from the disk.
///
/// An absent blob is no error here: the read that follows reports it.
pub fn drop_from_page_cache(root: &Path, name: &str) -> io::Result<()> {
    let Some(file) = super::if_present(File::open(root.join(name)))? else {
        return Ok(());
    };
    // The kernel keeps pages that are not written yet, as after the repository was copied here.
    file.sync_data()?;
    platform::uncache(&file);
    Ok(())
}

/// Makes the mount ask its server about a file. Returns false if the file is known to be absent.
pub(super) fn refresh_file(path: &Path) -> bool {
    let found = rustix::fs::statx(CWD, path, AtFlags::STATX_FORCE_SYNC, StatxFlags::BASIC_STATS);
    !matches!(found, Err(rustix::io::Errno::NOENT))
}

/// Makes the mount forget its listing of a folder. sshfs does so only for a folder that is changed through it.
pub(super) fn refresh_folder(path: &Path) {
    let now = Timespec { tv_sec: 0, tv_nsec: UTIME_NOW };
    let _ =
        rustix::fs::utimensat(CWD, path, &Timestamps { last_access: now, last_modification: now }, AtFlags::empty());
    refresh_file(path);
}
