//! Folders are made first, closed to others, and get their own attributes last.

use std::collections::HashMap;
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context as _, Result};

use super::Context;
use super::plan::{Folder, Task};
use super::wanted::{Differences, Wanted, attributes_of};
use crate::format::path;
use crate::platform::staging::blame_name;
use crate::platform::{self, Beneath, Dir, Stat};
use crate::spool::Spool;

/// Private, and odd enough that the next restore knows a folder that a killed one left.
const UNFINISHED: u32 = 0o1700;
/// The sticky bit and write access for all, as `/tmp` has.
const SHARED: u32 = 0o1002;

/// What is still to do to a folder once it has its children.
#[derive(Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Ending {
    SetAttributes,
    /// Its attributes were right, except perhaps its time, which any new child moves.
    SetTime,
    /// It is not ours to change, and is only synced.
    LeaveAlone,
}

/// Makes the target and the folders above it, durably.
pub fn create_root(target: &Path) -> io::Result<()> {
    let target = std::path::absolute(target)?;
    let new_folders = target.ancestors().take_while(|folder| !folder.exists()).count();
    if let Some(parent) = target.parent() {
        std::fs::create_dir_all(parent)?;
    }
    std::fs::DirBuilder::new().mode(UNFINISHED).create(&target)?;
    for parent in target.ancestors().skip(1).take(new_folders) {
        // A folder that we may write to and not read cannot be opened.
        if let Ok(dir) = Dir::open(parent)
            && !dir.syncs_as_a_whole()
        {
            dir.sync()?;
        }
    }
    Ok(())
}

/// A dry run only names the folders whose attributes would be left wrong.
pub fn create(context: &Context, root: &Arc<Dir>, folders: Spool<Folder>) -> Result<Spool<(Task, Ending)>> {
    let mut beneath = Beneath::new(root.clone());
    let mut made = Spool::new(context.repository.state.scratch());
    for folder in folders.into_items()? {
        context.monitor().stop.check()?;
        let folder = folder?;
        if context.options.dry_run && !folder.exists {
            continue;
        }
        match prepare(context, &mut beneath, &folder) {
            Ok(ending) => made.push(&(folder.task, ending))?,
            Err(error) => {
                context.block(&folder.task.path);
                context.fail_to_write(&folder.task.path, error)?;
            }
        }
    }
    Ok(made)
}

fn prepare(context: &Context, beneath: &mut Beneath, folder: &Folder) -> io::Result<Ending> {
    let task = &folder.task;
    if !folder.exists {
        let (parent, name) = context.place_for(beneath, &task.path)?;
        if task.replace {
            parent.remove_file(name)?;
        }
        match parent.create_dir(name, UNFINISHED) {
            Ok(()) => return Ok(Ending::SetAttributes),
            // Without the exact name, what exists is another folder that is spelled almost alike.
            Err(error)
                if error.kind() == io::ErrorKind::AlreadyExists && has_child(&parent, |child| child == name)? => {}
            Err(error) => return Err(blame_name(error)),
        }
    }
    let dir = beneath.folder(&task.path)?;
    let ending = ending_of_existing(context, &dir, folder)?;
    if ending != Ending::SetAttributes || context.options.dry_run {
        return Ok(ending);
    }
    // If this is refused, so is setting the attributes, which names the folder.
    if context.file_systems.limits(&dir).keeps_modes {
        let _ = platform::set_mode(dir.file(), UNFINISHED);
    }
    if let Some(record) = task.wanted.record()
        && let Err(error) = record.attributes.remove_surplus_xattrs(&dir, b".")
    {
        context.note_lost_attributes(&task.path, error);
    }
    Ok(ending)
}

