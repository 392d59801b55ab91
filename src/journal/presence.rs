//! Signs of life. A process holds a lock on a file of its own, and the kernel drops the lock however it dies.

use std::fs::{self, File, TryLockError};
use std::io::Read;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::Progress;
use crate::platform::owner;

/// Every message is padded to this, so that one write replaces the last.
const MESSAGE_BYTES: usize = 512;

#[derive(Debug)]
pub struct Presence {
    file: File,
    path: PathBuf,
}

impl Presence {
    pub(super) fn announce(folder: &Path, name: &str) -> Result<Self> {
        let path = folder.join(name);
        let announce = || {
            owner::create_folders(folder)?;
            for dead in files(folder, "").filter(|path| message_of(path).is_none()) {
                let _ = fs::remove_file(dead);
            }
            // It gets its name only once locked, or another process could take it for dead.
            let file = owner::temporary_file(folder)?;
            file.as_file().lock()?;
            anyhow::Ok(file.persist(&path)?)
        };
        Ok(Self { file: announce().with_context(|| format!("cannot write in {}", folder.display()))?, path })
    }

    /// Tells `status` how far the run has come. If that fails, `status` shows less.
    pub fn publish(&self, progress: &Progress) {
        let message = format!("{:MESSAGE_BYTES$}", serde_json::to_string(progress).unwrap_or_default());
        let _ = self.file.write_all_at(message.as_bytes(), 0);
    }
}

impl Drop for Presence {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

/// What the file's owner last published, if it is alive.
pub(super) fn message_of(path: &Path) -> Option<Vec<u8>> {
    let mut file = File::open(path).ok()?;
    matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)).then(|| {
        let mut message = Vec::new();
        let _ = file.read_to_end(&mut message);
        message
    })
}

pub(super) fn any_alive(folder: &Path, prefix: &str) -> bool {
    files(folder, prefix).any(|path| message_of(&path).is_some())
}

fn files(folder: &Path, prefix: &str) -> impl Iterator<Item = PathBuf> {
    let matches = move |name: &str| name.starts_with(prefix) && !name.starts_with('.');
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter(move |entry| entry.file_name().to_str().is_some_and(matches)).map(|entry| entry.path())
}
