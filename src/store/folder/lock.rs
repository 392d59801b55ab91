//! A folder's lock: an `flock` for writers on the same mount, and a [`ListLock`] for those on any other.
//!
//! Every writer takes both, since a native path cannot tell that another host has the same folder mounted.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tracing::debug;

use super::FolderStore;
use super::holder::Holder;
use super::root::{FIXED_CONTENT_FOLDERS, if_present, modified, sync_folder};
use crate::platform::{self, FileId, Stat, owner};
use crate::store::list_lock::{Entries, Entry, ListLock, Timing};
use crate::store::{Error, ErrorKind, Result};

const FLOCK_FILE: &str = "lock";
/// Entries lie beside the `flock` file, since a full disk has no room for a new folder.
const ENTRY_PREFIX: &str = "lock.";
/// With [`FIXED_CONTENT_FOLDERS`], these are the folders that a writer changes.
const MUTABLE_FOLDERS: [&str; 4] = ["", "arius-run/", "arius-run/trash/", "chunk-index/"];

/// The `flock` must be released last, as the order of the fields ensures: whoever gets it next takes our claim for a
/// dead one.
pub(super) struct FolderLock {
    list_lock: ListLock,
    flock: Flock,
}

struct Flock {
    file: File,
}

impl Drop for Flock {
    fn drop(&mut self) {
        // Closing is not enough, since a child process that is being started may hold a copy of the descriptor.
        let _ = self.file.unlock();
    }
}

impl FolderStore {
    /// Returns the time by the file system's clock.
    pub(super) fn take_lock(&self) -> Result<Timestamp> {
        let failed = |error| self.root.error(".arius-run/lock", error);
        let locked = || Error::new(ErrorKind::Locked, &self.root.location, "locked by another run");

        let path = self.flock_path();
        let file = self.root.with_parent(&path, || owner::open_or_create_file(&path)).map_err(failed)?;
        let has_flock = match file.try_lock() {
            Ok(()) => true,
            Err(TryLockError::WouldBlock) => return Err(locked()),
            // This file system has no `flock`, so the list lock works alone.
            Err(TryLockError::Error(_)) => false,
        };
        let flock = Flock { file };
        let flock_id = file_id(&flock.file).map_err(failed)?;
        let entries = EntryFiles {
            folder: self.root.private_folder(),
            location: format!("{}/.arius-run/lock", self.root.location),
            holder: Holder::this_process(if has_flock { Some(flock_id) } else { None }),
        };
        let Some(list_lock) = self.waiter.lock().try_lock(Arc::new(entries), Timing::DEFAULT)? else {
            return Err(locked());
        };
        debug!(location = self.root.location, has_flock, mount = ?self.root.mount(), "folder locked");
        let taken_at = list_lock.taken_at();
        *self.lock.write() = Some(FolderLock { list_lock, flock });
        Ok(taken_at)
    }

    /// A killed writer leaves temporary files, and perhaps names that are not yet durable. A writer on another mount
    /// leaves this mount's caches out of date.
    pub(super) fn recover_from_last_writer(&self) -> io::Result<()> {
        if let Ok(leftovers) = fs::read_dir(self.root.temporary_folder()) {
            for leftover in leftovers.flatten() {
                let _ = self.root.remove(&leftover.path());
            }
        }
        for folder in MUTABLE_FOLDERS.into_iter().chain(FIXED_CONTENT_FOLDERS) {
            let path = self.root.path.join(folder);
            if !self.root.mount().is_native {
                platform::refresh_folder(&path);
            }
            if_present(sync_folder(&path))?;
        }
        self.commit_file_system_log()
    }

    /// Asks the file system whether the lock is still ours.
    pub(super) fn verify_lock(&self) -> Result<()> {
        let lost = |cause| Error::new(ErrorKind::LockLost, &self.root.location, cause);
        let guard = self.lock.read();
        let lock = match &*guard {
            Some(lock) if is_same_file(&self.flock_path(), &lock.flock.file) => lock,
            _ => return Err(lost("the lock was lost; was the disk unplugged?")),
        };
        // Unlike a stat, an open is never answered from a cache.
        let claim = entry_path(&self.root.private_folder(), lock.list_lock.claim());
        if File::open(claim).is_err() {
            return Err(lost("the lock was lost to another run"));
        }
        lock.list_lock.confirm()
    }

