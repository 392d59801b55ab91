//! What happens in the source once the snapshot is committed: pointers are written, then files are removed.

use std::collections::HashSet;
use std::io;
use std::sync::Arc;

use anyhow::{Context as _, Result};
use serde::{Deserialize, Serialize};

use super::batch::HashedFile;
use super::context::Context;
use super::remove::Remover;
use super::{OnDisk, Report};
use crate::format::ContentHash;
use crate::format::filetree::stored_time;
use crate::format::{path, pointer};
use crate::monitor::{Counter, Severity};
use crate::platform::{Attributes, Dir, Stat};
use crate::repository;
use crate::source::pointers::{PointerFile, PointerWriter};
use crate::source::removal::KeptBecause;
use crate::source::scan::Location;
use crate::spool::Spool;

/// The files whose pointers share one sync.
const BATCH: usize = 4096;

#[derive(Serialize, Deserialize)]
pub struct Task {
    pointer_path: Vec<u8>,
    /// What the pointer that is there names.
    old_content: Option<ContentHash>,
    content: ContentHash,
    attributes: Attributes,
    /// The pointer is missing or out of date.
    is_stale: bool,
    to_remove: Option<Archived>,
}

/// A file as the snapshot has it.
#[derive(Serialize, Deserialize)]
pub struct Archived {
    pub path: Vec<u8>,
    pub pointer_name: Vec<u8>,
    pub stat: Stat,
    pub length: u64,
    pub content: ContentHash,
}

impl Task {
    pub fn for_file(
        location: &Location,
        file: HashedFile,
        pointer: Option<&PointerFile>,
        on_disk: OnDisk,
        may_remove: bool,
    ) -> Option<Self> {
        let stat = file.row.stat;
        let content = file.row.content;
        let attributes = file.record.attributes;
        if on_disk == OnDisk::Files {
            let legacy = pointer.filter(|pointer| pointer.legacy)?;
            return Some(Self::upgrade(location, Attributes { mtime: legacy.mtime, ..attributes }, legacy));
        }
        let is_stale = pointer.is_none_or(|pointer| !is_current(pointer, content, &stat));
        let is_to_be_removed = may_remove && on_disk != OnDisk::FilesAndPointers;
        if !is_stale && !is_to_be_removed {
            return None;
        }
        Some(Self {
            pointer_path: PointerFile::name_for(&location.path, pointer),
            old_content: pointer.map(|pointer| pointer.content),
            content,
            attributes,
            is_stale,
            to_remove: is_to_be_removed.then(|| Archived {
                path: location.path.to_vec(),
                pointer_name: PointerFile::name_for(location.name(), pointer),
                stat,
                length: file.record.size,
                content,
            }),
        })
    }

    /// Rewrites a pointer of Arius 5 in today's form, with the same meaning.
    pub fn upgrade(location: &Location, attributes: Attributes, pointer: &PointerFile) -> Self {
        Self {
            pointer_path: PointerFile::name_for(&location.path, Some(pointer)),
            old_content: Some(pointer.content),
            content: pointer.content,
            attributes,
            is_stale: true,
            to_remove: None,
        }
    }

    fn can_have_pointer(&self) -> bool {
        pointer::target_name(path::split(&self.pointer_path).1).is_some_and(PointerFile::can_stand_for)
    }
}

fn is_current(pointer: &PointerFile, content: ContentHash, file: &Stat) -> bool {
    // A pointer may be more private than its file, where it could not be given the same group.
    let is_as_private = pointer.mode & !PointerFile::mode_for(file.mode) == 0;
    // Arius sets times in steps of 100 ns.
    let has_same_time = stored_time(pointer.mtime) == stored_time(file.mtime);
    !pointer.legacy && pointer.content == content && has_same_time && is_as_private
}

pub fn apply(context: &Context, settings: &repository::Options, tasks: Spool<Task>, report: &mut Report) -> Result<()> {
    if tasks.count() == 0 {
        return Ok(());
    }
    let monitor = context.monitor();
    monitor.begin(if context.options.removes_local() { "removing" } else { "writing pointers" });
    monitor.set(Counter::FilesTotal, tasks.count());
    let root = Arc::new(context.source.open()?);
    let mut remover = Remover::new(context, settings, root.clone());
    let mut tasks = tasks.into_items()?;
    loop {
        monitor.stop.check()?;
        let batch: Vec<_> = tasks.by_ref().take(BATCH).collect::<io::Result<_>>()?;
        if batch.is_empty() {
            return Ok(());
        }
        apply_batch(context, &root, &mut remover, &batch, report)?;
        monitor.add(Counter::FilesDone, batch.len() as u64);
    }
}

fn apply_batch(
    context: &Context,
    root: &Arc<Dir>,
    remover: &mut Remover<'_>,
    batch: &[Task],
    report: &mut Report,
) -> Result<()> {
    let mut to_write = Vec::new();
    let mut due = Vec::new();
    for task in batch {
        let mut needs_writing = task.is_stale;
        if let Some(file) = &task.to_remove {
            let outcome =
                if task.can_have_pointer() { remover.may_go(file, report) } else { Err(KeptBecause::NoPointer) };
            match outcome {
                Ok(()) => {
                    // The file leaves its latest attributes on its pointer. Nor need one from a killed run be durable.
                    needs_writing = true;
                    due.push((&task.pointer_path, file));
                }
                Err(reason) => {
                    needs_writing &= reason != KeptBecause::OwnFile;
                    remover.note(file, Err(reason), report);
                }
            }
        }
        if needs_writing && task.can_have_pointer() {
            to_write.push(task);
        }
    }
    let unwritten = write_pointers(context, root, &to_write).context("cannot make the pointers durable")?;
    report.pointers_written += (to_write.len() - unwritten.len()) as u64;
    let mut with_pointer = Vec::new();
    for (pointer_path, file) in due {
        if unwritten.contains(pointer_path) {
            remover.note(file, Err(KeptBecause::NoPointer), report);
        } else {
            with_pointer.push(file);
        }
    }
    remover.remove(with_pointer, report)
}

/// Returns the paths of the pointers that could not be written. The others are durable.
fn write_pointers(context: &Context, root: &Arc<Dir>, tasks: &[&Task]) -> io::Result<HashSet<Vec<u8>>> {
    let mut unwritten = HashSet::new();
    if context.options.dry_run {
        return Ok(unwritten);
    }
    let mut note = |pointer_path: &[u8], outcome: io::Result<()>| {
        let Err(error) = outcome else { return };
        let cause = match error.kind() {
            io::ErrorKind::AlreadyExists => "another file has that name, perhaps in other letter case".into(),
            _ => error.to_string(),
        };
        let file = pointer::target_name(pointer_path).unwrap_or(pointer_path);
        let message = format!("archived and left as it is, since its pointer cannot be written: {cause}");
        context.monitor().problem(Severity::Incomplete, file, message);
        unwritten.insert(pointer_path.to_vec());
    };
    let mut writer = PointerWriter::new(root.clone());
    for task in tasks {
        let staged = writer.stage_over(task.pointer_path.clone(), task.old_content, task.content, &task.attributes);
        note(&task.pointer_path, staged);
    }
    writer.publish(note)?;
    Ok(unwritten)
}
