//! What needs no chunk: symlinks, special files and hard links.

use std::io;
use std::sync::Arc;

use anyhow::Result;

use super::Context;
use super::downloads::Files;
use super::files::Writer;
use super::plan::{Follower, Task};
use crate::platform::{self, Beneath, Dir, Kind};
use crate::spool::Spool;

pub fn run(context: &Context, root: &Arc<Dir>, followers: Spool<Follower>, files: &Files) -> Result<()> {
    let mut folders = Beneath::new(root.clone());
    let mut writer = Writer::new(context, files, root);
    for follower in followers.into_items()? {
        context.monitor().stop.check()?;
        match follower? {
            Follower::Special(task) => {
                if let Err(error) = create_special(context, &mut folders, &task) {
                    context.fail_to_write(&task.path, error)?;
                }
            }
            Follower::Link(task, leader) => link(context, &mut folders, &mut writer, task, &leader)?,
        }
    }
    writer.publish()
}

fn create_special(context: &Context, folders: &mut Beneath, task: &Task) -> io::Result<()> {
    use io::ErrorKind::{PermissionDenied, QuotaExceeded, ReadOnlyFilesystem, StorageFull, Unsupported};
    let record = task.wanted.record().ok_or_else(|| io::Error::other("its attributes are lost"))?;
    let (dir, name) = context.place_for(folders, &task.path)?;
    let temporary = platform::temporary_name(name);
    let created = dir.create_temporary(name, |temporary| match record.kind {
        Kind::Symlink => dir.create_symlink(temporary, &record.target),
        kind => dir.create_special(temporary, kind, record.size),
    });
    let Err(error) = created else {
        context.set_attributes_at(task, &dir, &temporary);
        dir.rename_temporary(name, task.replace)?;
        context.report.lock().special_files += 1;
        return Ok(());
    };
    // exfat-fuse makes an ordinary file before it fails.
    let _ = dir.remove_file(&temporary);
    let is_device = matches!(record.kind, Kind::CharacterDevice | Kind::BlockDevice);
    match error.kind() {
        StorageFull | QuotaExceeded | ReadOnlyFilesystem => return Err(error),
        kind if kind == Unsupported || !context.file_systems.limits(&dir).keeps_modes => {
            context.leave_out(&task.path, format!("the file system has no such kind of file: {error}"));
        }
        PermissionDenied if is_device => context.leave_out(&task.path, "only root can make a device node"),
        _ => return Err(error),
    }
    Ok(())
}

fn link(context: &Context, folders: &mut Beneath, writer: &mut Writer<'_>, task: Task, leader: &[u8]) -> Result<()> {
    let size = task.wanted.record().map_or(0, |record| record.size);
    if !context.landed.lock().contains(leader) {
        let is_pending = context.report.lock().pending.count > 0;
        if is_pending {
            context.report.lock().pending.add(size);
        } else {
            context.fail(&task.path, "it is a hard link to a file that could not be restored");
        }
        return Ok(());
    }
    match try_link(context, folders, &task, leader) {
        Ok(None) => context.report.lock().restored.add(size),
        Ok(Some(original)) => {
            context.warn(&task.path, "restored as a copy: no hard link can be made here");
            writer.copy(task, &original)?;
        }
        Err(error) => context.fail_to_write(&task.path, error)?,
    }
    Ok(())
}

/// Where no link can be made, it returns the file to copy.
fn try_link(context: &Context, folders: &mut Beneath, task: &Task, leader: &[u8]) -> io::Result<Option<std::fs::File>> {
    let (original_dir, original) = folders.parent_of(leader)?;
    let (dir, name) = context.place_for(folders, &task.path)?;
    if dir.create_temporary(name, |temporary| dir.create_hard_link(temporary, &original_dir, original)).is_err() {
        return original_dir.open_file(original).map(Some);
    }
    dir.rename_temporary(name, task.replace)?;
    if task.replace {
        // Renaming one link of a file over another succeeds and leaves both.
        let _ = dir.remove_file(&platform::temporary_name(name));
    }
    Ok(None)
}
