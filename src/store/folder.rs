//! A store in a local folder: a blob's body is the file of the same name.
//!
//! A body is written under a temporary name, synced, and then renamed. Metadata is written the same way, first.

use std::collections::HashMap;
use std::fs::{self, File, TryLockError};
use std::io::{self, Read, Seek, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use jiff::Timestamp;
use parking_lot::Mutex;

use super::{
    Blob, Block, Condition, Download, ETag, Error, ErrorKind, Metadata, Page, Profile, Rehydration, Result, Store,
    Tier, UploadId, WriteOptions,
};
use crate::platform::{self, Dir, FileSystem};

const PRIVATE: &str = ".arius-run";
const PAGE: usize = 5000;
/// Up to this many deferred files are synced one by one, since a sync of the file system also waits for other
/// programs' writes.
const FEW: usize = 24;
/// Settling in rounds lets the syncs overlap other work.
const MOST_DEFERRED: usize = 2000;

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

#[derive(Default)]
struct Deferred {
    /// Temporary name and final name, in order.
    renames: Vec<(PathBuf, PathBuf)>,
    deleted: Vec<PathBuf>,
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

    /// Creates the missing folders above `path`, durably. The root is never among them.
    fn create_parent(&self, path: &Path) -> io::Result<()> {
        let Some(parent) = path.parent().filter(|parent| *parent != self.root && !parent.is_dir()) else {
            return Ok(());
        };
        self.create_parent(parent)?;
        match private_folder().create(parent) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
            _ => sync_parent(parent),
        }
    }

    fn with_parent<T>(&self, path: &Path, action: impl Fn() -> io::Result<T>) -> io::Result<T> {
        match action() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => self.create_parent(path).and_then(|()| action()),
            other => other,
        }
    }

    fn create_temporary(&self, upload: UploadId) -> io::Result<File> {
        let path = self.temporary_path(upload);
        self.with_parent(&path, || private_file().create_new(true).open(&path))
    }

    fn write_temporary(&self, upload: UploadId, bytes: &[u8]) -> io::Result<File> {
        let mut file = self.create_temporary(upload)?;
        file.write_all(bytes).inspect_err(|_| self.abandon(upload))?;
        Ok(file)
    }

    fn check(&self, name: &str, condition: &Condition) -> Result<()> {
        let holds = match condition {
            Condition::Always => true,
            Condition::Absent => self.stat(name)?.is_none(),
            Condition::Matches(expected) => {
                self.stat(name)?.is_some_and(|stat| etag(&stat, self.file_system()) == *expected)
            }
        };
        holds.then_some(()).ok_or_else(|| Error::new(ErrorKind::Conflict, name, "another write came first"))
    }

    fn stat(&self, name: &str) -> Result<Option<fs::Metadata>> {
        let stat = if_present(fs::metadata(self.body_path(name)?)).map_err(|error| self.error(name, error))?;
        Ok(stat.filter(fs::Metadata::is_file))
    }

    /// Gives a finished temporary file its blob name, now or at the next flush.
    fn publish(&self, name: &str, upload: UploadId, body: &File, options: &WriteOptions) -> Result<ETag> {
        let mut written = vec![upload];
        let outcome = self.try_publish(name, body, options, &mut written);
        if outcome.is_err() {
            written.into_iter().for_each(|upload| self.abandon(upload));
        }
        outcome
    }

    fn try_publish(
        &self,
        name: &str,
        body: &File,
        options: &WriteOptions,
        written: &mut Vec<UploadId>,
    ) -> Result<ETag> {
        let failed = |error| self.error(name, error);
        let deferred = options.deferred && self.file_system() != FileSystem::Network;
        let sync = |file: &File| if deferred { Ok(()) } else { file.sync_all().map_err(failed) };
        let mut renames = vec![(self.temporary_path(written[0]), self.body_path(name)?)];
        // A blob that is replaced must not keep its old metadata.
        let replaces_metadata = || options.condition != Condition::Absent && self.metadata_path(name).exists();
        if !options.metadata.is_empty() || replaces_metadata() {
            let upload = random_upload();
            written.push(upload);
            let json = serde_json::to_vec(&options.metadata).expect("a map of strings is valid JSON");
            sync(&self.write_temporary(upload, &json).map_err(failed)?)?;
            renames.insert(0, (self.temporary_path(upload), self.metadata_path(name)));
        }
        sync(body)?;
        if options.fenced && self.lock.lock().is_some() {
            self.confirm_lock()?;
        }
        if deferred {
            self.check(name, &options.condition)?;
            let mut queue = self.deferred.lock();
            queue.renames.extend(renames);
            let is_full = queue.renames.len() >= MOST_DEFERRED;
            drop(queue);
            if is_full && !self.settling.is_locked() {
                self.flush()?;
            }
        } else {
            let _publishing = self.publishing.lock();
            self.check(name, &options.condition)?;
            for (from, to) in &renames {
                self.with_parent(to, || fs::rename(from, to)).and_then(|()| sync_parent(to)).map_err(failed)?;
            }
        }
        Ok(etag(&body.metadata().map_err(failed)?, self.file_system()))
    }

    fn settle(&self, Deferred { renames, deleted }: Deferred) -> io::Result<()> {
        if renames.len() > FEW {
            Dir::open(&self.root)?.sync_file_system()?;
        } else {
            renames.iter().try_for_each(|(from, _)| File::open(from)?.sync_all())?;
        }
        let mut folders = deleted;
        let private = self.private("");
        let (metadata, bodies): (Vec<_>, Vec<_>) = renames.into_iter().partition(|(_, to)| to.starts_with(&private));
        for group in [metadata, bodies] {
            for (from, to) in group {
                self.with_parent(&to, || fs::rename(&from, &to))?;
                note_parent(&mut folders, &to);
            }
            folders.drain(..).try_for_each(|folder| Dir::open(&folder)?.sync())?;
        }
        Ok(())
    }

    fn names_under(&self, folder: &str, prefix: &str, names: &mut Vec<String>) -> io::Result<()> {
        let children = match fs::read_dir(self.root.join(folder)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound && self.root.exists() => return Ok(()),
            other => other?,
        };
        for child in children {
            let child = child?;
            let name = format!("{folder}{}", child.file_name().to_string_lossy());
            if !name.starts_with(prefix) || name == PRIVATE || name == "lost+found" {
                continue;
            }
            if child.file_type()?.is_dir() {
                self.names_under(&format!("{name}/"), prefix, names)?;
            } else {
                names.push(name);
            }
        }
        Ok(())
    }

    fn describe(&self, name: String, may_have_metadata: bool) -> Result<Option<Blob>> {
        let Some(stat) = self.stat(&name)? else { return Ok(None) };
        let json = if may_have_metadata { if_present(fs::read(self.metadata_path(&name))) } else { Ok(None) };
        let json = json.or_else(|error| blame_medium(&self.root, &error, &name).map(|_| None).ok_or(error));
        // Damaged metadata reads as none, as in a folder of bodies alone.
        let metadata =
            json.map_err(|error| self.error(&name, error))?.and_then(|json| serde_json::from_slice(&json).ok());
        let modified = modified(&stat);
        Ok(Some(Blob {
            name,
            size: stat.len(),
            etag: etag(&stat, self.file_system()),
            modified,
            settled: modified,
            tier: Tier::Hot,
            pending: false,
            copy_failed: false,
            metadata: metadata.unwrap_or_default(),
        }))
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
        let folder = &prefix[..prefix.rfind('/').map_or(0, |at| at + 1)];
        let resumed = marker.and_then(|marker| self.listings.lock().remove(&(prefix.to_owned(), marker.to_owned())));
        let mut names = match resumed {
            Some(names) => names,
            None => {
                let mut names = Vec::new();
                self.names_under(folder, prefix, &mut names).map_err(|error| self.error(prefix, error))?;
                names.retain(|name| Some(name.as_str()) > marker);
                names.sort_unstable();
                names.into_iter()
            }
        };
        let page: Vec<String> = names.by_ref().take(PAGE).collect();
        let next = page.last().filter(|_| names.len() > 0).cloned();
        if let Some(next) = &next {
            self.listings.lock().insert((prefix.to_owned(), next.clone()), names);
        }
        let may_have_metadata = self.metadata_path(folder).exists();
        let blobs = page.into_iter().filter_map(|name| self.describe(name, may_have_metadata).transpose());
        Ok(Page { blobs: blobs.collect::<Result<_>>()?, next })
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
        let upload = random_upload();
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
        platform::start_writeback(&file, block.offset, body.len());
        Ok(())
    }

    fn commit(&self, name: &str, upload: UploadId, _blocks: u32, options: &WriteOptions) -> Result<ETag> {
        let file = self.uploads.lock().remove(&upload);
        let file = file.ok_or_else(|| Error::new(ErrorKind::Other, name, "no blocks were staged"))?;
        self.publish(name, upload, &file, options)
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

/// Without encryption, a blob would show a private file to everyone.
fn private_file() -> fs::OpenOptions {
    File::options().write(true).mode(0o600).clone()
}

fn private_folder() -> fs::DirBuilder {
    let mut builder = fs::DirBuilder::new();
    builder.mode(0o700);
    builder
}

fn random_upload() -> UploadId {
    UploadId(u128::from_le_bytes(platform::random()))
}

fn note_parent(folders: &mut Vec<PathBuf>, path: &Path) {
    folders.extend(path.parent().filter(|parent| !folders.iter().any(|known| known == parent)).map(Path::to_owned));
}

fn sync_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), |parent| Dir::open(parent)?.sync())
}

fn if_present<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}
