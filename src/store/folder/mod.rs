//! A store in a local folder: a blob's body is the file of the same name.

mod list;
mod uncached;
mod write;

use std::collections::HashMap;
use std::fs::{self, File, TryLockError};
use std::io::{self, Read, Seek};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use jiff::Timestamp;
use parking_lot::Mutex;

use super::{
    Blob, Block, Download, ETag, Error, ErrorKind, Metadata, Page, Profile, Rehydration, Result, Store, UploadId,
    WriteOptions,
};
use crate::platform::{self, Dir, FileSystem};
pub use uncached::drop_from_page_cache;
use write::{Deferred, note_parent, private_file, private_folder, sync_parent};

const PRIVATE: &str = ".arius-run";

pub struct FolderStore {
    root: PathBuf,
    location: String,
    uploads: Mutex<HashMap<UploadId, Arc<File>>>,
    deferred: Mutex<Deferred>,
    /// Held while deferred writes are being settled. A failure stays, since the writes are lost.
    settling: Mutex<Result<()>>,
    /// Held from the check of a condition to the rename.
    publishing: Mutex<()>,
    /// The sorted names of listings under way, by marker, so that each page need not read the folder again.
    listings: Mutex<HashMap<(String, String), std::vec::IntoIter<String>>>,
    lock: Mutex<Option<File>>,
    file_system: OnceLock<FileSystem>,
}

impl FolderStore {
    pub fn new(root: PathBuf) -> Self {
        Self {
            location: crate::monitor::printable(root.as_os_str().as_encoded_bytes()),
            root,
            uploads: Mutex::default(),
            deferred: Mutex::default(),
            settling: Mutex::new(Ok(())),
            publishing: Mutex::default(),
            listings: Mutex::default(),
            lock: Mutex::default(),
            file_system: OnceLock::new(),
        }
    }

    /// Call only once the root exists.
    fn file_system(&self) -> FileSystem {
        *self.file_system.get_or_init(|| platform::file_system(&self.root).unwrap_or(FileSystem::Network))
    }

    fn private(&self, name: &str) -> PathBuf {
        self.root.join(PRIVATE).join(name)
    }

    fn body_path(&self, name: &str) -> Result<PathBuf> {
        if name.split('/').any(|part| matches!(part, "" | "." | ".." | PRIVATE)) {
            return Err(Error::new(ErrorKind::Other, name, "not a valid blob name"));
        }
        Ok(self.root.join(name))
    }

    fn metadata_path(&self, name: &str) -> PathBuf {
        self.private("metadata").join(name)
    }

    fn temporary_path(&self, upload: UploadId) -> PathBuf {
        self.private("tmp").join(format!("{:032x}", upload.0))
    }

    fn error(&self, name: &str, error: io::Error) -> Error {
        if error.kind() == io::ErrorKind::NotFound && !self.root.exists() {
            return Error::new(ErrorKind::NoContainer, &self.location, "the folder does not exist");
        }
        Error::from_io(&format!("{}/{name}", self.location), error)
    }

    fn stat(&self, name: &str) -> Result<Option<fs::Metadata>> {
        let stat = if_present(fs::metadata(self.body_path(name)?)).map_err(|error| self.error(name, error))?;
        Ok(stat.filter(fs::Metadata::is_file))
    }

    fn no_tiers(&self) -> Error {
        Error::new(ErrorKind::Other, &self.location, "a folder has no tiers to rehydrate from")
    }
}

impl Store for FolderStore {
    fn location(&self) -> &str {
        &self.location
    }

    fn profile(&self) -> Profile {
        let threads = (platform::cores() * 2).clamp(4, 16);
        Profile { remote: false, block_size: 1 << 20, small_requests: threads, large_requests: threads }
    }

