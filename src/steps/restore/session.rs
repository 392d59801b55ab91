//! What the parts of one restore share, and how they report what becomes of each path.

use std::collections::HashSet;
use std::fmt::Display;
use std::io;
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};

use super::limits::FileSystems;
use super::split::SplitFiles;
use super::wanted::Differences;
use super::{Options, Report};
use crate::format::path::{TreePath, TreePathBuf};
use crate::monitor::{Monitor, Severity};
use crate::platform::{self, Dir, EditedMeanwhile, FolderCursor};
use crate::repository::chunks::Rehydrator;
use crate::repository::snapshots::StoredSnapshot;
use crate::repository::{Context, Reader, Result};
use crate::steps::counted;

pub(super) const NO_FOLDER: &str = "its folder could not be made";

pub(super) struct Session {
    pub reader: Arc<Reader>,
    pub rehydrator: Rehydrator,
    pub options: Options,
    pub umask: u32,
    pub report: Mutex<Report>,
    pub file_systems: FileSystems,
    pub split_files: SplitFiles,
    /// The files that are in place and that hard links may be made to.
    pub linkable_files: Mutex<HashSet<TreePathBuf>>,
    /// Folders that could not be made. Their names may lead into other folders, as `docs` does into `Docs` on exFAT.
    failed_folders: RwLock<HashSet<TreePathBuf>>,
    first_without_owner: Mutex<Option<TreePathBuf>>,
}

impl Session {
    pub(crate) fn new(
        reader: Arc<Reader>,
        rehydrator: Rehydrator,
        file_systems: FileSystems,
        options: &Options,
        stored: &StoredSnapshot,
    ) -> Self {
        let report = Report {
            snapshot: stored.name.clone(),
            complete: stored.origin().is_none_or(|origin| origin.complete),
            dry_run: options.dry_run,
            ..Report::default()
        };
        Self {
            reader,
            rehydrator,
            options: options.clone(),
            umask: platform::umask(),
            report: Mutex::new(report),
            file_systems,
            split_files: SplitFiles::default(),
            linkable_files: Mutex::default(),
            failed_folders: RwLock::default(),
            first_without_owner: Mutex::default(),
        }
    }

    pub(crate) fn monitor(&self) -> &Monitor {
        &self.reader.monitor
    }

