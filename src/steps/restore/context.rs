//! What the parts of one restore share, and how they report each path that does not end up as the snapshot has it.

use std::collections::HashSet;
use std::fmt::Display;
use std::io;
use std::sync::Arc;

use anyhow::{Context as _, Result};
use parking_lot::{Mutex, RwLock};

use super::limits::FileSystems;
use super::wanted::Differences;
use super::{Options, Report};
use crate::monitor::{Monitor, Severity};
use crate::platform::{self, Beneath, Dir};
use crate::repository::Repository;
use crate::steps::counted;

pub const NO_FOLDER: &str = "its folder could not be made";

pub struct Context {
    pub repository: Arc<Repository>,
    pub options: Options,
    pub umask: u32,
    pub report: Mutex<Report>,
    pub file_systems: FileSystems,
    /// The files that other links wait for, once they are in place.
    pub landed: Mutex<HashSet<Vec<u8>>>,
    /// Folders that could not be made. Their names may lead into other folders, as `docs` does into `Docs` on exFAT.
    blocked: RwLock<HashSet<Vec<u8>>>,
    first_without_owner: Mutex<Option<Vec<u8>>>,
}

impl Context {
    pub fn new(repository: Arc<Repository>, options: &Options, report: Report) -> Self {
        Self {
            repository,
            options: options.clone(),
            umask: platform::umask(),
            report: Mutex::new(report),
            file_systems: FileSystems::new(!options.dry_run),
            landed: Mutex::default(),
            blocked: RwLock::default(),
            first_without_owner: Mutex::default(),
        }
    }

    pub fn monitor(&self) -> &Monitor {
        &self.repository.monitor
    }

    /// The folder in which to make `path`, and its name there. Every new name goes through this.
    pub fn place_for<'a>(&self, folders: &mut Beneath, path: &'a [u8]) -> io::Result<(Arc<Dir>, &'a [u8])> {
        if self.is_blocked(path) {
            return Err(io::Error::new(io::ErrorKind::InvalidFilename, NO_FOLDER));
        }
        let (dir, name) = folders.parent_of(path)?;
        if self.file_systems.limits(&dir).alters(name) {
            return Err(platform::staging::refused_name());
        }
        Ok((dir, name))
    }

    pub fn block(&self, folder: &[u8]) {
        if !self.is_blocked(folder) {
            self.blocked.write().insert(folder.to_vec());
        }
    }

    fn is_blocked(&self, path: &[u8]) -> bool {
        let blocked = self.blocked.read();
        !blocked.is_empty() && memchr::memchr_iter(b'/', path).any(|end| blocked.contains(&path[..end]))
    }

    pub fn fail(&self, path: &[u8], cause: impl Display) {
        self.report.lock().failed += 1;
        self.monitor().problem(Severity::Failure, shown(path), format!("not restored: {cause:#}"));
    }

    /// A failure to write is one file's own, unless the disk is full.
    pub fn fail_to_write(&self, path: &[u8], error: io::Error) -> Result<()> {
        use io::ErrorKind::{AlreadyExists, InvalidFilename, QuotaExceeded, ReadOnlyFilesystem, StorageFull};
        match error.kind() {
            StorageFull | QuotaExceeded | ReadOnlyFilesystem => {
                return Err(error).with_context(|| format!("cannot write to {}", self.options.target.display()));
            }
            AlreadyExists => self.leave_out(
                path,
                "something took its name during the restore, or a name that this file system cannot tell from it",
            ),
            InvalidFilename => self.leave_out(path, error),
            _ => self.fail(path, error),
        }
        Ok(())
    }

    pub fn cannot_sync(&self) -> String {
        format!("cannot sync {}", self.options.target.display())
    }

    /// The target has no place for it.
    pub fn leave_out(&self, path: &[u8], why: impl Display) {
        self.report.lock().left_out += 1;
        self.warn(path, format!("left out: {why}"));
    }

    pub fn keep(&self, path: &[u8], why: impl Display) {
        self.report.lock().kept += 1;
        self.warn(path, format!("left as it is: {why}"));
    }

    pub fn keep_attributes(&self, path: &[u8], differences: Differences) {
        let names = differences.names();
        self.keep(path, format!("it differs from the snapshot in its {names}; --overwrite puts that right"));
    }

    pub fn note_identical(&self, path: &[u8]) {
        self.report.lock().identical += 1;
        self.monitor().explain(path, "already there");
    }

    pub fn note_lost_attributes(&self, path: &[u8], why: impl Display) {
        self.warn(path, format!("restored without all its attributes: {why}"));
    }

    /// This may be true of every path, so all of them make one warning.
    pub fn note_lost_owner(&self, path: &[u8]) {
        self.report.lock().without_owner += 1;
        self.first_without_owner.lock().get_or_insert_with(|| path.to_vec());
        self.monitor().explain(shown(path), "lacks its owner, its group or a privileged attribute");
    }

    pub fn warn(&self, path: &[u8], message: impl Display) {
        self.monitor().problem(Severity::Incomplete, shown(path), message);
    }

    pub fn conclude(&self) -> Report {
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

fn shown(path: &[u8]) -> &[u8] {
    if path.is_empty() { b"." } else { path }
}
