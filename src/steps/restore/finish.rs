//! What needs no chunk: symlinks, special files, hard links and pointers.

use std::io;
use std::sync::Arc;

use anyhow::{Context as _, Result};

use super::Context;
use super::files::Writer;
use super::plan::{Files, Follower, Task};
use crate::format::ContentHash;
use crate::monitor::Severity;
use crate::platform::{self, Attributes, Beneath, Dir, Kind, Stat};
use crate::source::pointers::{PointerFile, PointerWriter};
use crate::spool::Spool;

const POINTERS_PER_SYNC: usize = 20_000;

pub fn run(context: &Context, root: &Arc<Dir>, followers: Spool<Follower>, files: &Files) -> Result<()> {
    let (mut folders, mut writer) = (Beneath::new(root.clone()), Writer::new(context, files, root));
    for follower in followers.into_items()? {
        context.monitor().stop.check()?;
        match follower? {
            Follower::Special(task) => match create_special(context, &mut folders, &task) {
                Ok(()) => context.report.lock().special_files += 1,
                Err(error) if is_privileged(&task) && error.kind() == io::ErrorKind::PermissionDenied => {
                    context.monitor().problem(
                        Severity::Incomplete,
                        &task.path,
                        "left out: only root can make a device node",
                    );
                }
                Err(error) => context.fail_to_write(&task.path, error)?,
            },
            Follower::Refresh(task) => context.note_attributes(&task.path, refresh(&mut folders, &task)),
            Follower::Link(task, leader) => link(context, &mut folders, &mut writer, files, task, &leader)?,
        }
    }
    writer.publish()
}

fn is_privileged(task: &Task) -> bool {
    task.wanted.record().is_some_and(|record| matches!(record.kind, Kind::CharacterDevice | Kind::BlockDevice))
}

/// Makes something under a temporary name, and then gives it the task's own.
fn place(dir: &Dir, name: &[u8], replace: bool, create: impl Fn(&[u8]) -> io::Result<()>) -> io::Result<()> {
    let temporary = platform::temporary_name(name);
    dir.create_temporary(name, create)?;
    let renamed = dir.rename(&temporary, name, replace);
    // Renaming one link of a file over another succeeds and leaves both.
    if renamed.is_err() || replace {
        let _ = dir.remove_file(&temporary);
    }
    renamed
}

fn create_special(context: &Context, folders: &mut Beneath, task: &Task) -> io::Result<()> {
    let record = task.wanted.record().ok_or_else(|| io::Error::other("its attributes are lost"))?;
    let (dir, name) = folders.parent_of(&task.path)?;
    place(&dir, name, task.replace, |temporary| {
        match record.kind {
            Kind::Symlink => dir.create_symlink(temporary, &record.target)?,
            kind => dir.create_special(temporary, kind, record.size)?,
        }
        context.note_attributes(&task.path, record.attributes.apply_at(&dir, temporary));
        Ok(())
    })
}

fn refresh(folders: &mut Beneath, task: &Task) -> io::Result<()> {
    let (dir, name) = folders.parent_of(&task.path)?;
    match task.wanted.record() {
        Some(record) if record.kind != Kind::File => record.attributes.apply_at(&dir, name),
        Some(record) => {
            let file = dir.open_file(name)?;
            let is_right = Attributes::new(&Stat::of(&file)?, platform::xattrs_of(&file)?) == record.attributes;
            if is_right { Ok(()) } else { record.attributes.apply(&file, true) }
        }
        // Arius keeps no mode, so the one that is there is as good as any.
        None => Ok(()),
    }
}

fn link(
    context: &Context,
    folders: &mut Beneath,
    writer: &mut Writer<'_>,
    files: &Files,
    task: Task,
    leader: &[u8],
) -> Result<()> {
    let size = task.wanted.record().map_or(0, |record| record.size);
    if !files.landed.lock().contains(leader) {
        let is_pending = context.report.lock().pending.count > 0;
        match is_pending {
            true => context.report.lock().pending.add(size),
            false => context.fail(&task.path, "it is a hard link to a file that could not be restored"),
        }
        return Ok(());
    }
    let linked = folders.parent_of(leader).and_then(|(original_dir, original)| {
        let (dir, name) = folders.parent_of(&task.path)?;
        match place(&dir, name, task.replace, |temporary| dir.create_hard_link(temporary, &original_dir, original)) {
            Ok(()) => Ok(None),
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Err(error),
            Err(_) => original_dir.open_file(original).map(Some),
        }
    });
    match linked {
        Ok(None) => context.report.lock().restored.add(size),
        Ok(Some(original)) => {
            context.monitor().problem(
                Severity::Incomplete,
                &task.path,
                "restored as a copy: no hard link can be made here",
            );
            writer.copy(task, &original)?;
        }
        Err(error) => context.fail_to_write(&task.path, error)?,
    }
    Ok(())
}

/// A pointer goes beside each file that is now there.
pub fn write_pointers(context: &Context, root: &Arc<Dir>, pointers: Spool<(Vec<u8>, ContentHash)>) -> Result<()> {
    let (mut folders, mut writer) = (Beneath::new(root.clone()), PointerWriter::new(root.clone()));
    let done = |pointer: &[u8], outcome: io::Result<()>| match outcome {
        Ok(()) => context.report.lock().pointers_written += 1,
        Err(error) => context.monitor().problem(Severity::Incomplete, pointer, format!("cannot be written: {error}")),
    };
    let unsynced = || format!("cannot sync {}", context.options.target.display());
    for (count, pointer) in (1..).zip(pointers.into_items()?) {
        context.monitor().stop.check()?;
        let (path, content) = pointer?;
        let Ok((dir, name)) = folders.parent_of(&path) else { continue };
        let Some(stat) = dir.stat(name).ok().filter(|stat| stat.kind == Kind::File) else { continue };
        let existing = PointerFile::read(&dir, &PointerFile::name_for(name, None));
        // A pointer to other content may be all that stands for a removed file.
        if existing.is_none_or(|old| old.content != content && context.options.overwrite) {
            let pointer = PointerFile::name_for(&path, None);
            let attributes = dir.xattrs_of(name).map(|xattrs| Attributes::new(&stat, xattrs));
            if let Err(error) = attributes.and_then(|attributes| writer.stage(pointer.clone(), content, &attributes)) {
                done(&pointer, Err(error));
            }
        }
        if count % POINTERS_PER_SYNC == 0 {
            writer.publish(done).with_context(unsynced)?;
        }
    }
    writer.publish(done).with_context(unsynced)
}
