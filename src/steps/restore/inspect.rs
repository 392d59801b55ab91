//! Looks at what the target has under each entry's name, and finds the content of what it lacks.

use std::io;
use std::sync::Arc;

use anyhow::Result;

use super::Context;
use crate::format::shard::IndexEntry;
use crate::platform::{self, Attributes, Beneath, Dir, Kind, Stat};
use crate::repository::walk::Entry;
use crate::repository::{Damaged, Index};
use crate::source::reading::ReadError::{self, Unreadable};
use crate::source::reading::{Keep, SourceFile};

/// What the target has under an entry's name, or under a name that its file system takes for the same.
pub enum Present {
    Nothing,
    Same(Twin),
    Other(Stat),
    Unknown(io::Error),
}

/// It has the entry's kind and content.
#[derive(Clone, Copy, serde::Serialize, serde::Deserialize)]
pub struct Twin {
    pub stat: Stat,
    pub has_same_attributes: bool,
    pub needs_own_sync: bool,
}

pub struct Inspected {
    pub entry: Entry,
    pub present: Present,
    /// For a file that is to be fetched.
    pub home: Option<Result<IndexEntry, Damaged>>,
}

pub struct Inspector {
    pub context: Arc<Context>,
    pub index: Index,
    /// `None` if the target does not exist yet.
    pub root: Option<Arc<Dir>>,
}

impl Inspector {
    pub fn inspect(&self, batch: Vec<Entry>) -> Result<Vec<Inspected>> {
        let mut folders = self.root.clone().map(Beneath::new);
        let mut inspected = Vec::with_capacity(batch.len());
        for entry in batch {
            let present = match &mut folders {
                Some(folders) if !entry.key.is_root() => self.look(folders, &entry)?,
                _ => Present::Nothing,
            };
            let home = match entry.file() {
                Some(file) if !matches!(present, Present::Same(_)) => Some(self.index.home_of(file.content)?),
                _ => None,
            };
            inspected.push(Inspected { entry, present, home });
        }
        Ok(inspected)
    }

    pub fn look(&self, folders: &mut Beneath, entry: &Entry) -> Result<Present> {
        let error = match self.compare(folders, entry) {
            Ok(present) => return Ok(present),
            Err(Unreadable(error)) => error,
            Err(ReadError::Stopped(stopped)) => return Err(stopped.into()),
        };
        // Whatever is in the way of a folder is dealt with at that folder.
        Ok(if platform::is_absence(&error) { Present::Nothing } else { Present::Unknown(error) })
    }

    fn compare(&self, folders: &mut Beneath, entry: &Entry) -> Result<Present, ReadError> {
        let (dir, name) = folders.parent_of(&entry.path).map_err(Unreadable)?;
        let stat = dir.stat(name).map_err(Unreadable)?;
        if stat.kind != entry.kind || !self.has_same_content(&dir, name, stat, entry)? {
            return Ok(Present::Other(stat));
        }
        let has_same_attributes = entry.record.as_ref().is_some_and(|record| {
            dir.xattrs_of(name).is_ok_and(|xattrs| Attributes::new(&stat, xattrs) == record.attributes)
        });
        Ok(Present::Same(Twin { stat, has_same_attributes, needs_own_sync: !dir.syncs_as_a_whole() }))
    }

    fn has_same_content(&self, dir: &Arc<Dir>, name: &[u8], stat: Stat, entry: &Entry) -> Result<bool, ReadError> {
        Ok(match (entry.kind, entry.file(), &entry.record) {
            (Kind::File, Some(file), record) if record.as_ref().is_none_or(|record| record.size == stat.size) => {
                let existing = SourceFile::open(dir, name, stat, self.context.monitor())?;
                let hashed = existing.hash(self.context.repository.hasher(), Keep::Nothing, |_| {})?;
                hashed.is_some_and(|hashed| hashed.content == file.content)
            }
            (Kind::File, ..) => false,
            (Kind::Symlink, _, Some(record)) => dir.read_link(name).map_err(Unreadable)? == record.target,
            (Kind::CharacterDevice | Kind::BlockDevice, _, Some(record)) => record.size == stat.rdev,
            _ => true,
        })
    }
}
