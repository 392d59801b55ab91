//! Shows other processes that a run or a watcher is alive.
//!
//! Each holds a lock on a file of its own, and the kernel drops that lock however the process dies.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::Progress;
use crate::platform::{self, FileExt, owner};

/// Progress is padded to this length, so that one write replaces all of the last.
const PUBLISHED_BYTES: usize = 512;

/// A locked file, which is deleted when this is dropped.
#[derive(Debug)]
pub(crate) struct LivenessFile {
    file: File,
    path: PathBuf,
}

impl LivenessFile {
    pub(super) fn create(folder: &Path, name: &str) -> Result<Self> {
        let path = folder.join(name);
        let file = create_locked(folder, &path).with_context(|| format!("cannot write in {}", folder.display()))?;
        Ok(Self { file, path })
    }

    /// Tells `status` how far the run has come. If that fails, `status` shows less.
    pub(crate) fn publish(&self, progress: &Progress) {
        let json = serde_json::to_string(progress).unwrap_or_default();
        let padded = format!("{json:PUBLISHED_BYTES$}");
        let _ = self.file.write_all_at(padded.as_bytes(), 0);
    }
}

impl Drop for LivenessFile {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

/// What the file's owner last published, or `None` if the owner is dead.
pub(super) fn read_if_alive(path: &Path) -> Option<Vec<u8>> {
    let mut file = File::open(path).ok()?;
    if !platform::is_locked(&file) {
        return None;
    }
    let mut published = Vec::new();
    let _ = file.read_to_end(&mut published);
    Some(published)
}

pub(super) fn any_alive(folder: &Path, prefix: &str) -> bool {
    list(folder, prefix).iter().any(|path| read_if_alive(path).is_some())
}

/// This also clears away the files of dead processes.
fn create_locked(folder: &Path, path: &Path) -> io::Result<File> {
    owner::create_folders(folder)?;
    for other in list(folder, "") {
        if read_if_alive(&other).is_none() {
            let _ = fs::remove_file(other);
        }
    }
    // The file gets its name only once it is locked, or another process could take it for dead.
    let file = owner::temporary_file(folder)?;
    platform::lock_readable(file.as_file())?;
    platform::persist(file, path)
}

/// The files whose names start with `prefix`. Temporary files, which start with a dot, are left out.
fn list(folder: &Path, prefix: &str) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    let Ok(entries) = fs::read_dir(folder) else { return paths };
    for entry in entries.flatten() {
        if entry.file_name().to_str().is_some_and(|name| name.starts_with(prefix) && !name.starts_with('.')) {
            paths.push(entry.path());
        }
    }
    paths
}