    fn create(&self) -> Result<()> {
        match private_folder().create(&self.root) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Err(Error::new(
                ErrorKind::Other,
                &self.location,
                "its parent folder does not exist; is the disk mounted?",
            )),
            other => {
                other.and_then(|()| sync_parent(&self.root)).map_err(|error| Error::from_io(&self.location, error))
            }
        }
    }

    fn head(&self, name: &str) -> Result<Option<Blob>> {
        self.describe(name.to_owned(), true)
    }

    fn list_page(&self, prefix: &str, marker: Option<&str>) -> Result<Page> {
        self.page(prefix, marker)
    }

    fn read(&self, name: &str, offset: u64, expected: Option<&ETag>) -> Result<Download> {
        let failed = |error| blame_medium(&self.root, &error, name).unwrap_or_else(|| self.error(name, error));
        if self.stat(name)?.is_none() {
            return Err(failed(io::Error::new(io::ErrorKind::NotFound, "no such blob")));
        }
        let mut file = File::open(self.body_path(name)?).map_err(failed)?;
        let stat = file.metadata().map_err(failed)?;
        if expected.is_some_and(|expected| *expected != etag(&stat, self.file_system())) {
            return Err(Error::new(ErrorKind::Conflict, name, "replaced while it was being read"));
        }
        if offset > 0 {
            file.seek(io::SeekFrom::Start(offset)).map_err(failed)?;
        }
        Ok(Download {
            size: stat.len(),
            etag: etag(&stat, self.file_system()),
            body: Box::new(Body { file, root: self.root.clone(), name: name.to_owned() }),
        })
    }

    fn put(&self, name: &str, body: Bytes, options: &WriteOptions) -> Result<ETag> {
        let upload = UploadId::random();
        let file = self.write_temporary(upload, &body).map_err(|error| self.error(name, error))?;
        self.publish(name, upload, &file, options)
    }

    fn stage(&self, name: &str, block: Block, body: Bytes) -> Result<()> {
        let failed = |error| self.error(name, error);
        let file = match self.uploads.lock().entry(block.upload) {
            std::collections::hash_map::Entry::Occupied(open) => open.get().clone(),
            vacant => vacant.or_insert(Arc::new(self.create_temporary(block.upload).map_err(failed)?)).clone(),
        };
        file.write_all_at(&body, block.offset).map_err(failed)?;
        platform::write_behind(&file, block.offset, body.len() as u64);
        Ok(())
    }

    fn commit(&self, name: &str, upload: UploadId, _blocks: u32, options: &WriteOptions) -> Result<ETag> {
        let file = self.uploads.lock().remove(&upload);
        let file = file.ok_or_else(|| Error::new(ErrorKind::Other, name, "no blocks were staged"))?;
        self.publish(name, upload, &file, options).inspect(|_| platform::uncache(&file))
    }

    fn abandon(&self, upload: UploadId) {
        self.uploads.lock().remove(&upload);
        let _ = fs::remove_file(self.temporary_path(upload));
    }

    fn delete(&self, name: &str) -> Result<()> {
        if self.lock.lock().is_some() {
            self.confirm_lock()?;
        }
        for path in [self.body_path(name)?, self.metadata_path(name)] {
            if if_present(fs::remove_file(&path)).map_err(|error| self.error(name, error))?.is_some() {
                note_parent(&mut self.deferred.lock().deleted, &path);
            }
        }
        Ok(())
    }

    fn flush(&self) -> Result<()> {
        let mut settled = self.settling.lock();
        settled.clone()?;
        let queue = std::mem::take(&mut *self.deferred.lock());
        *settled = self.settle(queue).map_err(|error| self.error("", error));
        settled.clone()
    }

    fn copy(&self, _: &str, _: &str, _: Rehydration, _: &Metadata) -> Result<()> {
        Err(self.no_tiers())
    }

    fn rehydrate(&self, _: &str, _: Rehydration) -> Result<()> {
        Err(self.no_tiers())
    }

    fn try_lock(&self) -> Result<Timestamp> {
        let failed = |error| self.error(".arius-run/lock", error);
        let path = self.private("lock");
        let open = || private_file().create(true).truncate(false).open(&path);
        let file = self.with_parent(&path, open).map_err(failed)?;
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => {
                return Err(Error::new(ErrorKind::Locked, &self.location, "locked by another run"));
            }
            other => other.map_err(|error| failed(error.into()))?,
        }
        // Truncating stamps the file with the file system's own clock, and needs no free space.
        file.set_len(0).map_err(failed)?;
        let now = modified(&file.metadata().map_err(failed)?);
        *self.lock.lock() = Some(file);
        // A killed writer leaves temporary files, and perhaps names that are not yet durable.
        for leftover in fs::read_dir(self.private("tmp")).into_iter().flatten().flatten() {
            let _ = fs::remove_file(leftover.path());
        }
        for folder in ["chunks", "filetrees", "chunk-index", "snapshots", "arius-run/attributes", "arius-run/bundles"] {
            if_present(Dir::open(&self.root.join(folder)).and_then(|dir| dir.sync())).map_err(failed)?;
        }
        Ok(now)
    }

    fn confirm_lock(&self) -> Result<()> {
        let held = self.lock.lock().as_ref().and_then(|file| file.metadata().ok());
        match (held, fs::metadata(self.private("lock"))) {
            (Some(held), Ok(named)) if (held.dev(), held.ino()) == (named.dev(), named.ino()) => Ok(()),
            _ => Err(Error::new(ErrorKind::LockLost, &self.location, "the lock was lost; was the disk unplugged?")),
        }
    }

    fn unlock(&self) {
        if let Some(file) = self.lock.lock().take() {
            // A child process that is being started may still hold a copy of the descriptor.
            let _ = file.unlock();
        }
    }
}

impl Drop for FolderStore {
    fn drop(&mut self) {
        let unpublished = std::mem::take(&mut self.deferred.get_mut().renames).into_iter().map(|(from, _)| from);
        let uploads = std::mem::take(self.uploads.get_mut());
        for path in unpublished.chain(uploads.into_keys().map(|upload| self.temporary_path(upload))) {
            let _ = fs::remove_file(path);
        }
    }
}

struct Body {
    file: File,
    root: PathBuf,
    name: String,
}

impl Read for Body {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let failed = |error| {
            blame_medium(&self.root, &error, &self.name).unwrap_or(Error::new(ErrorKind::Other, &self.name, error))
        };
        Ok(self.file.read(buffer).map_err(failed)?)
    }
}

/// An unplugged disk fails in the same way as a bad sector, but then so does its root.
fn blame_medium(root: &Path, error: &io::Error, name: &str) -> Option<Error> {
    let root_answers = || root.read_dir().is_ok_and(|mut children| children.next().is_some_and(|child| child.is_ok()));
    (platform::is_bad_medium(error) && root_answers()).then(|| Error::new(ErrorKind::BadMedium, name, error))
}

fn etag(stat: &fs::Metadata, file_system: FileSystem) -> ETag {
    // Elsewhere an inode gets a new number whenever the kernel has forgotten it.
    let inode = if file_system == FileSystem::Native { stat.ino() } else { 0 };
    ETag(format!("{inode:x}-{:x}.{:x}-{:x}", stat.mtime(), stat.mtime_nsec(), stat.len()))
}

fn modified(stat: &fs::Metadata) -> Timestamp {
    Timestamp::new(stat.mtime(), stat.mtime_nsec() as i32).unwrap_or(Timestamp::MAX)
}

fn if_present<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}
