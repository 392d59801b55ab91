//! A folder's lock: an `flock` for writers on the same mount, and a [`ListLock`] for those on any other.
//!
//! Every writer takes both, since a native path cannot tell that another host has the same folder mounted.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::holder::Holder;
use super::{FolderStore, if_present, modified};
use crate::platform::{Stat, owner};
use crate::store::list_lock::{Entries, Entry, ListLock, Timing};
use crate::store::{Error, ErrorKind, Result};

const FLOCK_FILE: &str = "lock";
/// Entries lie beside the `flock` file, since a full disk has no room for a new folder.
const ENTRY_PREFIX: &str = "lock.";

/// The fields are released in this order: whoever gets the `flock` next takes our claim for a dead one.
pub(super) struct FolderLock {
    list_lock: ListLock,
    flock: Flock,
}

struct Flock {
    file: File,
    /// False where the file system has no `flock`.
    is_held: bool,
}

impl Drop for Flock {
    fn drop(&mut self) {
        // A child process that is being started may still hold a copy of the descriptor.
        let _ = self.file.unlock();
    }
}

impl FolderStore {
    /// Returns the time by the file system's clock.
    pub(super) fn take_lock(&self) -> Result<Timestamp> {
        let failed = |error| self.error(".arius-run/lock", error);
        let locked = || Error::new(ErrorKind::Locked, &self.location, "locked by another run");

        let path = self.private(FLOCK_FILE);
        let file = self.with_parent(&path, || owner::open_or_create_file(&path)).map_err(failed)?;
        let flock = match file.try_lock() {
            Err(TryLockError::WouldBlock) => return Err(locked()),
            outcome => Flock { file, is_held: outcome.is_ok() },
        };
        let identity = Stat::of(&flock.file).map_err(failed)?.identity();
        let entries = EntryFiles {
            folder: self.private(""),
            location: format!("{}/.arius-run/lock", self.location),
            holder: Holder::this_process(flock.is_held.then_some(identity)),
        };
        let list_lock = self.waiter.lock().try_lock(Arc::new(entries), Timing::DEFAULT)?.ok_or_else(locked)?;
        let taken_at = list_lock.taken_at();
        *self.lock.write() = Some(FolderLock { list_lock, flock });
        Ok(taken_at)
    }

    /// Asks the file system whether the lock is still ours.
    pub(super) fn verify_lock(&self) -> Result<()> {
        let lost = || Error::new(ErrorKind::LockLost, &self.location, "the lock was lost; was the disk unplugged?");
        let lock = self.lock.read();
        let lock = lock.as_ref().ok_or_else(lost)?;
        let identity = |file: &File| Stat::of(file).ok().map(|stat| stat.identity());
        let named = File::open(self.private(FLOCK_FILE)).map_err(|_| lost())?;
        if identity(&named).is_none() || identity(&named) != identity(&lock.flock.file) {
            return Err(lost());
        }
        // Unlike a stat, an open is never answered from a cache.
        if File::open(entry_path(&self.private(""), lock.list_lock.claim())).is_err() {
            return Err(Error::new(ErrorKind::LockLost, &self.location, "the lock was lost to another run"));
        }
        lock.list_lock.confirm()
    }

    /// For mounts that ignore the sync of a folder: the sync of a file that has just changed makes the file system
    /// behind the mount commit its log, and so the names that changed earlier.
    pub(super) fn commit_log(&self) -> io::Result<()> {
        match &*self.lock.read() {
            Some(lock) if !self.mount().is_native => {
                lock.flock.file.set_len(0)?;
                lock.flock.file.sync_all()
            }
            _ => Ok(()),
        }
    }

    /// Call just before a delete or a snapshot.
    pub(super) fn fence(&self) -> Result<()> {
        if self.lock.read().is_none() {
            return Ok(());
        }
        self.verify_lock()
    }

    /// Call just before any other write. It only looks at the clock.
    pub(super) fn check_lease(&self) -> Result<()> {
        match &*self.lock.read() {
            Some(lock) => lock.list_lock.confirm(),
            None => Ok(()),
        }
    }
}

/// Empty files, which need no free block. Creating one also empties a mount's cached listing of the folder.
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
            Err(error) if matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded) => {
                self.link(path).map_err(|_| error)
            }
            created => created.map(drop),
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