    /// Makes changed names durable on a mount that ignores the sync of a folder. The sync of a file that has just
    /// changed makes the file system behind the mount commit its log, and with it the names that changed earlier.
    pub(super) fn commit_file_system_log(&self) -> io::Result<()> {
        match &*self.lock.read() {
            Some(lock) if !self.root.mount().is_native => {
                lock.flock.file.set_len(0)?;
                platform::sync_file(&lock.flock.file)
            }
            _ => Ok(()),
        }
    }

    /// Verifies the lock, if it was taken. Call it just before a delete or a snapshot.
    pub(super) fn fence(&self) -> Result<()> {
        if self.lock.read().is_none() {
            return Ok(());
        }
        self.verify_lock()
    }

    /// Call this just before any other write. It only looks at the clock.
    pub(super) fn check_lease(&self) -> Result<()> {
        match &*self.lock.read() {
            Some(lock) => lock.list_lock.confirm(),
            None => Ok(()),
        }
    }

    fn flock_path(&self) -> PathBuf {
        self.root.private_folder().join(FLOCK_FILE)
    }
}

fn file_id(file: &File) -> io::Result<FileId> {
    Ok(Stat::of(file)?.id())
}

/// Whether `path` still leads to `file`. Any failure counts as no.
fn is_same_file(path: &Path, file: &File) -> bool {
    let Ok(named) = File::open(path) else {
        return false;
    };
    match (file_id(&named), file_id(file)) {
        (Ok(named), Ok(held)) => named == held,
        _ => false,
    }
}

/// The entries of the list lock are empty files, which need no free block.
/// Creating one also empties a mount's cached listing of the folder.
struct EntryFiles {
    folder: PathBuf,
    location: String,
    holder: Holder,
}

impl EntryFiles {
    fn error(&self, error: io::Error) -> Error {
        Error::from_io(&self.location, error)
    }

    fn create(&self, path: &Path) -> io::Result<()> {
        match owner::create_file(path) {
            Ok(_) => Ok(()),
            Err(error) if matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded) => {
                self.link(path).map_err(|_| error)
            }
            Err(error) => Err(error),
        }
    }

    /// A full disk may refuse a new inode, and still take another name for an old one.
    fn link(&self, path: &Path) -> io::Result<()> {
        let original = self.folder.join(FLOCK_FILE);
        // Truncating stamps the file with the file system's own clock.
        owner::open_or_create_file(&original)?.set_len(0)?;
        fs::hard_link(original, path)
    }

    fn read(&self) -> io::Result<Vec<Entry>> {
        let mut entries = Vec::new();
        for child in fs::read_dir(&self.folder)? {
            let child = child?;
            let file_name = child.file_name();
            let Some(name) = file_name.to_str().and_then(|name| name.strip_prefix(ENTRY_PREFIX)) else {
                continue;
            };
            if let Some(stat) = if_present(child.metadata())? {
                entries.push(Entry { name: name.to_owned(), modified: modified(&stat) });
            }
        }
        Ok(entries)
    }
}

impl Entries for EntryFiles {
    fn put(&self, name: &str) -> Result<()> {
        self.create(&entry_path(&self.folder, name)).map_err(|error| self.error(error))
    }

    fn list(&self) -> Result<Vec<Entry>> {
        self.read().map_err(|error| self.error(error))
    }

    fn delete(&self, name: &str) -> Result<()> {
        if_present(fs::remove_file(entry_path(&self.folder, name))).map_err(|error| self.error(error))?;
        Ok(())
    }

    fn holder(&self) -> String {
        self.holder.to_string()
    }

    fn has_died(&self, holder: &str, silent: Duration) -> bool {
        Holder::parse(holder).is_some_and(|other| self.holder.has_outlived(&other, silent))
    }
}

fn entry_path(folder: &Path, name: &str) -> PathBuf {
    folder.join(format!("{ENTRY_PREFIX}{name}"))
}
