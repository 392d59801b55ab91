//! Goes through some paths of a snapshot in order, for a caller that sends them on as a stream.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{marks, typed_paths};
use crate::format::path::TreePathBuf;
use crate::monitor::Severity;
use crate::platform::Kind;
use crate::repository::files::{ContentReader, OnlineCheck, StoredFile};
use crate::repository::snapshots::StoredSnapshot;
use crate::repository::trees::{Entry, Selection, Walk};
use crate::repository::{Error, Reader, Result};

pub(crate) struct Export<'a> {
    reader: &'a Arc<Reader>,
    contents: &'a ContentReader,
    stored: &'a StoredSnapshot,
    selection: Selection,
}

impl<'a> Export<'a> {
    /// Fails if the snapshot lacks one of the paths, or with [`Error::Offline`] if any content is archived.
    /// It reads no chunk. An empty list selects everything.
    pub(crate) fn new(
        reader: &'a Arc<Reader>,
        contents: &'a ContentReader,
        stored: &'a StoredSnapshot,
        paths: &[TreePathBuf],
    ) -> Result<Self> {
        let selection = Selection::of(paths);
        let mut walk = Walk::new(reader, &stored.snapshot, selection.clone())?.prefetched()?;
        let mut unseen_paths: BTreeSet<_> = paths.iter().collect();
        let mut online_check = OnlineCheck::new(contents);
        // Damage is reported later, with each path that it affects.
        while let Some(entry) = walk.next_entry_ignoring_damage()? {
            unseen_paths.remove(&entry.path);
            if let Some(file) = entry.file().filter(|_| selection.includes(&entry.key)) {
                online_check.add(file)?;
            }
        }
        if let Some(path) = unseen_paths.first() {
            return Err(typed_paths::not_found(&walk, stored, path));
        }
        online_check.finish()?;
        Ok(Self { reader, contents, stored, selection })
    }

    /// Shows `visit` each entry, and for a file what to read it by. An entry that the snapshot cannot give is reported
    /// to the monitor, and passed over.
    pub(crate) fn for_each<E: From<Error>>(
        &self,
        mut visit: impl FnMut(&Entry, Option<&StoredFile>) -> Result<(), E>,
    ) -> Result<(), E> {
        let monitor = &self.reader.monitor;
        let mut walk = Walk::new(self.reader, &self.stored.snapshot, self.selection.clone())?;
        while let Some(entry) = walk.next_entry()? {
            if !self.selection.includes(&entry.key) {
                continue;
            }
            if let Some(mark) = entry.mark() {
                monitor.problem(Severity::Incomplete, &entry.path, marks::explain(mark));
            }
            if entry.is_left_out() {
                continue;
            }
            if entry.kind != Kind::File {
                visit(&entry, None)?;
                continue;
            }
            match self.open(&entry) {
                Ok(file) => visit(&entry, Some(&file))?,
                Err(error @ (Error::Damage(_) | Error::Refused(_))) => {
                    monitor.problem(Severity::Failure, &entry.path, format!("left out: {error}"));
                }
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }

    /// A stream cannot take back a file that it has begun, so the first piece is verified beforehand.
    fn open(&self, entry: &Entry) -> Result<StoredFile> {
        let file = self.contents.open(entry)?;
        self.contents.verify_start(&file)?;
        Ok(file)
    }
}
