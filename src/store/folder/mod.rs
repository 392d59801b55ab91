//! A store in a local folder: a blob's body is the file of the same name.

mod etag;
mod holder;
mod list;
mod lock;
mod uncached;
mod write;

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Read, Seek};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use jiff::Timestamp;
use parking_lot::{Mutex, RwLock};

use super::list_lock::Waiter;
use super::{
    Blob, Block, Download, ETag, Error, ErrorKind, Metadata, Page, Profile, Rehydration, Result, Store, UploadId,
    WriteOptions,
};
use crate::platform::{self, Dir, FileSystem, owner};
use lock::FolderLock;
pub use uncached::drop_from_page_cache;
use write::{Deferred, note_parent, sync_parent};

const PRIVATE: &str = ".arius-run";
/// The folders of blobs whose names say what they hold.
const FIXED_CONTENT: [&str; 5] = ["chunks/", "filetrees/", "snapshots/", "arius-run/attributes/", "arius-run/bundles/"];

/// What the file system under the root can be trusted with.
#[derive(Clone, Copy)]
struct Mount {
    /// Inode numbers last, and no cache hides another host's writes.
    is_native: bool,
    syncs_as_a_whole: bool,
    /// We are root, in another user's repository.
    is_foreign: bool,
}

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
    lock: RwLock<Option<FolderLock>>,
    waiter: Mutex<Waiter>,
    mount: OnceLock<Mount>,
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
            lock: RwLock::default(),
            waiter: Mutex::default(),
            mount: OnceLock::new(),
        }
    }

    fn mount(&self) -> Mount {
        if let Some(mount) = self.mount.get() {
            return *mount;
        }
        // Nothing is remembered until the root exists.
        let Ok(root) = Dir::open(&self.root) else {
            return Mount { is_native: false, syncs_as_a_whole: false, is_foreign: false };
        };
        *self.mount.get_or_init(|| Mount {
            is_native: platform::file_system(&self.root).is_ok_and(|kind| kind == FileSystem::Native),
            syncs_as_a_whole: root.syncs_as_a_whole(),
            is_foreign: owner::is_foreign(&self.root),
        })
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
        if !self.mount().is_native && !uncached::refresh_file(&self.body_path(name)?) {
            return Ok(None);
        }
        self.cached_stat(name)
    }

    /// A network mount may answer with what it learned a while ago.
    fn cached_stat(&self, name: &str) -> Result<Option<fs::Metadata>> {
        let stat = if_present(fs::metadata(self.body_path(name)?)).map_err(|error| self.error(name, error))?;
        Ok(stat.filter(fs::Metadata::is_file))
    }

    /// A killed writer leaves temporary files, and perhaps names that are not yet durable. A writer on another mount
    /// leaves this mount's caches out of date.
    fn take_over(&self) -> io::Result<()> {
        for leftover in fs::read_dir(self.private("tmp")).into_iter().flatten().flatten() {
            let _ = self.remove(&leftover.path());
        }
        for folder in ["", "arius-run/", "arius-run/trash/", "chunk-index/"].into_iter().chain(FIXED_CONTENT) {
            let path = self.root.join(folder);
            if !self.mount().is_native {
                uncached::refresh_folder(&path);
            }
            if_present(Dir::open(&path).and_then(|dir| dir.sync()))?;
        }
        self.commit_log()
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
        match owner::create_folder(&self.root) {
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
        match self.stat(name)? {
            Some(stat) => self.describe(name.to_owned(), &stat, true).map(Some),
            None => Ok(None),
        }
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
        let etag = self.etag_of_file(name, &file, &stat).map_err(failed)?;
        if expected.is_some_and(|expected| *expected != etag) {
            return Err(Error::new(ErrorKind::Conflict, name, "replaced while it was being read"));
        }
        if offset > 0 {
            file.seek(io::SeekFrom::Start(offset)).map_err(failed)?;
        }
        Ok(Download {
            size: stat.len(),
            etag,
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
        self.fence()?;
        for path in [self.body_path(name)?, self.metadata_path(name)] {
            if if_present(self.remove(&path)).map_err(|error| self.error(name, error))?.is_some() {
                note_parent(&mut self.deferred.lock().deleted, &path);
            }
        }
        Ok(())
    }

    fn flush(&self) -> Result<()> {
        let mut settled = self.settling.lock();
        settled.clone()?;
        let queue = std::mem::take(&mut *self.deferred.lock());
        *settled = self.settle(queue);
        settled.clone()
    }

    fn copy(&self, _: &str, _: &str, _: Rehydration, _: &Metadata) -> Result<()> {
        Err(self.no_tiers())
    }

    fn rehydrate(&self, _: &str, _: Rehydration) -> Result<()> {
        Err(self.no_tiers())
    }

    fn try_lock(&self) -> Result<Timestamp> {
        let now = self.take_lock()?;
        if let Err(error) = self.take_over() {
            self.unlock();
            return Err(self.error("", error));
        }
        Ok(now)
    }

    fn confirm_lock(&self) -> Result<()> {
        self.verify_lock()
    }

    fn unlock(&self) {
        *self.lock.write() = None;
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

fn has_fixed_content(name: &str) -> bool {
    FIXED_CONTENT.iter().any(|folder| name.starts_with(folder))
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