    /// The folder in which to make `path`, and its name there. Every new name goes through this check.
    pub(crate) fn parent_for_new<'a>(
        &self,
        cursor: &mut FolderCursor,
        path: &'a TreePath,
    ) -> io::Result<(Arc<Dir>, &'a [u8])> {
        if self.is_under_failed_folder(path) {
            return Err(io::Error::new(io::ErrorKind::InvalidFilename, NO_FOLDER));
        }
        let (dir, name) = cursor.parent_of(path)?;
        if self.file_systems.limits(&dir).alters(name) {
            return Err(platform::staging::refused_name());
        }
        Ok((dir, name))
    }

    /// Reports the folder, and keeps anything from being written under it.
    pub(crate) fn fail_folder(&self, folder: &TreePath, error: io::Error) -> Result<()> {
        if !self.is_under_failed_folder(folder) {
            self.failed_folders.write().insert(folder.to_owned());
        }
        self.fail_to_write(folder, error)
    }

    fn is_under_failed_folder(&self, path: &TreePath) -> bool {
        let failed_folders = self.failed_folders.read();
        if failed_folders.is_empty() {
            return false;
        }
        let mut folders_above = path.ancestors().skip(1);
        folders_above.any(|folder| !folder.is_root() && failed_folders.contains(folder))
    }

    pub(crate) fn fail(&self, path: &TreePath, cause: impl Display) {
        self.report.lock().failed += 1;
        self.monitor().problem(Severity::Failure, shown(path), format!("not restored: {cause}"));
    }

    /// Reports the one path and lets the restore go on, unless nothing more can be written to the disk.
    pub(crate) fn fail_to_write(&self, path: &TreePath, error: io::Error) -> Result<()> {
        if is_disk_unwritable(&error) {
            return Err(error).with_context(|| format!("cannot write to {}", self.options.target));
        }
        match error.kind() {
            io::ErrorKind::AlreadyExists => self.leave_out(
                path,
                "something took its name during the restore, or a name that this file system cannot tell from it",
            ),
            io::ErrorKind::InvalidFilename => self.leave_out(path, error),
            _ if error.get_ref().is_some_and(|cause| cause.is::<EditedMeanwhile>()) => {
                self.report_conflict(path, error)
            }
            _ => {
                self.report.lock().unwritable += 1;
                self.fail(path, error);
            }
        }
        Ok(())
    }

    /// The start of the message for a failed sync.
    pub(crate) fn cannot_sync(&self) -> String {
        format!("cannot sync {}", self.options.target)
    }

    /// For a path that the target has no place for.
    pub(crate) fn leave_out(&self, path: &TreePath, why: impl Display) {
        self.report.lock().left_out += 1;
        self.warn(path, format!("left out: {why}"));
    }

    /// For something in the target that differs from the snapshot, and stays as it is.
    pub(crate) fn report_conflict(&self, path: &TreePath, why: impl Display) {
        self.report.lock().kept += 1;
        self.warn(path, format!("left as it is: {why}"));
    }

    pub(crate) fn report_attribute_conflict(&self, path: &TreePath, differences: Differences) {
        let names = differences.names();
        self.report_conflict(path, format!("it differs from the snapshot in its {names}; --overwrite puts that right"));
    }

    pub(crate) fn note_planned_download(&self, path: &TreePath, size: u64) {
        self.report.lock().planned.add(size);
        if self.options.dry_run {
            self.monitor().explain(path, "would be restored");
        }
    }

    /// Call it after the last download. A split file that is unfinished then waits for a rehydration.
    pub(crate) fn note_pending_split_files(&self) {
        let unfinished = self.split_files.unfinished();
        let mut report = self.report.lock();
        report.pending = report.pending.plus(unfinished);
    }

    pub(crate) fn note_identical(&self, path: &TreePath) {
        self.report.lock().identical += 1;
        self.monitor().explain(path, "already there");
    }

    pub(crate) fn note_lost_attributes(&self, path: &TreePath, why: impl Display) {
        self.warn(path, format!("restored without all its attributes: {why}"));
    }

    /// This may be true of every path, so `conclude` gives one warning for all of them.
    pub(crate) fn note_lost_owner(&self, path: &TreePath) {
        self.report.lock().without_owner += 1;
        self.first_without_owner.lock().get_or_insert_with(|| path.to_owned());
        self.monitor().explain(shown(path), "lacks its owner, its group or a privileged attribute");
    }

    pub(crate) fn warn(&self, path: &TreePath, message: impl Display) {
        self.monitor().problem(Severity::Incomplete, shown(path), message);
    }

    pub(crate) fn conclude(&self) -> Report {
        let mut report = std::mem::take(&mut *self.report.lock());
        if let Some(first) = self.first_without_owner.lock().take() {
            let paths = counted(report.without_owner, "path");
            let message = format!(
                "the owner, group or privileged attributes of {paths}, starting with this one, could not be given, \
                 and modes were narrowed to match; only root can give them, and --verbose names each"
            );
            self.warn(&first, message);
        }
        report.keeps_modes = self.file_systems.all_keep_modes();
        report.problems = self.monitor().problems();
        report
    }
}

/// Whether every other write to the same disk would fail too.
pub(super) fn is_disk_unwritable(error: &io::Error) -> bool {
    use io::ErrorKind::{QuotaExceeded, ReadOnlyFilesystem, StorageFull};
    matches!(error.kind(), StorageFull | QuotaExceeded | ReadOnlyFilesystem)
}

fn shown(path: &TreePath) -> &[u8] {
    if path.is_root() { b"." } else { path.as_bytes() }
}
