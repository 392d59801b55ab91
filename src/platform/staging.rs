//! Files in a user's folder that take their final names only once they are whole and on disk.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::sync::Arc;

use rustix::io::Errno;

use super::{Beneath, Dir, Stat, split_path};

const PREFIX: &[u8] = b".arius-run-";
const SUFFIX: &[u8] = b".partial";
const REMOVAL_SUFFIX: &[u8] = b".removing";

/// The same for every attempt at `name`, so that the next attempt clears what a killed one left.
pub fn temporary_name(name: &[u8]) -> Vec<u8> {
    [PREFIX, format!("{:032x}", xxhash_rust::xxh3::xxh3_128(name)).as_bytes(), SUFFIX].concat()
}

/// The name that a file has between its last check and its removal. What a crash leaves under it is the user's data.
///
/// It follows from the file's own name, so the pointer beside it tells the next run what the file was called.
pub fn aside_name(name: &[u8]) -> Vec<u8> {
    [PREFIX, format!("{:032x}", xxhash_rust::xxh3::xxh3_128(name)).as_bytes(), REMOVAL_SUFFIX].concat()
}

pub fn is_aside_name(name: &[u8]) -> bool {
    is_ours(name, REMOVAL_SUFFIX)
}

/// A name from `temporary_name`: never the user's data.
pub fn is_partial_name(name: &[u8]) -> bool {
    is_ours(name, SUFFIX)
}

/// Any name that we use for a moment in a user's folder.
pub fn is_temporary_name(name: &[u8]) -> bool {
    is_ours(name, SUFFIX) || is_ours(name, REMOVAL_SUFFIX)
}

fn is_ours(name: &[u8], suffix: &[u8]) -> bool {
    let digits = name.strip_prefix(PREFIX).and_then(|rest| rest.strip_suffix(suffix));
    digits.is_some_and(|digits| digits.len() == 32 && digits.iter().all(u8::is_ascii_hexdigit))
}

impl Dir {
    /// Calls `create` with the temporary name for `name`, first clearing that name if it is taken.
    pub fn create_temporary<T>(&self, name: &[u8], create: impl Fn(&[u8]) -> io::Result<T>) -> io::Result<T> {
        let temporary = temporary_name(name);
        match create(&temporary) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                self.remove_file(&temporary)?;
                create(&temporary)
            }
            other => other,
        }
    }

    /// Gives `name` to what has the temporary name for it. After a failure the temporary name is gone too.
    pub fn rename_temporary(&self, name: &[u8], replace: bool) -> io::Result<()> {
        let temporary = temporary_name(name);
        let Err(error) = self.rename(&temporary, name, replace) else { return Ok(()) };
        match self.remove_file(&temporary) {
            Ok(()) => Err(blame_name(error)),
            Err(_) => Err(error),
        }
    }
}

/// For the error of making a new name in a folder that exists. exFAT answers "no such file" to a name with a colon.
pub fn blame_name(error: io::Error) -> io::Error {
    match Errno::from_io_error(&error) {
        Some(Errno::NOENT | Errno::INVAL | Errno::ILSEQ | Errno::NAMETOOLONG) => refused_name(),
        _ => error,
    }
}

pub fn refused_name() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidFilename, "the file system does not accept its name")
}

/// A private file under a temporary name. Dropping it removes it.
pub struct Staged {
    pub file: File,
    pub dir: Arc<Dir>,
    name: Option<Vec<u8>>,
}

impl Staged {
    pub fn create(dir: Arc<Dir>, name: &[u8]) -> io::Result<Self> {
        let file = dir.create_temporary(name, |temporary| dir.create_file(temporary))?;
        Ok(Self { file, dir, name: Some(name.to_vec()) })
    }
}

impl Drop for Staged {
    fn drop(&mut self) {
        if let Some(name) = &self.name {
            let _ = self.dir.remove_file(&temporary_name(name));
        }
    }
}

/// Gives many staged files their names for the price of one sync, where the file system allows that.
/// Dropping it removes those that still wait.
pub struct Publisher {
    folders: Beneath,
    waiting: Vec<(Vec<u8>, bool)>,
    /// A folder on each file system that was written to and that one sync covers.
    file_systems: HashMap<u64, Arc<Dir>>,
}

impl Publisher {
    pub fn new(root: Arc<Dir>) -> Self {
        Self { folders: Beneath::new(root), waiting: Vec::new(), file_systems: HashMap::new() }
    }

    pub fn waiting(&self) -> usize {
        self.waiting.len()
    }

    /// Queues a finished file, whose final `path` is relative to the root.
    pub fn add(&mut self, mut staged: Staged, path: Vec<u8>, replace: bool) -> io::Result<()> {
        if staged.dir.syncs_as_a_whole() {
            let device = Stat::of(&staged.file)?.device;
            self.file_systems.entry(device).or_insert_with(|| staged.dir.clone());
        } else {
            staged.file.sync_all()?;
        }
        staged.name = None;
        self.waiting.push((path, replace));
        Ok(())
    }

    /// Syncs the waiting files, renames them, and tells `done` how each fared. The names are durable after `sync`.
    pub fn publish(&mut self, mut done: impl FnMut(&[u8], io::Result<()>)) -> io::Result<()> {
        if !self.waiting.is_empty() {
            self.sync()?;
        }
        let mut unsynced = Vec::new();
        for (path, replace) in std::mem::take(&mut self.waiting) {
            let renamed = self.folders.parent_of(&path).and_then(|(dir, name)| {
                dir.rename_temporary(name, replace)?;
                Ok(dir)
            });
            if renamed.as_ref().is_ok_and(|dir| !dir.syncs_as_a_whole()) {
                unsynced.push(path.clone());
            }
            done(&path, renamed.map(drop));
        }
        self.sync_names(unsynced)
    }

    fn sync_names(&mut self, mut paths: Vec<Vec<u8>>) -> io::Result<()> {
        paths.sort_by(|left, right| split_path(left).0.cmp(split_path(right).0));
        for siblings in paths.chunk_by(|left, right| split_path(left).0 == split_path(right).0) {
            let (dir, _) = self.folders.parent_of(&siblings[0])?;
            // A FUSE view may ignore the sync of a folder. The disk beneath it commits a name with its file.
            for path in siblings {
                if let Ok(file) = dir.open_file(split_path(path).1) {
                    file.sync_all()?;
                }
            }
            dir.sync()?;
        }
        Ok(())
    }

    pub fn sync(&self) -> io::Result<()> {
        self.file_systems.values().try_for_each(|dir| dir.sync_file_system())
    }
}

impl Drop for Publisher {
    fn drop(&mut self) {
        for (path, _) in &self.waiting {
            let _ = self.folders.parent_of(path).and_then(|(dir, name)| dir.remove_file(&temporary_name(name)));
        }
    }
}
