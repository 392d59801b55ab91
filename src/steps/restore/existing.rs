//! Files that the target has already, with the right content and perhaps the wrong attributes.

use std::io;
use std::sync::Arc;

use anyhow::{Context as _, Result};

use super::Context;
use super::plan::Task;
use super::wanted::{Differences, Wanted, attributes_at};
use crate::platform::{self, Attributes, Beneath, Dir, Kind};
use crate::spool::Spool;

/// Names each difference, or with `--overwrite` puts it right.
pub fn settle(context: &Context, root: &Arc<Dir>, tasks: Spool<Task>) -> Result<()> {
    let mut folders = Beneath::new(root.clone());
    for task in tasks.into_items()? {
        context.monitor().stop.check()?;
        let task = task?;
        let settled = folders.parent_of(&task.path).and_then(|(dir, name)| {
            settle_one(context, &dir, name, &task)?;
            Ok((dir, name))
        });
        match settled {
            // Whoever wrote the file may not have synced it.
            Ok((dir, name)) if is_file(&task) && !context.options.dry_run && !dir.syncs_as_a_whole() => {
                dir.open_file(name).and_then(|file| file.sync_all()).with_context(|| context.cannot_sync())?;
            }
            Ok(_) => {}
            Err(error) => context.keep(&task.path, format!("its attributes cannot be read or set: {error}")),
        }
    }
    Ok(())
}

fn is_file(task: &Task) -> bool {
    task.wanted.record().is_none_or(|record| record.kind == Kind::File)
}

fn settle_one(context: &Context, dir: &Arc<Dir>, name: &[u8], task: &Task) -> io::Result<()> {
    let found = attributes_at(dir, name)?;
    let differences = task.wanted.compare(&found, context.file_systems.limits(dir));
    if differences.any() && context.options.overwrite {
        if !context.options.dry_run {
            mend(context, dir, name, task, &found, differences)?;
        }
    } else if differences.any_mendable() {
        context.keep_attributes(&task.path, differences);
        return Ok(());
    } else if differences.owner {
        context.note_lost_owner(&task.path);
    }
    context.note_identical(&task.path);
    Ok(())
}

fn mend(
    context: &Context,
    dir: &Arc<Dir>,
    name: &[u8],
    task: &Task,
    found: &Attributes,
    differences: Differences,
) -> io::Result<()> {
    let record = match &task.wanted {
        Wanted::Recorded(record) => record,
        Wanted::Bare { mtime: Some(mtime), .. } => return mtime.set_as_mtime(&dir.open_file(name)?),
        Wanted::Bare { mtime: None, .. } => return Ok(()),
    };
    if !is_file(task) {
        record.attributes.remove_surplus_xattrs(dir, name)?;
        context.set_attributes_at(task, dir, name);
        return Ok(());
    }
    let file = dir.open_file(name)?;
    if differences.xattrs {
        // Changing them takes the right to write.
        platform::set_mode(&file, found.mode | 0o200)?;
        record.attributes.remove_surplus_xattrs(dir, name)?;
    }
    context.set_attributes(task, dir, &file);
    Ok(())
}
