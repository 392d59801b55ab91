//! Reading a blob's body and metadata.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use super::FolderStore;
use super::root::{if_present, modified};
use crate::platform;
use crate::store::{Blob, Download, ETag, Error, ErrorKind, Metadata, Result, Tier};

impl FolderStore {
    pub(super) fn download(&self, name: &str, offset: u64, expected: Option<&ETag>) -> Result<Download> {
        let failed = |error| self.read_error(name, error);
        if self.root.stat(name)?.is_none() {
            return Err(failed(io::Error::new(io::ErrorKind::NotFound, "no such blob")));
        }
        let mut file = File::open(self.root.body_path(name)?).map_err(failed)?;
        let stat = file.metadata().map_err(failed)?;
        let etag = self.root.etag_of_file(name, &file, &stat).map_err(failed)?;
        if expected.is_some_and(|expected| *expected != etag) {
            return Err(Error::new(ErrorKind::Conflict, name, "replaced while it was being read"));
        }
        // On Windows, reading for the ETag has moved the position.
        file.seek(SeekFrom::Start(offset)).map_err(failed)?;
        let body = Body { file, root: self.root.path.clone(), name: name.to_owned() };
        Ok(Download { size: stat.len(), etag, body: Box::new(body) })
    }

    /// Damaged metadata reads as empty, as it does in a folder that holds only bodies.
    pub(super) fn read_metadata(&self, name: &str) -> Result<Metadata> {
        match if_present(fs::read(self.root.metadata_path(name))) {
            Ok(Some(json)) => Ok(serde_json::from_slice(&json).unwrap_or_default()),
            Ok(None) => Ok(Metadata::new()),
            Err(error) if is_bad_medium(&self.root.path, &error) => Ok(Metadata::new()),
            Err(error) => Err(self.root.error(name, error)),
        }
    }

    pub(super) fn describe(&self, name: String, stat: &fs::Metadata, metadata: Metadata) -> Blob {
        let modified = modified(stat);
        let etag = self.root.etag(&name, stat);
        Blob {
            name,
            size: stat.len(),
            etag,
            modified,
            settled: modified,
            tier: Tier::Hot,
            has_online_copy: false,
            pending: false,
            copy_failed: false,
            metadata,
        }
    }

    fn read_error(&self, name: &str, error: io::Error) -> Error {
        if is_bad_medium(&self.root.path, &error) {
            return Error::new(ErrorKind::BadMedium, name, error);
        }
        self.root.error(name, error)
    }
}

struct Body {
    file: File,
    root: PathBuf,
    name: String,
}

impl Read for Body {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.file.read(buffer).map_err(|error| {
            let kind = if is_bad_medium(&self.root, &error) { ErrorKind::BadMedium } else { ErrorKind::Other };
            Error::new(kind, &self.name, error).into()
        })
    }
}

/// An unplugged disk gives the same error as a bad sector. The difference is that its root cannot be listed either.
fn is_bad_medium(root: &Path, error: &io::Error) -> bool {
    if !platform::is_bad_medium(error) {
        return false;
    }
    let Ok(mut children) = root.read_dir() else {
        return false;
    };
    matches!(children.next(), Some(Ok(_)))
}

/// Frees the pages of a blob that has been read. This is a hint, so it cannot fail.
pub(crate) fn uncache(root: &Path, name: &str) {
    if let Ok(file) = File::open(root.join(name)) {
        platform::uncache(&file);
    }
}

/// Drops a blob's body from the page cache, so that the next read of it comes from the disk.
///
/// An absent blob is no error here: the read that follows reports it.
pub(crate) fn drop_from_page_cache(root: &Path, name: &str) -> io::Result<()> {
    if_present(platform::evict(&root.join(name)))?;
    Ok(())
}
