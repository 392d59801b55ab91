//! A blob's ETag, made from what the file system says about its file.

use std::fs::{self, File};
use std::io;

use xxhash_rust::xxh3::xxh3_64;

use super::root::{Root, has_fixed_content};
use crate::platform::{self, FileExt, FileTime};
use crate::store::ETag;

/// This is the finest step of a time on exFAT. FAT, sshfs and old file systems count whole seconds.
const COARSE_NANOS: u32 = 10_000_000;
/// This many bytes at a blob's end are hashed. A longer blob ends in a checksum or an authentication tag, so that is enough.
const TAIL_LENGTH: u64 = 4096;

impl Root {
    pub(super) fn etag(&self, name: &str, stat: &fs::Metadata) -> ETag {
        if needs_content(name, stat)
            && let Ok(file) = File::open(self.path.join(name))
            && let Ok(etag) = self.etag_of_file(name, &file, stat)
        {
            return etag;
        }
        // A blob that cannot be read is still listed. Reading it then names the cause.
        self.etag_of_stat(stat)
    }

    pub(super) fn etag_of_file(&self, name: &str, file: &File, stat: &fs::Metadata) -> io::Result<ETag> {
        let etag = self.etag_of_stat(stat);
        if !needs_content(name, stat) {
            return Ok(etag);
        }
        let tail_length = stat.len().min(TAIL_LENGTH);
        let mut tail = vec![0; tail_length as usize];
        let count = file.read_at(&mut tail, stat.len() - tail_length)?;
        Ok(ETag(format!("{}-{:x}", etag.0, xxh3_64(&tail[..count]))))
    }

    fn etag_of_stat(&self, stat: &fs::Metadata) -> ETag {
        // On other mounts a file gets a new inode number whenever the kernel has forgotten it.
        let inode = if self.mount().is_native { platform::inode_of(stat).unwrap_or(0) } else { 0 };
        let time = FileTime::modified(stat);
        ETag(format!("{inode:x}-{:x}.{:x}-{:x}", time.seconds, time.nanos, stat.len()))
    }
}

/// Where times are coarse, two versions of the same size can have the same time. Without an inode number, so can
/// two that were written within one tick of the clock.
fn needs_content(name: &str, stat: &fs::Metadata) -> bool {
    let is_coarse = FileTime::modified(stat).nanos.is_multiple_of(COARSE_NANOS);
    (is_coarse || platform::inode_of(stat).is_none()) && !has_fixed_content(name)
}
