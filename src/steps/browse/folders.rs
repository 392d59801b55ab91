//! The folders inside one folder of a snapshot. Unlike a listing, this looks up no content.

use super::{Emit, ShownPath};
use crate::format::path::{PathKey, TreePath};
use crate::monitor::Monitor;
use crate::platform::Kind;
use crate::repository::trees::{Selection, Walk};
use crate::repository::{Repository, Result};

pub(crate) struct Options<'a> {
    pub job: &'a str,
    pub snapshot: &'a str,
    pub parent: &'a TreePath,
}

pub(crate) fn run(
    repository: &Repository,
    options: &Options<'_>,
    monitor: &Monitor,
    emit: Emit<'_, ShownPath>,
) -> Result<()> {
    let (reader, history) = super::open(repository, monitor)?;
    let stored = history.select(Some(options.job), options.snapshot)?;
    let depth = PathKey::of(options.parent, true).depth() + 1;
    let selection = Selection::of(&[options.parent.to_owned()]).down_to(depth);
    let mut walk = Walk::new(&reader, &stored.snapshot, selection)?;
    while let Some(entry) = walk.next_entry()? {
        let is_subfolder = entry.kind == Kind::Folder && entry.key.depth() == depth;
        if is_subfolder && emit(ShownPath(entry.path.into_bytes())).is_break() {
            break;
        }
    }
    Ok(())
}
