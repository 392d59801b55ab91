//! Files in a user's folder that take their final names only once they are whole and on disk.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::sync::Arc;

pub(crate) use super::temporary::{explain_name_error, refused_name};
use super::{Dir, FolderCursor, Replace, Root, Stat, partial_name, split_path, sync_file};

/// A private file under a temporary name. Dropping it removes it.
pub(crate) struct Staged {
    pub file: File,
    pub dir: Arc<Dir>,
    /// The final name. It is `None` once a [`Publisher`] has taken over the duty to clean up.
    name: Option<Vec<u8>>,
}

impl Staged {
    pub(crate) fn create(dir: Arc<Dir>, name: &[u8]) -> io::Result<Self> {
        let file = dir.create_temporary(name, |temporary| dir.create_file(temporary))?;
        Ok(Self::adopt(file, dir, name))
    }

    /// Takes over a file that has the temporary name for `name` already.
    pub(crate) fn adopt(file: File, dir: Arc<Dir>, name: &[u8]) -> Self {
        Self { file, dir, name: Some(name.to_vec()) }
    }
}

impl Drop for Staged {
    fn drop(&mut self) {
        if let Some(name) = &self.name {
            let _ = self.dir.remove_file(&partial_name(name));
        }
    }
}

/// Gives many staged files their names for the price of one sync, where the file system allows that.
///
/// Dropping it removes the files that still wait.
pub(crate) struct Publisher {
    folders: FolderCursor,
    waiting: Vec<WaitingFile>,
    /// By device: a folder on each file system that was written to, and that one sync covers.
    file_systems: HashMap<u64, Arc<Dir>>,
}

struct WaitingFile {
    /// The final path, relative to the root.
    path: Vec<u8>,
    replace: Replace,
}

impl Publisher {
    pub(crate) fn new(root: impl Into<Root>) -> Self {
        Self { folders: FolderCursor::new(root), waiting: Vec::new(), file_systems: HashMap::new() }
    }

    pub(crate) fn waiting(&self) -> usize {
        self.waiting.len()
    }

    /// Queues a finished file, whose final `path` is relative to the root.
    pub(crate) fn add(&mut self, mut staged: Staged, path: Vec<u8>, replace: Replace) -> io::Result<()> {
        if staged.dir.has_reliable_syncfs() {
            let device = Stat::of(&staged.file)?.device;
            self.file_systems.entry(device).or_insert_with(|| staged.dir.clone());
        } else {
            sync_file(&staged.file)?;
        }
        staged.name = None;
        self.waiting.push(WaitingFile { path, replace });
        Ok(())
    }

    /// Syncs the waiting files, renames them, and tells `done` how each fared.
    ///
    /// The new names are durable only after a call of [`Publisher::sync`].
    pub(crate) fn publish(&mut self, mut done: impl FnMut(&[u8], io::Result<()>)) -> io::Result<()> {
        if self.waiting.is_empty() {
            return Ok(());
        }
        tracing::debug!(files = self.waiting.len(), "syncing and renaming staged files");
        self.sync()?;
        let mut unsynced = Vec::new();
        for file in std::mem::take(&mut self.waiting) {
            match self.rename(&file) {
                Ok(dir) => {
                    done(&file.path, Ok(()));
                    if !dir.has_reliable_syncfs() {
                        unsynced.push(file.path);
                    }
                }
                Err(error) => done(&file.path, Err(error)),
            }
        }
        self.sync_names(unsynced)
    }

    /// Returns the file's folder.
    fn rename(&mut self, file: &WaitingFile) -> io::Result<Arc<Dir>> {
        let (dir, name) = self.folders.parent_of(&file.path)?;
        dir.rename_temporary(name, file.replace)?;
        Ok(dir)
    }

    /// Makes new names durable one folder at a time, where [`Publisher::sync`] does not cover them.
    fn sync_names(&mut self, mut paths: Vec<Vec<u8>>) -> io::Result<()> {
        paths.sort_by(|left, right| folder_of(left).cmp(folder_of(right)));
        for siblings in paths.chunk_by(|left, right| folder_of(left) == folder_of(right)) {
            let dir = self.folders.folder(folder_of(&siblings[0]))?;
            for path in siblings {
                let (_, name) = split_path(path);
                dir.sync_name(name)?;
            }
            dir.sync()?;
        }
        Ok(())
    }

    pub(crate) fn sync(&self) -> io::Result<()> {
        for dir in self.file_systems.values() {
            dir.sync_file_system()?;
        }
        Ok(())
    }
}

impl Drop for Publisher {
    fn drop(&mut self) {
        for file in &self.waiting {
            if let Ok((dir, name)) = self.folders.parent_of(&file.path) {
                let _ = dir.remove_file(&partial_name(name));
            }
        }
    }
}

fn folder_of(path: &[u8]) -> &[u8] {
    let (folder, _) = split_path(path);
    folder
}
