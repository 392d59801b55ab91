//! What happens in the source once the snapshot is committed: pointers are written, then files are removed.

use std::collections::{HashMap, HashSet};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result};
use serde::{Deserialize, Serialize};

use super::examine::Context;
use super::{OnDisk, Report};
use crate::format::layout::ChunkKind;
use crate::format::path::{self, PathKey};
use crate::format::shard::IndexEntry;
use crate::format::{ChunkHash, ContentHash};
use crate::monitor::{Counter, Severity};
use crate::parallel::map_in_flight;
use crate::platform::{self, Attributes, Beneath, Dir, FileTime, Stat};
use crate::source::pointers::{PointerFile, PointerWriter};
use crate::source::reading::Unreadable;
use crate::source::removal::{self, KeptBecause};
use crate::source::scan::Found;
use crate::spool::Spool;

/// The files whose pointers share one sync.
const BATCH: usize = 4096;
const RETRY_BUSY_AFTER: Duration = Duration::from_secs(60);

#[derive(Serialize, Deserialize)]
pub struct Task {
    path: Vec<u8>,
    stat: Stat,
    pointer_path: Vec<u8>,
    content: ContentHash,
    attributes: Attributes,
    /// The pointer is missing or out of date.
    write: bool,
    remove: bool,
}

impl Task {
    pub fn for_file(
        found: &Found,
        stat: Stat,
        content: ContentHash,
        attributes: Attributes,
        pointer: Option<&PointerFile>,
        on_disk: OnDisk,
        may_remove: bool,
    ) -> Option<Self> {
        if on_disk == OnDisk::Files {
            let legacy = pointer.filter(|pointer| pointer.legacy)?;
            return Some(Self::upgrade(found, stat, Attributes { mtime: legacy.mtime, ..attributes }, legacy));
        }
        // A pointer may be more private than its file, where it could not be given the same group.
        let is_private = |old: &PointerFile| old.mode & !PointerFile::mode_for(stat.mode) == 0;
        let is_current =
            |old: &PointerFile| !old.legacy && (old.content, old.mtime) == (content, stat.mtime) && is_private(old);
        let write = !pointer.is_some_and(is_current);
        let remove = may_remove && on_disk != OnDisk::FilesAndPointers;
        let (path, pointer_path) = (found.path.clone(), PointerFile::name_for(&found.path, pointer));
        (write || remove).then_some(Self { path, stat, pointer_path, content, attributes, write, remove })
    }

    /// A file that is about to go leaves its latest attributes on its pointer.
    fn needs_pointer(&self, context: &Context) -> bool {
        let is_due = matches!(context.options.on_disk, OnDisk::Pointers { remove_after } if time_left(&self.stat, remove_after, context).is_none());
        (self.write || self.remove && is_due) && PointerFile::can_stand_for(path::split(&self.path).1)
    }

    /// Rewrites a pointer of Arius 5 in today's form, with the same meaning.
    pub fn upgrade(found: &Found, stat: Stat, attributes: Attributes, pointer: &PointerFile) -> Self {
        let pointer_path = PointerFile::name_for(&found.path, Some(pointer));
        Self {
            path: found.path.clone(),
            stat,
            pointer_path,
            content: pointer.content,
            attributes,
            write: true,
            remove: false,
        }
    }
}

pub fn apply(context: &Context, tasks: Spool<Task>, report: &mut Report) -> Result<()> {
    if tasks.count() == 0 {
        return Ok(());
    }
    let (monitor, root) = (context.monitor(), Arc::new(context.source.open()?));
    monitor.begin(if context.options.removes_local() { "removing" } else { "writing pointers" });
    monitor.set(Counter::FilesTotal, tasks.count());
    let confirmed = context.writer.repository.state.suspects().into_iter().map(|suspect| (suspect, false)).collect();
    let mut local = Local { context, root, report, confirmed };
    let mut tasks = tasks.into_items()?;
    loop {
        monitor.stop.check()?;
        let batch: Vec<_> = tasks.by_ref().take(BATCH).collect::<io::Result<_>>()?;
        if batch.is_empty() {
            return Ok(());
        }
        let unwritten = local.write_pointers(&batch).context("cannot make the pointers durable")?;
        local.remove_files(&batch, &unwritten)?;
        monitor.add(Counter::FilesDone, batch.len() as u64);
    }
}

