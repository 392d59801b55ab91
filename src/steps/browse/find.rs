//! Searches every snapshot for files by name, and shows each version once.

use std::collections::HashSet;
use std::ops::ControlFlow;
use std::sync::Arc;

use jiff::Timestamp;
use serde::Serialize;
use xxhash_rust::xxh3::xxh3_128;

use super::content_lookup::ContentLookup;
use super::{Emit, ShownPath, timestamp};
use crate::format::ContentHash;
use crate::format::filetree::{Form, stored_time};
use crate::format::path::{self, PathKey, TreePath, TreePathBuf};
use crate::monitor::{Monitor, Severity};
use crate::platform::FileTime;
use crate::repository::snapshots::StoredSnapshot;
use crate::repository::trees::{self, Cursor, Entry, PathLookup, Selection, Walk};
use crate::repository::{Reader, Repository, Result};

pub(crate) use super::pattern::Pattern;

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Row {
    pub job: String,
    /// The newest snapshot that has this version.
    pub snapshot: String,
    pub path: ShownPath,
    pub size: Option<u64>,
    pub modified: Option<Timestamp>,
    pub content: ContentHash,
    /// Only snapshots in the trash have it.
    pub trashed: bool,
}

pub(crate) fn run(
    repository: &Repository,
    job: Option<&str>,
    pattern: &Pattern,
    monitor: &Monitor,
    emit: Emit<'_, Row>,
) -> Result<()> {
    search_history(repository, job, &Wanted::Matches(pattern), monitor, emit)
}

/// The versions of one file, newest first. This reads only the folders that lead to it.
pub(crate) fn versions(
    repository: &Repository,
    job: &str,
    path: &TreePath,
    monitor: &Monitor,
    emit: Emit<'_, Row>,
) -> Result<()> {
    search_history(repository, Some(job), &Wanted::File(PathKey::of(path, false)), monitor, emit)
}

enum Wanted<'a> {
    Matches(&'a Pattern),
    File(PathKey),
}

impl Wanted<'_> {
    /// Whether the entry at `key` may be wanted, or may lead to what is.
    fn reaches(&self, key: &PathKey) -> bool {
        match self {
            Self::Matches(_) => true,
            Self::File(file) => key.contains(file),
        }
    }

    fn includes(&self, key: &PathKey, path: &TreePath) -> bool {
        match self {
            Self::Matches(pattern) => pattern.matches(path),
            Self::File(file) => key == file,
        }
    }
}

fn search_history(
    repository: &Repository,
    job: Option<&str>,
    wanted: &Wanted<'_>,
    monitor: &Monitor,
    emit: Emit<'_, Row>,
) -> Result<()> {
    let (reader, history) = super::open(repository, monitor)?;
    let lookup = ContentLookup::open(&reader)?;
    if job.is_some() {
        // This refuses a job that has no snapshot.
        history.choose_job(job)?;
    }
    for job in super::named_job_or_all(&history, job) {
        // The search goes from the end of this list, so it meets the kept snapshots first, and the newest of them first.
        let mut snapshots = history.of_job(job);
        snapshots.sort_by_key(|stored| stored.is_live());
        if let Wanted::Matches(_) = wanted {
            trees::prefetch_trees(&reader, snapshots.iter().map(|stored| stored.snapshot.root_hash))?;
        }
        let mut search = JobSearch { reader: &reader, lookup: &lookup, job, wanted, seen: HashSet::new() };
        for stored in snapshots.into_iter().rev() {
            if search.search(stored, emit)?.is_break() {
                return Ok(());
            }
        }
    }
    Ok(())
}

struct JobSearch<'a> {
    reader: &'a Arc<Reader>,
    lookup: &'a ContentLookup,
    job: &'a str,
    wanted: &'a Wanted<'a>,
    /// A digest of each path with its hash. A folder or file that has been seen so has nothing new to show.
    seen: HashSet<u128>,
}

impl JobSearch<'_> {
    fn search(&mut self, stored: &StoredSnapshot, emit: Emit<'_, Row>) -> Result<ControlFlow<()>> {
        let mut walk = Walk::without_attributes(self.reader, &stored.snapshot);
        let mut attributes = LazyAttributes { reader: self.reader, stored, cursor: None, last: None };
        while let Some(entry) = walk.next_entry()? {
            if !self.wanted.reaches(&entry.key) {
                walk.skip_folder();
                continue;
            }
            let Some(file) = entry.file() else {
                let is_new_folder = entry.tree().is_some_and(|tree| self.is_first_sight(&entry.key, tree.0));
                if !is_new_folder {
                    walk.skip_folder();
                }
                continue;
            };
            let path = attributes.true_path(&entry)?;
            if !self.wanted.includes(&entry.key, &path) || !self.is_first_sight(&entry.key, file.content.0) {
                continue;
            }
            let modified = match file.form {
                Form::Whole => Some(file.modified),
                Form::Split => attributes.modified(&entry)?,
            };
            let row = Row {
                job: self.job.to_owned(),
                snapshot: stored.name.clone(),
                path: ShownPath(path.into_bytes()),
                size: self.lookup.size_of(file)?,
                modified: modified.and_then(timestamp),
                content: file.content,
                trashed: !stored.is_live(),
            };
            if emit(row).is_break() {
                return Ok(ControlFlow::Break(()));
            }
        }
        Ok(ControlFlow::Continue(()))
    }

    fn is_first_sight(&mut self, key: &PathKey, hash: [u8; 32]) -> bool {
        let digest = xxh3_128(&[&key.0[..], &hash].concat());
        self.seen.insert(digest)
    }
}

/// A filetree has a stand-in for a name that it cannot hold, and no time for a split file. The attributes have both,
/// and are read only then. Entries must come in the order of the walk.
struct LazyAttributes<'a> {
    reader: &'a Arc<Reader>,
    stored: &'a StoredSnapshot,
    cursor: Option<Cursor>,
    /// The cursor gives each entry only once.
    last: Option<Entry>,
}

impl LazyAttributes<'_> {
    /// Gives the stored path where the true one is not known.
    fn true_path(&mut self, entry: &Entry) -> Result<TreePathBuf> {
        if path::has_stand_in(&entry.path)
            && let Some(found) = self.find(entry, "true name")?
        {
            return Ok(found.path.clone());
        }
        Ok(entry.path.clone())
    }

    fn modified(&mut self, entry: &Entry) -> Result<Option<FileTime>> {
        let record = self.find(entry, "time")?.and_then(|found| found.record.as_ref());
        Ok(record.map(|record| stored_time(record.attributes.mtime)))
    }

    /// The entry with its record. If damage hides that, what was `wanted` of it is reported as lost.
    fn find(&mut self, entry: &Entry, wanted: &str) -> Result<Option<&Entry>> {
        if self.last.as_ref().is_some_and(|last| last.key == entry.key) {
            return Ok(self.last.as_ref());
        }
        let cursor = match &mut self.cursor {
            Some(cursor) => cursor,
            None => {
                let walk = Walk::new(self.reader, &self.stored.snapshot, Selection::default())?;
                self.cursor.insert(Cursor::new(walk))
            }
        };
        match cursor.find(&entry.key)? {
            PathLookup::Found(found) | PathLookup::Damaged { partial: Some(found), .. } if found.record.is_some() => {
                return Ok(Some(self.last.insert(found)));
            }
            PathLookup::Damaged { damage, .. } => {
                self.reader.monitor.problem(Severity::Failure, &entry.path, format!("its {wanted} is lost: {damage}"));
            }
            PathLookup::Found(_) | PathLookup::Absent => {}
        }
        Ok(None)
    }
}
