//! Goes through two sorted streams of entries side by side. The differences wait on disk until the renames are known.

use std::cmp::Ordering;

use serde::{Deserialize, Serialize};

use super::live_source::LiveSource;
use super::renames::{AddedFile, RenameFinder};
use super::{Change, Row};
use crate::format::ContentHash;
use crate::format::attributes::{Mark, Record};
use crate::format::path::{PathKey, TreePathBuf};
use crate::platform::{FileTime, Kind};
use crate::repository::trees::{Entry, Walk};
use crate::repository::{Reader, Result};
use crate::spool::Spool;
use crate::steps::browse::{Emit, ShownPath};
use crate::steps::marks::ShownMark;

pub(super) enum NewEntries {
    Snapshot { walk: Box<Walk>, has_unmarked_gaps: bool },
    Source(Box<LiveSource>),
}

#[derive(Serialize, Deserialize)]
struct Difference {
    change: Change,
    path: TreePathBuf,
    kind: Kind,
    mark: Option<Mark>,
}

pub(super) struct Comparison {
    old_walk: Walk,
    new_entries: NewEntries,
    /// The latest path that the newer side left out. Nothing under it is known to be removed.
    left_out: Option<PathKey>,
    differences: Spool<Difference>,
    renames: RenameFinder,
    empty_content: ContentHash,
}

impl Comparison {
    pub(super) fn new(reader: &Reader, old_walk: Walk, new_entries: NewEntries) -> Self {
        Self {
            old_walk,
            new_entries,
            left_out: None,
            differences: Spool::new(reader.state.scratch()),
            renames: RenameFinder::default(),
            empty_content: reader.hasher().hash(&[]),
        }
    }

    pub(super) fn run(mut self, emit: Emit<'_, Row>) -> Result<()> {
        self.compare_all()?;
        let mut renames = self.renames.finish(|path, candidates| match &mut self.new_entries {
            NewEntries::Snapshot { .. } => Ok(None),
            NewEntries::Source(source) => source.identify(path, candidates),
        })?;
        for difference in self.differences.into_items()? {
            let Difference { change, path, kind, mark } = difference?;
            let from = match (change, kind) {
                (Change::Removed, Kind::File) if renames.renamed_away.contains(&path) => continue,
                (Change::Added, Kind::File) => renames.old_paths.remove(&path),
                _ => None,
            };
            let row = Row {
                change: if from.is_some() { Change::Renamed } else { change },
                path: ShownPath(path.into_bytes()),
                from: from.map(|from| ShownPath(from.into_bytes())),
                kind,
                mark: ShownMark::of(mark.as_ref()),
            };
            if emit(row).is_break() {
                break;
            }
        }
        Ok(())
    }

    fn compare_all(&mut self) -> Result<()> {
        let mut old = self.old_walk.next_entry()?;
        let mut new = self.next_new_entry()?;
        loop {
            let order = match (&old, &new) {
                (None, None) => return Ok(()),
                (Some(old), Some(new)) => old.key.cmp(&new.key),
                (Some(_), None) => Ordering::Less,
                (None, Some(_)) => Ordering::Greater,
            };
            match order {
                Ordering::Less => self.compare(old.as_ref(), None)?,
                Ordering::Equal => self.compare(old.as_ref(), new.as_ref())?,
                Ordering::Greater => self.compare(None, new.as_ref())?,
            }
            if order.is_le() {
                old = self.old_walk.next_entry()?;
            }
            if order.is_ge() {
                new = self.next_new_entry()?;
            }
        }
    }

    fn next_new_entry(&mut self) -> Result<Option<Entry>> {
        match &mut self.new_entries {
            NewEntries::Snapshot { walk, .. } => walk.next_entry(),
            NewEntries::Source(source) => source.next_entry(),
        }
    }

