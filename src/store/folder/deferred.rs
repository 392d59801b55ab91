//! Writes and deletes that wait for a flush, so that one sync covers many of them.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::{io, mem};

use tracing::debug;

use super::FolderStore;
use super::root::sync_folder;
use super::write::Rename;
use crate::platform::{self, Dir};
use crate::store::Result;

/// Up to this many files are synced one by one, since a sync of the file system also waits for other programs' writes.
const MAX_SINGLE_SYNCS: usize = 24;
/// A queue of this length is flushed unasked, so that the syncs overlap other work.
const MAX_DEFERRED: usize = 2000;

#[derive(Default)]
pub(super) struct Deferred {
    /// In the order of the writes.
    pub(super) renames: Vec<Rename>,
    pub(super) folders_with_deletes: UnsyncedFolders,
}

/// Folders whose changed names are not durable yet.
#[derive(Default)]
pub(super) struct UnsyncedFolders(Vec<PathBuf>);

impl UnsyncedFolders {
    pub(super) fn add_parent_of(&mut self, path: &Path) {
        if let Some(parent) = path.parent()
            && !self.0.iter().any(|known| known == parent)
        {
            self.0.push(parent.to_owned());
        }
    }

    fn sync(&mut self) -> io::Result<()> {
        for folder in self.0.drain(..) {
            sync_folder(&folder)?;
        }
        Ok(())
    }
}

impl FolderStore {
    /// Queues the renames of one blob together, so that no flush takes the body without its metadata.
    pub(super) fn defer(&self, renames: impl Iterator<Item = Rename>) -> Result<()> {
        let mut deferred = self.deferred.lock();
        deferred.renames.extend(renames);
        let is_full = deferred.renames.len() >= MAX_DEFERRED;
        drop(deferred);

        let is_flushing = self.flush_outcome.is_locked();
        if is_full && !is_flushing {
            self.flush_deferred()?;
        }
        Ok(())
    }

    pub(super) fn flush_deferred(&self) -> Result<()> {
        let mut outcome = self.flush_outcome.lock();
        if outcome.is_ok() {
            let deferred = mem::take(&mut *self.deferred.lock());
            *outcome = self.make_durable(deferred);
        }
        outcome.clone()
    }

    fn make_durable(&self, deferred: Deferred) -> Result<()> {
        let failed = |error| self.root.error("", error);
        let Deferred { renames, folders_with_deletes: mut folders } = deferred;
        debug!(files = renames.len(), folders_with_deletes = folders.0.len(), "flushing");
        self.sync_temporaries(&renames).map_err(failed)?;
        if !folders.0.is_empty() {
            self.commit_file_system_log().map_err(failed)?;
        }

        // All metadata is durable before any body appears, so that a crash leaves no body without its metadata.
        let private_folder = self.root.private_folder();
        let (metadata, bodies): (Vec<_>, Vec<_>) =
            renames.into_iter().partition(|rename| rename.to.starts_with(&private_folder));
        for group in [metadata, bodies] {
            for rename in group {
                self.check_lease()?;
                self.root.rename(&rename.from, &rename.to).map_err(failed)?;
                folders.add_parent_of(&rename.to);
            }
            folders.sync().map_err(failed)?;
        }
        Ok(())
    }

    fn sync_temporaries(&self, renames: &[Rename]) -> io::Result<()> {
        if renames.len() > MAX_SINGLE_SYNCS {
            return Dir::open(&self.root.path)?.sync_file_system();
        }
        for rename in renames {
            platform::sync_file(&File::open(&rename.from)?)?;
        }
        Ok(())
    }
}
