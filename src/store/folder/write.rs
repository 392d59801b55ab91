//! Durable writes. A body goes under a temporary name, is synced, and is then renamed. Its metadata goes first.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use super::FolderStore;
use crate::platform::{Dir, owner};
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
        match owner::create_folder(parent) {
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
        if self.mount().is_foreign {
            return self.with_parent(&path, || owner::create_file(&path));
        }
        // Without encryption, a blob that others could read would show them a private file.
        self.with_parent(&path, || File::options().read(true).write(true).create_new(true).mode(0o600).open(&path))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        if self.mount().is_foreign {
            return self.with_parent(to, || owner::rename_beneath(&self.root, from, to));
        }
        self.with_parent(to, || fs::rename(from, to))
    }

    pub(super) fn remove(&self, path: &Path) -> io::Result<()> {
        if self.mount().is_foreign {
            return owner::remove_beneath(&self.root, path);
        }
        fs::remove_file(path)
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
            Condition::Matches(expected) => self.stat(name)?.is_some_and(|stat| self.etag(name, &stat) == *expected),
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
        let deferred = options.deferred && !options.fenced && self.mount().syncs_as_a_whole;
        let sync = |file: &File| if deferred { Ok(()) } else { file.sync_all().map_err(failed) };
        let mut renames = vec![(self.temporary_path(written[0]), self.body_path(name)?)];
        // A blob that is replaced must not keep its old metadata.
        let replaces_metadata = || options.condition != Condition::Absent && self.metadata_path(name).exists();
        let mut metadata = None;
        if !options.metadata.is_empty() || replaces_metadata() {
            let upload = UploadId::random();
            written.push(upload);
            let json = serde_json::to_vec(&options.metadata).expect("a map of strings is valid JSON");
            sync(metadata.insert(self.write_temporary(upload, &json).map_err(failed)?))?;
            renames.insert(0, (self.temporary_path(upload), self.metadata_path(name)));
        }
        sync(body)?;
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
            for ((from, to), file) in renames.iter().zip(metadata.iter().chain([body])) {
                if options.fenced {
                    self.fence()?;
                } else {
                    self.check_lease()?;
                }
                self.rename(from, to).and_then(|()| sync_parent(to)).map_err(failed)?;
                if !self.mount().is_native {
                    // bindfs and sshfs ignore the sync of a folder. A sync of the file takes its new name along.
                    file.sync_all().map_err(failed)?;
                }
            }
        }
        let stat = body.metadata().map_err(failed)?;
        self.etag_of_file(name, body, &stat).map_err(failed)
    }

    fn sync_temporaries(&self, renames: &[(PathBuf, PathBuf)]) -> io::Result<()> {
        if renames.len() > FEW {
            return Dir::open(&self.root)?.sync_file_system();
        }
        renames.iter().try_for_each(|(from, _)| File::open(from)?.sync_all())
    }

    pub(super) fn settle(&self, Deferred { renames, deleted }: Deferred) -> Result<()> {
        let failed = |error| self.error("", error);
        self.sync_temporaries(&renames).map_err(failed)?;
        if !deleted.is_empty() {
            self.commit_log().map_err(failed)?;
        }
        let mut folders = deleted;
        let private = self.private("");
        let (metadata, bodies): (Vec<_>, Vec<_>) = renames.into_iter().partition(|(_, to)| to.starts_with(&private));
        for group in [metadata, bodies] {
            for (from, to) in group {
                self.check_lease()?;
                self.rename(&from, &to).map_err(failed)?;
                note_parent(&mut folders, &to);
            }
            folders.drain(..).try_for_each(|folder| Dir::open(&folder)?.sync()).map_err(failed)?;
        }
        Ok(())
    }
}

pub(super) fn note_parent(folders: &mut Vec<PathBuf>, path: &Path) {
    folders.extend(path.parent().filter(|parent| !folders.iter().any(|known| known == parent)).map(Path::to_owned));
}

pub(super) fn sync_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), |parent| Dir::open(parent)?.sync())
}
