//! A blob's ETag, made from what the file system says about its file.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};

use super::FolderStore;
use crate::store::ETag;

/// The finest step of a time on exFAT. FAT, sshfs and old file systems count whole seconds.
const COARSE_NANOS: i64 = 10_000_000;
/// A blob ends in a checksum or an authentication tag, or else is shorter than this.
const TAIL: u64 = 4096;

impl FolderStore {
    pub(super) fn etag_of_file(&self, name: &str, file: &File, stat: &fs::Metadata) -> io::Result<ETag> {
        let mut etag = self.etag_of_stat(stat);
        if needs_content(name, stat) {
            let mut tail = vec![0; stat.len().min(TAIL) as usize];
            let offset = stat.len() - tail.len() as u64;
            let length = file.read_at(&mut tail, offset)?;
            etag.0 += &format!("-{:x}", xxhash_rust::xxh3::xxh3_64(&tail[..length]));
        }
        Ok(etag)
    }

    pub(super) fn etag(&self, name: &str, stat: &fs::Metadata) -> ETag {
        if !needs_content(name, stat) {
            return self.etag_of_stat(stat);
        }
        // A blob that cannot be read is still listed. Reading it then names the cause.
        let with_content = File::open(self.root.join(name)).and_then(|file| self.etag_of_file(name, &file, stat));
        with_content.unwrap_or_else(|_| self.etag_of_stat(stat))
    }

    fn etag_of_stat(&self, stat: &fs::Metadata) -> ETag {
        // Elsewhere an inode gets a new number whenever the kernel has forgotten it.
        let inode = if self.mount().is_native { stat.ino() } else { 0 };
        ETag(format!("{inode:x}-{:x}.{:x}-{:x}", stat.mtime(), stat.mtime_nsec(), stat.len()))
    }
}

/// Where times are coarse, two versions of the same size can have the same time.
fn needs_content(name: &str, stat: &fs::Metadata) -> bool {
    stat.mtime_nsec() % COARSE_NANOS == 0 && !super::has_fixed_content(name)
}
