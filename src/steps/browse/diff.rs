//! What differs between two snapshots.

use std::cmp::Ordering;
use std::ops::ControlFlow;

use serde::Serialize;

use super::{Emit, ShownPath};
use crate::format::attributes::{Mark, Record};
use crate::format::path::PathKey;
use crate::monitor::{Monitor, Severity};
use crate::platform::{FileTime, Kind};
use crate::repository::snapshots::{History, StoredSnapshot};
use crate::repository::trees::{Entry, Selection, Walk};
use crate::repository::{Repository, Result, refuse};
use crate::steps::marks::{self, ShownMark};

#[derive(Clone, Debug)]
pub(crate) struct Options {
    pub job: Option<String>,
    /// `None` is the snapshot before `to`.
    pub from: Option<String>,
    pub to: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub(crate) enum Change {
    Added,
    Removed,
    Modified,
    /// The content is the same.
    Attributes,
    /// It could not be read, so the newer snapshot has the same version as the older.
    CarriedOver,
    /// It could not be read, and the newer snapshot has no version of it.
    LeftOut,
    /// Damage hides the answer, or the newer snapshot is incomplete and does not say where.
    Unknown,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Row {
    pub change: Change,
    pub path: ShownPath,
    pub kind: Kind,
    /// In the newer snapshot.
    #[serde(flatten)]
    pub mark: ShownMark,
}

pub(crate) fn run(repository: &Repository, options: &Options, monitor: &Monitor, emit: Emit<'_, Row>) -> Result<()> {
    let (reader, history) = super::open(repository, monitor)?;
    let (from, to) = choose_snapshots(&history, options)?;
    monitor.notice(format!("from {} to {}", from.name, to.name));
    let unmarked_gaps = marks::unmarked_gaps(to);
    if let Some(warning) = &unmarked_gaps {
        monitor.problem(Severity::Incomplete, ".", warning);
    }
    let mut comparison = Comparison {
        old_walk: Walk::new(&reader, &from.snapshot, Selection::default())?.prefetched()?,
        new_walk: Walk::new(&reader, &to.snapshot, Selection::default())?.prefetched()?,
        has_unmarked_gaps: unmarked_gaps.is_some(),
        left_out: None,
        emit,
    };
    comparison.run()
}

/// Returns the snapshot to compare from, and the one to compare to.
fn choose_snapshots<'a>(history: &'a History, options: &Options) -> Result<(&'a StoredSnapshot, &'a StoredSnapshot)> {
    let mut job = options.job.as_deref();
    let Some(from_id) = &options.from else {
        let to = history.select(job, &options.to)?;
        return Ok((kept_snapshot_before(history, to)?, to));
    };
    let from = history.select(job, from_id)?;
    if job.is_none() && options.to.eq_ignore_ascii_case("latest") {
        job = Some(history.job_of(from));
    }
    Ok((from, history.select(job, &options.to)?))
}

fn kept_snapshot_before<'a>(history: &'a History, later: &StoredSnapshot) -> Result<&'a StoredSnapshot> {
    let of_job = history.of_job(history.job_of(later));
    let earlier = of_job.into_iter().take_while(|stored| stored.name != later.name);
    match earlier.filter(|stored| stored.is_live()).last() {
        Some(stored) => Ok(stored),
        None => refuse!("{} is the job's first snapshot; `arius-run ls` lists it", later.name),
    }
}

struct Comparison<'a> {
    old_walk: Walk,
    new_walk: Walk,
    has_unmarked_gaps: bool,
    /// The latest path that the newer snapshot left out. Nothing under it is known to be removed.
    left_out: Option<PathKey>,
    emit: Emit<'a, Row>,
}

impl Comparison<'_> {
    fn run(&mut self) -> Result<()> {
        let mut old = self.old_walk.next_entry()?;
        let mut new = self.new_walk.next_entry()?;
        loop {
            let order = match (&old, &new) {
                (None, None) => return Ok(()),
                (Some(old), Some(new)) => old.key.cmp(&new.key),
                (Some(_), None) => Ordering::Less,
                (None, Some(_)) => Ordering::Greater,
            };
            let flow = match order {
                Ordering::Less => self.compare(old.as_ref(), None),
                Ordering::Equal => self.compare(old.as_ref(), new.as_ref()),
                Ordering::Greater => self.compare(None, new.as_ref()),
            };
            if flow.is_break() {
                return Ok(());
            }
            if order.is_le() {
                old = self.old_walk.next_entry()?;
            }
            if order.is_ge() {
                new = self.new_walk.next_entry()?;
            }
        }
    }

    /// Compares what the two snapshots have at one key.
    fn compare(&mut self, old: Option<&Entry>, new: Option<&Entry>) -> ControlFlow<()> {
        if let Some(new) = new
            && new.is_left_out()
        {
            self.left_out = Some(new.key.clone());
            let was_left_out_before = old.is_some_and(Entry::is_left_out);
            if !was_left_out_before {
                self.show(Change::LeftOut, new, new.mark())?;
            }
            return ControlFlow::Continue(());
        }
        let old = old.filter(|old| !old.is_left_out());
        match (old, new) {
            (Some(old), Some(new)) if old.kind == new.kind => {
                if let Some(change) = change_between(old, new) {
                    self.show(change, new, new.mark())?;
                }
            }
            (Some(old), Some(new)) => {
                self.show(Change::Removed, old, None)?;
                self.show(Change::Added, new, new.mark())?;
            }
            (Some(old), None) => self.show(self.why_gone(old), old, None)?,
            (None, Some(new)) => self.show(self.why_new(new), new, new.mark())?,
            (None, None) => {}
        }
        ControlFlow::Continue(())
    }

    fn why_gone(&self, old: &Entry) -> Change {
        if self.left_out.as_ref().is_some_and(|folder| folder.contains(&old.key)) {
            Change::LeftOut
        } else if self.has_unmarked_gaps || self.new_walk.damage_at(&old.key).is_some() {
            Change::Unknown
        } else {
            Change::Removed
        }
    }

    fn why_new(&self, new: &Entry) -> Change {
        if self.old_walk.damage_at(&new.key).is_some() { Change::Unknown } else { Change::Added }
    }

    fn show(&mut self, change: Change, entry: &Entry, mark: Option<&Mark>) -> ControlFlow<()> {
        (self.emit)(Row { change, path: ShownPath(entry.path.to_vec()), kind: entry.kind, mark: ShownMark::of(mark) })
    }
}

/// The two entries are of the same kind.
fn change_between(old: &Entry, new: &Entry) -> Option<Change> {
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
