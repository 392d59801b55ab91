//! Folders are made first, closed to others, and get their own attributes last.

use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context as _, Result};

use super::plan::{Folder, Task};
use super::{Context, Wanted};
use crate::format::path;
use crate::platform::{self, Beneath, Dir, Stat};
use crate::spool::Spool;

/// Private, and odd enough that the next restore knows a folder that a killed one left.
const UNFINISHED: u32 = 0o1700;

pub fn create_root(path: &Path) -> io::Result<()> {
    std::fs::DirBuilder::new().mode(UNFINISHED).create(path)
}

/// Returns the folders whose attributes are ours to set.
pub fn create(context: &Context, root: &Arc<Dir>, folders: Spool<Folder>) -> Result<Spool<Task>> {
    let (mut beneath, mut ours) = (Beneath::new(root.clone()), Spool::new(context.repository.state.scratch()));
    for folder in folders.into_items()? {
        context.monitor().stop.check()?;
        let folder = folder?;
        match prepare(context, &mut beneath, &folder) {
            Ok(true) => ours.push(&folder.task)?,
            Ok(false) => {}
            Err(error) => context.fail_to_write(&folder.task.path, error)?,
        }
    }
    Ok(ours)
}

fn prepare(context: &Context, beneath: &mut Beneath, Folder { task, is_selected }: &Folder) -> io::Result<bool> {
    let is_root = task.path.is_empty();
    if !is_root {
        let (parent, name) = beneath.parent_of(&task.path)?;
        if task.replace {
            parent.remove_file(name)?;
        }
        match parent.create_dir(name, UNFINISHED) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            created => return created.map(|()| true),
        }
    }
    let dir = beneath.folder(&task.path)?;
    let stat = Stat::of(&*dir)?;
    let is_unfinished = stat.mode & 0o1777 == UNFINISHED;
    let Wanted::Recorded(record) = &task.wanted else { return Ok(is_unfinished) };
    // Someone else's folder keeps its attributes. One that an earlier restore finished must get its time back.
    let is_ours = is_unfinished
        || (stat.mode, stat.mtime) == (record.attributes.mode, record.attributes.mtime)
        || *is_selected && if is_root { is_empty(&dir)? } else { context.options.overwrite };
    if is_ours && (stat.mode != record.attributes.mode || stat.mode & 0o700 != 0o700) {
        return Ok(platform::set_mode(dir.file(), UNFINISHED).is_ok());
    }
    Ok(is_ours)
}

fn is_empty(dir: &Dir) -> io::Result<bool> {
    let mut is_empty = true;
    dir.read(|_, _| is_empty = false)?;
    Ok(is_empty)
}

/// Children go before their parent, whose mode may shut us out. Then everything is made durable.
pub fn finish(context: &Context, root: &Arc<Dir>, folders: Spool<Task>) -> Result<()> {
    let (mut beneath, mut open) = (Beneath::new(root.clone()), Vec::<Task>::new());
    let mut apply = |task: Task| {
        let applied = beneath.folder(&task.path).and_then(|dir| task.wanted.apply(dir.file(), dir.passes_on_acl()));
        context.note_attributes(&task.path, applied);
    };
    for task in folders.into_items()? {
        let task = task?;
        while let Some(done) = open.pop_if(|above| !path::is_within(&task.path, &above.path)) {
            apply(done);
        }
        open.push(task);
    }
    open.into_iter().rev().for_each(apply);
    root.sync_file_system().with_context(|| format!("cannot sync {}", context.options.target.display()))
}
