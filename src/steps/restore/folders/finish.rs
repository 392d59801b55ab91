//! Gives the folders their attributes, and makes the whole restore durable.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use super::{LastStep, PreparedFolder};
use crate::format::path::{TreePath, TreePathBuf};
use crate::platform::{Dir, FolderCursor, Replace, Root, Stat};
use crate::repository::{Context, Result};
use crate::spool::Spool;
use crate::steps::restore::Session;
use crate::steps::restore::plan::RestoreItem;
use crate::steps::restore::set_attributes::set_attributes;
use crate::steps::restore::wanted::WantedAttributes;

/// Children go before their parent, whose mode may shut us out.
pub(in crate::steps::restore) fn finish(session: &Session, root: &Root, folders: Spool<PreparedFolder>) -> Result<()> {
    let mut finisher = Finisher {
        session,
        cursor: FolderCursor::new(root.clone()),
        latest_path: TreePathBuf::default(),
        ancestors: Vec::new(),
        file_systems: HashMap::new(),
    };
    for folder in folders.into_items()? {
        finisher.visit(folder?).with_context(|| session.cannot_sync())?;
    }
    finisher.finish_rest_and_sync().with_context(|| session.cannot_sync())
}

struct Finisher<'a> {
    session: &'a Session,
    cursor: FolderCursor,
    latest_path: TreePathBuf,
    /// The unfinished folders, from the root down to the latest one.
    ancestors: Vec<Ancestor>,
    /// By device: a folder on each file system, since other disks may be mounted inside the target.
    file_systems: HashMap<u64, Arc<Dir>>,
}

struct Ancestor {
    /// Its path is this much of the latest one. Keeping each path would cost the square of the depth.
    path_length: usize,
    wanted: WantedAttributes,
    last_step: LastStep,
}

impl Finisher<'_> {
    /// Finishes the folders that this one does not lie in, since the walk has left them for good.
    fn visit(&mut self, folder: PreparedFolder) -> io::Result<()> {
        let PreparedFolder { item, last_step } = folder;
        while let Some(ancestor) = self.ancestors.pop() {
            if item.path.starts_with(self.path_of(&ancestor)) {
                self.ancestors.push(ancestor);
                break;
            }
            self.finish_folder(ancestor)?;
        }
        self.ancestors.push(Ancestor { path_length: item.path.len(), wanted: item.wanted, last_step });
        self.latest_path = item.path;
        Ok(())
    }

    fn finish_rest_and_sync(&mut self) -> io::Result<()> {
        while let Some(ancestor) = self.ancestors.pop() {
            self.finish_folder(ancestor)?;
        }
        for dir in self.file_systems.values() {
            match dir.sync_file_system() {
                // Each file and folder has had a sync of its own.
                Err(error) if error.kind() == io::ErrorKind::Unsupported => {}
                other => other?,
            }
            dir.sync_disks_beneath();
        }
        Ok(())
    }

    fn path_of(&self, ancestor: &Ancestor) -> &TreePath {
        TreePath::new(&self.latest_path[..ancestor.path_length])
    }

    fn finish_folder(&mut self, folder: Ancestor) -> io::Result<()> {
        let item =
            RestoreItem { path: self.path_of(&folder).to_owned(), wanted: folder.wanted, replace: Replace::Nothing };
        let dir = match self.cursor.folder(&item.path) {
            Ok(dir) => dir,
            Err(error) => {
                self.session.note_lost_attributes(&item.path, error);
                return Ok(());
            }
        };
        let stat = Stat::of(&*dir)?;
        match folder.last_step {
            LastStep::SetAttributes => set_attributes(self.session, &item, &dir, dir.file()),
            LastStep::SetTime => self.set_time(&item, &dir, &stat),
            LastStep::SyncOnly => {}
        }
        if !dir.has_reliable_syncfs() {
            dir.sync()?;
        }
        self.file_systems.entry(stat.device).or_insert(dir);
        Ok(())
    }

    fn set_time(&self, item: &RestoreItem, dir: &Dir, stat: &Stat) {
        let Some(record) = item.wanted.record() else { return };
        let mtime = record.attributes.mtime;
        if stat.mtime != mtime
            && let Err(error) = mtime.set_as_mtime(dir.file())
        {
            self.session.note_lost_attributes(&item.path, format!("its time cannot be set: {error}"));
        }
    }
}