fn ending_of_existing(context: &Context, dir: &Arc<Dir>, folder: &Folder) -> io::Result<Ending> {
    let task = &folder.task;
    let found = attributes_of(dir.file())?;
    if found.mode & 0o1777 == UNFINISHED {
        return Ok(Ending::SetAttributes);
    }
    if task.wanted.record().is_none() {
        return Ok(Ending::LeaveAlone);
    }
    let differences = Differences { time: false, ..task.wanted.compare(&found, context.file_systems.limits(dir)) };
    if task.path.is_empty() && differences.any() {
        let is_shared = found.mode & SHARED == SHARED;
        let is_own = platform::is_root() || found.uid == platform::user_id();
        if is_own && !is_shared && !has_child(dir, |child| child != b"lost+found")? {
            return Ok(Ending::SetAttributes);
        }
        // A target such as a home folder only receives a --path. It does not stand for the source.
        if !folder.is_selected {
            return Ok(Ending::LeaveAlone);
        }
        if is_shared {
            context.keep(&task.path, "it is shared with other users, so it keeps its own attributes");
            return Ok(Ending::LeaveAlone);
        }
    }
    if differences.any() && context.options.overwrite {
        return Ok(Ending::SetAttributes);
    }
    if differences.any_mendable() {
        context.keep_attributes(&task.path, differences);
        return Ok(Ending::LeaveAlone);
    }
    // A read-only folder must be opened up for its children.
    if found.mode & 0o700 != 0o700 {
        return Ok(Ending::SetAttributes);
    }
    if differences.owner {
        context.note_lost_owner(&task.path);
    }
    Ok(Ending::SetTime)
}

fn has_child(dir: &Dir, matches: impl Fn(&[u8]) -> bool) -> io::Result<bool> {
    let mut found = false;
    dir.open_dir(b".")?.read(|name, _| found |= matches(name))?;
    Ok(found)
}

/// Children go before their parent, whose mode may shut us out. Then everything is durable.
pub fn finish(context: &Context, root: &Arc<Dir>, folders: Spool<(Task, Ending)>) -> Result<()> {
    let mut finisher = Finisher {
        context,
        beneath: Beneath::new(root.clone()),
        latest_path: Vec::new(),
        unfinished: Vec::new(),
        file_systems: HashMap::new(),
    };
    for folder in folders.into_items()? {
        let (task, ending) = folder?;
        finisher.finish_all_but_those_above(Some(&task.path))?;
        finisher.unfinished.push((task.path.len(), task.wanted, ending));
        finisher.latest_path = task.path;
    }
    finisher.finish_all_but_those_above(None)?;
    for dir in finisher.file_systems.values() {
        dir.sync_file_system().with_context(|| context.cannot_sync())?;
        dir.sync_disks_beneath();
    }
    Ok(())
}

struct Finisher<'a> {
    context: &'a Context,
    beneath: Beneath,
    latest_path: Vec<u8>,
    /// The folders on the way to the latest path, each by the length of its own.
    unfinished: Vec<(usize, Wanted, Ending)>,
    /// A folder on each, since other disks may be mounted inside the target.
    file_systems: HashMap<u64, Arc<Dir>>,
}

impl Finisher<'_> {
    fn finish_all_but_those_above(&mut self, next: Option<&[u8]>) -> Result<()> {
        while let Some((length, wanted, ending)) = self.unfinished.pop() {
            let path = &self.latest_path[..length];
            if next.is_some_and(|next| path::is_within(next, path)) {
                self.unfinished.push((length, wanted, ending));
                break;
            }
            let task = Task { path: path.to_vec(), wanted, replace: false };
            self.finish_one(&task, ending).with_context(|| self.context.cannot_sync())?;
        }
        Ok(())
    }

    fn finish_one(&mut self, task: &Task, ending: Ending) -> io::Result<()> {
        let dir = match self.beneath.folder(&task.path) {
            Ok(dir) => dir,
            Err(error) => {
                self.context.note_lost_attributes(&task.path, error);
                return Ok(());
            }
        };
        let stat = Stat::of(&*dir)?;
        match (ending, task.wanted.record()) {
            (Ending::SetAttributes, _) => self.context.set_attributes(task, &dir, dir.file()),
            (Ending::SetTime, Some(record)) if stat.mtime != record.attributes.mtime => {
                if let Err(error) = record.attributes.mtime.set_as_mtime(dir.file()) {
                    self.context.note_lost_attributes(&task.path, format!("its time cannot be set: {error}"));
                }
            }
            _ => {}
        }
        if !dir.syncs_as_a_whole() {
            dir.sync()?;
        }
        self.file_systems.entry(stat.device).or_insert(dir);
        Ok(())
    }
}