    /// Compares what the two sides have at one key.
    fn compare(&mut self, old: Option<&Entry>, new: Option<&Entry>) -> Result<()> {
        if let Some(new) = new
            && new.is_left_out()
        {
            self.left_out = Some(new.key.clone());
            let was_left_out_before = old.is_some_and(Entry::is_left_out);
            if !was_left_out_before {
                self.note(Change::LeftOut, new, new.mark())?;
            }
            return Ok(());
        }
        let old = old.filter(|old| !old.is_left_out());
        match (old, new) {
            (Some(old), Some(new)) if old.kind == new.kind => {
                let change = match &mut self.new_entries {
                    NewEntries::Snapshot { .. } => change_between(old, new),
                    NewEntries::Source(source) => source.change_from(old, new)?,
                };
                if let Some(change) = change {
                    self.note(change, new, new.mark())?;
                }
            }
            (Some(old), Some(new)) => {
                self.note(Change::Removed, old, None)?;
                self.note(Change::Added, new, new.mark())?;
            }
            (Some(old), None) => {
                if let Some(change) = self.why_gone(old) {
                    self.note(change, old, None)?;
                }
            }
            (None, Some(new)) => self.note(self.why_new(new), new, new.mark())?,
            (None, None) => {}
        }
        Ok(())
    }

    /// `None` if it only seems to be gone.
    fn why_gone(&mut self, old: &Entry) -> Option<Change> {
        if self.left_out.as_ref().is_some_and(|folder| folder.contains(&old.key)) {
            return Some(Change::LeftOut);
        }
        match &mut self.new_entries {
            NewEntries::Snapshot { walk, has_unmarked_gaps } => {
                let may_be_hidden = *has_unmarked_gaps || walk.damage_at(&old.key).is_some();
                Some(if may_be_hidden { Change::Unknown } else { Change::Removed })
            }
            NewEntries::Source(source) => (!source.keeps_unseen(old)).then_some(Change::Removed),
        }
    }

    fn why_new(&self, new: &Entry) -> Change {
        if self.old_walk.damage_at(&new.key).is_some() { Change::Unknown } else { Change::Added }
    }

    fn note(&mut self, change: Change, entry: &Entry, mark: Option<&Mark>) -> Result<()> {
        let size = entry.record.as_ref().map(|record| record.size);
        let content = entry.file().map(|file| file.content);
        let is_empty = size == Some(0) || content == Some(self.empty_content);
        if entry.kind == Kind::File && !is_empty {
            match (change, entry.file()) {
                (Change::Removed, Some(file)) => self.renames.note_removed(entry.path.clone(), file, size),
                (Change::Added, _) => self.renames.note_added(AddedFile { path: entry.path.clone(), content, size }),
                _ => {}
            }
        }
        let difference = Difference { change, path: entry.path.clone(), kind: entry.kind, mark: mark.cloned() };
        Ok(self.differences.push(&difference)?)
    }
}

/// The two entries are of the same kind.
pub(super) fn change_between(old: &Entry, new: &Entry) -> Option<Change> {
    let records = old.record.as_ref().zip(new.record.as_ref());
    let files = old.file().zip(new.file());
    let has_new_target_or_size = records.is_some_and(|(old, new)| old.target != new.target || old.size != new.size);
    let has_new_content = files.is_some_and(|(old, new)| old.content != new.content);
    if has_new_target_or_size || has_new_content {
        return Some(Change::Modified);
    }
    // One of the two filetrees is lost, so the contents cannot be compared.
    if new.kind == Kind::File && files.is_none() {
        return Some(Change::Unknown);
    }
    if old.mark() != new.mark() {
        match new.mark() {
            Some(Mark::CarriedOver { .. }) => return Some(Change::CarriedOver),
            Some(Mark::XattrsLeftOut) => return Some(Change::Attributes),
            Some(Mark::LeftOut | Mark::Unsteady { .. }) | None => {}
        }
    }
    let has_new_attributes = records.is_some_and(|(old, new)| comparable(old) != comparable(new));
    let has_new_time = files.is_some_and(|(old, new)| old.modified != new.modified);
    if has_new_attributes || has_new_time {
        return Some(Change::Attributes);
    }
    None
}

/// The record without what describes the run rather than the file.
fn comparable(record: &Record) -> Record {
    let mut record = Record { only_copy: false, mark: None, ..record.clone() };
    // A folder's time moves with every change inside it, which is listed already.
    if record.kind == Kind::Folder {
        record.attributes.mtime = FileTime::default();
    }
    record
}
