//! The folder that holds a store: where its files are, and how to create, rename and remove them on its mount.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use jiff::Timestamp;

use crate::monitor::printable;
use crate::platform::{self, Dir, FileSystem, FileTime, owner};
use crate::store::{Error, ErrorKind, Result, UploadId};

pub(super) const PRIVATE_FOLDER: &str = ".arius-run";
/// The folders of blobs whose names say what they hold.
pub(super) const FIXED_CONTENT_FOLDERS: [&str; 5] =
    ["chunks/", "filetrees/", "snapshots/", "arius-run/attributes/", "arius-run/bundles/"];

/// What the file system under the root can be trusted with.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Mount {
    /// Inode numbers last, and no cache hides another host's writes.
    pub(super) is_native: bool,
    /// One sync of the file system makes every file durable.
    pub(super) has_reliable_syncfs: bool,
    /// We run as the superuser, in another user's repository. That user must own what we create.
    is_foreign: bool,
}

pub(super) struct Root {
    pub(super) path: PathBuf,
    /// The path, as messages show it.
    pub(super) location: String,
    mount: OnceLock<Mount>,
}

impl Root {
    pub(super) fn new(path: PathBuf) -> Self {
        let location = printable(path.as_os_str().as_encoded_bytes());
        Self { path, location, mount: OnceLock::new() }
    }

    pub(super) fn create(&self) -> Result<()> {
        let failed = |error| Error::from_io(&self.location, error);
        match owner::create_folder(&self.path) {
            Ok(()) => sync_parent(&self.path).map_err(failed),
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                let cause = "its parent folder does not exist; is the disk mounted?";
                Err(Error::new(ErrorKind::Other, &self.location, cause))
            }
            Err(error) => Err(failed(error)),
        }
    }

    pub(super) fn mount(&self) -> Mount {
        if let Some(mount) = self.mount.get() {
            return *mount;
        }
        // Nothing is remembered until the root exists.
        let Ok(dir) = Dir::open(&self.path) else {
            return Mount::default();
        };
        *self.mount.get_or_init(|| Mount {
            is_native: platform::file_system(&self.path).is_ok_and(|kind| kind == FileSystem::Native),
            has_reliable_syncfs: dir.has_reliable_syncfs(),
            is_foreign: owner::is_foreign(&self.path),
        })
    }

    pub(super) fn private_folder(&self) -> PathBuf {
        self.path.join(PRIVATE_FOLDER)
    }

    pub(super) fn temporary_folder(&self) -> PathBuf {
        self.private_folder().join("tmp")
    }

    pub(super) fn temporary_path(&self, upload: UploadId) -> PathBuf {
        self.temporary_folder().join(format!("{:032x}", upload.0))
    }

    pub(super) fn metadata_path(&self, name: &str) -> PathBuf {
        self.private_folder().join("metadata").join(name)
    }

    /// Fails for a name that would lead out of the root, or into the private folder.
    pub(super) fn body_path(&self, name: &str) -> Result<PathBuf> {
        if name.split('/').any(|part| matches!(part, "" | "." | ".." | PRIVATE_FOLDER)) {
            return Err(Error::new(ErrorKind::Other, name, "not a valid blob name"));
        }
        Ok(self.path.join(name))
    }

    /// Describes a failure with the blob `name`.
    pub(super) fn error(&self, name: &str, error: io::Error) -> Error {
        if error.kind() == io::ErrorKind::NotFound && !self.path.exists() {
            return Error::new(ErrorKind::NoContainer, &self.location, "the folder does not exist");
        }
        Error::from_io(&format!("{}/{name}", self.location), error)
    }

    /// What the file system says about a blob's body now. `None` means that there is no such blob.
    pub(super) fn stat(&self, name: &str) -> Result<Option<fs::Metadata>> {
        if !self.mount().is_native {
            let may_exist = platform::refresh_file(&self.body_path(name)?);
            if !may_exist {
                return Ok(None);
            }
        }
        self.cached_stat(name)
    }

    /// Like `stat`, but a network mount may answer with what it learned a while ago.
    pub(super) fn cached_stat(&self, name: &str) -> Result<Option<fs::Metadata>> {
        let path = self.body_path(name)?;
        let stat = if_present(fs::metadata(path)).map_err(|error| self.error(name, error))?;
        Ok(stat.filter(fs::Metadata::is_file))
    }

    /// Without encryption, a blob that others could read would show them a private file, so the file is private.
    pub(super) fn create_file(&self, path: &Path) -> io::Result<File> {
        if self.mount().is_foreign {
            return self.with_parent(path, || owner::create_file(path));
        }
        self.with_parent(path, || platform::create_private_file(path))
    }

    pub(super) fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        if self.mount().is_foreign {
            return self.with_parent(to, || owner::rename_beneath(&self.path, from, to));
        }
        self.with_parent(to, || platform::rename(from, to))
    }

    pub(super) fn remove(&self, path: &Path) -> io::Result<()> {
        if self.mount().is_foreign {
            return owner::remove_beneath(&self.path, path);
        }
        fs::remove_file(path)
    }

    /// Runs `action`. If the folder above `path` is missing, creates it and runs `action` again.
    pub(super) fn with_parent<T>(&self, path: &Path, action: impl Fn() -> io::Result<T>) -> io::Result<T> {
        match action() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                self.create_parent(path)?;
                action()
            }
            outcome => outcome,
        }
    }

    /// Creates the missing folders above `path`, durably. The root is never among them.
    fn create_parent(&self, path: &Path) -> io::Result<()> {
        let Some(parent) = path.parent() else {
            return Ok(());
        };
        if parent == self.path || parent.is_dir() {
            return Ok(());
        }
        self.create_parent(parent)?;
        match owner::create_folder(parent) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
            _ => sync_parent(parent),
        }
    }
}

pub(super) fn has_fixed_content(name: &str) -> bool {
    FIXED_CONTENT_FOLDERS.iter().any(|folder| name.starts_with(folder))
}

pub(super) fn modified(stat: &fs::Metadata) -> Timestamp {
    let time = FileTime::modified(stat);
    Timestamp::new(time.seconds, time.nanos as i32).unwrap_or(Timestamp::MAX)
}

pub(super) fn sync_folder(path: &Path) -> io::Result<()> {
    Dir::open(path)?.sync()
}

pub(super) fn sync_parent(path: &Path) -> io::Result<()> {
    match path.parent() {
        Some(parent) => sync_folder(parent),
        None => Ok(()),
    }
}

/// Turns "not found" into `None`.
pub(super) fn if_present<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Ok(value) => Ok(Some(value)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}
