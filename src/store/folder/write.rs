//! Durable writes. A body goes under a temporary name, is synced, and is then renamed. Its metadata goes first.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use super::{FolderStore, etag};
use crate::platform::{Dir, FileSystem};
use crate::store::{Condition, ETag, Error, ErrorKind, Result, Store, UploadId, WriteOptions};

/// Up to this many deferred files are synced one by one, since a sync of the file system also waits for other
/// programs' writes.
const FEW: usize = 24;
/// Settling in rounds lets the syncs overlap other work.
const MOST_DEFERRED: usize = 2000;

#[derive(Default)]
pub(super) struct Deferred {
    /// Temporary name and final name, in order.
    pub renames: Vec<(PathBuf, PathBuf)>,
    pub deleted: Vec<PathBuf>,
}

impl FolderStore {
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

    pub(super) fn with_parent<T>(&self, path: &Path, action: impl Fn() -> io::Result<T>) -> io::Result<T> {
        match action() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => self.create_parent(path).and_then(|()| action()),
            other => other,
        }
    }

    pub(super) fn create_temporary(&self, upload: UploadId) -> io::Result<File> {
        let path = self.temporary_path(upload);
        self.with_parent(&path, || private_file().create_new(true).open(&path))
    }

    pub(super) fn write_temporary(&self, upload: UploadId, bytes: &[u8]) -> io::Result<File> {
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

    /// Gives a finished temporary file its blob name, now or at the next flush.
    pub(super) fn publish(&self, name: &str, upload: UploadId, body: &File, options: &WriteOptions) -> Result<ETag> {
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
            let upload = UploadId::random();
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

    pub(super) fn settle(&self, Deferred { renames, deleted }: Deferred) -> io::Result<()> {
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
}

/// Without encryption, a blob would show a private file to everyone.
pub(super) fn private_file() -> fs::OpenOptions {
    File::options().write(true).mode(0o600).clone()
}

pub(super) fn private_folder() -> fs::DirBuilder {
    let mut builder = fs::DirBuilder::new();
    builder.mode(0o700);
    builder
}

pub(super) fn note_parent(folders: &mut Vec<PathBuf>, path: &Path) {
    folders.extend(path.parent().filter(|parent| !folders.iter().any(|known| known == parent)).map(Path::to_owned));
}

pub(super) fn sync_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), |parent| Dir::open(parent)?.sync())
}
