//! Gives their names back to files that a killed removal had renamed and not yet deleted.

use super::listing::{ListedChild, PointerRole};
use super::reading::SourceFile;
use crate::format::path::TreePath;
use crate::format::{ContentHash, Hasher};
use crate::monitor::Monitor;
use crate::platform::{Dir, Kind, deletion_name, is_deletion_name};

/// What a scan needs in order to undo interrupted removals.
#[derive(Clone)]
pub(crate) struct RemovalRecovery {
    pub hasher: Hasher,
    pub monitor: Monitor,
}

impl RemovalRecovery {
    /// Returns whether any file was renamed. A file that cannot be renamed is archived under the name that it has.
    pub(super) fn put_back_all(&self, dir: &Dir, folder: &TreePath, children: &[ListedChild]) -> bool {
        let mut has_renamed = false;
        for child in children {
            if child.kind == Kind::File
                && is_deletion_name(&child.name)
                && let Some(name) = self.original_name(dir, &child.name, children)
                && self.put_back(dir, folder, &child.name, name)
            {
                has_renamed = true;
            }
        }
        has_renamed
    }

    /// A file is renamed only once its pointer is durable, so one of the folder's pointers has its name.
    fn original_name<'c>(&self, dir: &Dir, renamed: &[u8], children: &'c [ListedChild]) -> Option<&'c [u8]> {
        for child in children {
            if child.role.is_some() && deletion_name(&child.name) == renamed {
                return Some(&child.name);
            }
        }
        // Version 0.1.0 chose a random name, so only the content tells which pointer is the file's.
        let content = self.content_of(dir, renamed)?;
        for child in children {
            if let Some(PointerRole::Lone(pointer)) = child.role.as_deref()
                && pointer.content == content
            {
                return Some(&child.name);
            }
        }
        None
    }

    fn content_of(&self, dir: &Dir, name: &[u8]) -> Option<ContentHash> {
        let stat = dir.stat(name).ok()?;
        let file = SourceFile::open(dir, name, stat, &self.monitor).ok()?;
        file.content_hash(&self.hasher).ok()?
    }

    /// Returns whether the file was renamed.
    fn put_back(&self, dir: &Dir, folder: &TreePath, renamed: &[u8], original: &[u8]) -> bool {
        // A newer file may have taken the original name since.
        let fallback = [original, b".recovered"].concat();
        for name in [original, &fallback] {
            if dir.rename(renamed, name, false).is_ok() {
                let path = folder.join(name).display();
                self.monitor.notice(format!("{path}: put back, since its removal was interrupted"));
                return true;
            }
        }
        false
    }
}