struct Local<'a> {
    context: &'a Context,
    root: Arc<Dir>,
    report: &'a mut Report,
    /// Whether the store has each chunk that was asked about, whole.
    confirmed: HashMap<ChunkHash, bool>,
}

impl Local<'_> {
    /// Returns the paths of the pointers that could not be written.
    fn write_pointers(&mut self, batch: &[Task]) -> io::Result<HashSet<Vec<u8>>> {
        let (mut writer, mut unwritten) = (PointerWriter::new(self.root.clone()), HashSet::new());
        let mut done = |pointer: &[u8], outcome: io::Result<()>| match outcome {
            Ok(()) => self.report.pointers_written += 1,
            Err(error) => {
                let file = crate::format::pointer::target_name(pointer).unwrap_or(pointer);
                let message = format!("archived and left as it is, since its pointer cannot be written: {error}");
                self.context.monitor().problem(Severity::Incomplete, file, message);
                unwritten.insert(pointer.to_vec());
            }
        };
        for task in batch.iter().filter(|task| task.needs_pointer(self.context)) {
            if self.context.options.dry_run {
                done(&task.pointer_path, Ok(()));
            } else if let Err(error) = writer.stage(task.pointer_path.clone(), task.content, &task.attributes) {
                done(&task.pointer_path, Err(error));
            }
        }
        writer.publish(done)?;
        Ok(unwritten)
    }

    fn remove_files(&mut self, batch: &[Task], unwritten: &HashSet<Vec<u8>>) -> Result<()> {
        let OnDisk::Pointers { remove_after } = self.context.options.on_disk else { return Ok(()) };
        let mut due = Vec::new();
        for task in batch.iter().filter(|task| task.remove) {
            match time_left(&task.stat, remove_after, self.context) {
                _ if unwritten.contains(&task.pointer_path)
                    || !PointerFile::can_stand_for(path::split(&task.path).1) =>
                {
                    self.note(task, Err(KeptBecause::NoPointer));
                }
                Some(left) => {
                    self.come_back_in(left);
                    self.note(task, Err(KeptBecause::TooRecent));
                }
                None if self.context.options.dry_run => self.note(task, Ok(())),
                None => due.push((task, self.context.writer.entry(task.content)?)),
            }
        }
        if due.is_empty() {
            return Ok(());
        }
        self.confirm_chunks(due.iter().filter_map(|(_, entry)| *entry))?;
        self.sync_sources(due.iter().map(|(task, _)| *task)).context("cannot make the pointers durable")?;
        // While we hold the lock, no cleanup can take the chunks away.
        self.context.writer.repository.store.confirm_lock()?;
        // The links to one file go one after another, since removing one changes the others.
        due.sort_by_key(|(task, _)| (task.stat.links > 1).then(|| task.stat.identity()));
        let (single, linked) = due.split_at(due.partition_point(|(task, _)| task.stat.links <= 1));
        let groups = single.chunks(32).chain([linked]);
        let outcomes = map_in_flight(platform::cores().max(2), groups, |group| {
            let mut folders = Beneath::new(self.root.clone());
            group
                .iter()
                .map(|(task, entry)| self.remove(&mut folders, task, entry.as_ref()))
                .collect::<Result<Vec<_>>>()
        })?;
        for ((task, _), outcome) in due.iter().zip(outcomes.into_iter().flatten()) {
            self.note(task, outcome);
        }
        Ok(())
    }

    fn confirm_chunks(&mut self, entries: impl Iterator<Item = IndexEntry>) -> Result<()> {
        let (writer, repository) = (&self.context.writer, &self.context.writer.repository);
        let new: HashMap<_, _> = entries
            .filter(|entry| !self.confirmed.contains_key(&entry.chunk))
            .map(|entry| (entry.chunk, entry))
            .collect();
        let answers = map_in_flight(repository.profile.small_requests, new, |(hash, entry)| {
            let is_whole = repository.head_chunk(hash)?.is_some_and(|chunk| {
                let kind_fits = match chunk.kind() {
                    Some(ChunkKind::Large { .. }) => entry.is_large(),
                    Some(ChunkKind::Tar { .. }) => !entry.is_large(),
                    Some(_) => false,
                    None => true,
                };
                kind_fits && chunk.holds_data() && chunk.size == entry.stored_size
            });
            Ok::<_, anyhow::Error>((hash, is_whole && writer.is_verified(&entry)?))
        })?;
        self.confirmed.extend(answers);
        Ok(())
    }

    /// A pointer that an earlier, killed run wrote may not be on disk yet.
    fn sync_sources<'t>(&self, tasks: impl Iterator<Item = &'t Task>) -> io::Result<()> {
        let (mut folders, mut synced) = (Beneath::new(self.root.clone()), HashSet::new());
        for task in tasks {
            if !synced.contains(&task.stat.device)
                && let Ok((dir, _)) = folders.parent_of(&task.path)
            {
                dir.sync_file_system()?;
                synced.insert(task.stat.device);
            }
        }
        Ok(())
    }

    fn remove(
        &self,
        folders: &mut Beneath,
        task: &Task,
        entry: Option<&IndexEntry>,
    ) -> Result<Result<(), KeptBecause>> {
        let (repository, monitor) = (&self.context.writer.repository, self.context.monitor());
        if entry.is_none_or(|entry| self.confirmed.get(&entry.chunk) != Some(&true)) {
            let message = "not removed: the repository does not confirm its chunk; run `arius-run check`";
            monitor.problem(Severity::Failure, &task.path, message);
            return Ok(Err(KeptBecause::ChunkUnconfirmed));
        }
        let mut attempt = || -> Result<_> {
            let (dir, name) = folders.parent_of(&task.path).map_err(Unreadable)?;
            let pointer_name = path::split(&task.pointer_path).1;
            if PointerFile::read(&dir, pointer_name).is_none_or(|pointer| pointer.content != task.content) {
                return Ok(Err(KeptBecause::NoPointer));
            }
            if !dir.syncs_as_a_whole() {
                dir.open_file(pointer_name)
                    .and_then(|pointer| pointer.sync_all())
                    .and_then(|()| dir.sync())
                    .map_err(Unreadable)?;
            }
            removal::remove(&dir, name, &task.stat, task.content, repository.hasher(), monitor)
        };
        let outcome = attempt().or_else(|error| {
            monitor.problem(
                Severity::Incomplete,
                &task.path,
                format!("not removed: {}", error.downcast::<Unreadable>()?),
            );
            Ok::<_, anyhow::Error>(Err(KeptBecause::Failed))
        })?;
        let why = match outcome {
            Err(KeptBecause::Changed) => "it changed after it was archived",
            Err(KeptBecause::NoPointer) => "its pointer changed or went missing",
            _ => return Ok(outcome),
        };
        monitor.problem(Severity::Incomplete, &task.path, format!("not removed: {why}"));
        // The cached hash may be what was wrong, so the next run reads the file.
        self.context.cache.write(&[(PathKey::of(&task.path, false), None)]);
        Ok(outcome)
    }

    fn note(&mut self, task: &Task, outcome: Result<(), KeptBecause>) {
        let monitor = self.context.monitor();
        match outcome {
            Ok(()) => {
                self.report.removed.add(task.stat.size);
                monitor.explain(&task.path, "replaced by its pointer");
            }
            Err(reason) => {
                let label: &str = reason.into();
                self.report.kept.entry(label).or_default().add(task.stat.size);
                monitor.explain(&task.path, format_args!("kept on disk ({})", label.replace('_', " ")));
                if matches!(reason, KeptBecause::InUse | KeptBecause::Changed) {
                    self.come_back_in(RETRY_BUSY_AFTER);
                }
            }
        }
    }

    fn come_back_in(&mut self, wait: Duration) {
        self.report.next_removal = Some(self.report.next_removal.map_or(wait, |earlier| earlier.min(wait)));
    }
}

/// How long the file must still be left alone. Its ctime counts, since a copy or a move keeps an old mtime.
fn time_left(stat: &Stat, remove_after: Duration, context: &Context) -> Option<Duration> {
    // An mtime in the future was set on purpose, and says nothing about when the file was last written.
    let is_past = stat.mtime <= FileTime::now();
    let touched = if is_past { stat.mtime.max(stat.ctime) } else { stat.ctime };
    let left = touched.as_nanos() + remove_after.as_nanos() as i128 - context.monitor().clock.now().as_nanosecond();
    (left > 0 && !remove_after.is_zero()).then(|| Duration::from_nanos(left.try_into().unwrap_or(u64::MAX)))
}
