//! What differs between two snapshots.

use std::cmp::Ordering;

use anyhow::{Context, Result};
use serde::Serialize;

use super::{Emit, ShownPath};
use crate::format::attributes::{Mark, Record};
use crate::format::path::PathKey;
use crate::monitor::{Monitor, Severity};
use crate::platform::{FileTime, Kind};
use crate::repository::history::Stored;
use crate::repository::walk::{Entry, Selection, Walk};
use crate::repository::{self};
use crate::steps::marks::{self, ShownMark};

#[derive(Clone, Debug)]
pub struct Options {
    pub job: Option<String>,
    /// `None` is the snapshot before `to`.
    pub from: Option<String>,
    pub to: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Change {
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
pub struct Row {
    pub change: Change,
    pub path: ShownPath,
    pub kind: Kind,
    /// In the newer snapshot.
    #[serde(flatten)]
    pub mark: ShownMark,
}

pub fn run(repository: &repository::Options, options: &Options, monitor: &Monitor, emit: Emit<'_, Row>) -> Result<()> {
    let (repository, history) = super::open(repository, monitor)?;
    let from = options.from.as_ref().map(|id| history.select(options.job.as_deref(), id)).transpose()?;
    let implied_job = from.filter(|_| options.to.eq_ignore_ascii_case("latest")).map(|from| history.job_of(from));
    let to = history.select(options.job.as_deref().or(implied_job), &options.to)?;
    let before = || {
        let earlier = history.of_job(history.job_of(to)).into_iter().take_while(|stored| stored.name != to.name);
        earlier.filter(|stored| stored.trashed.is_none()).last()
    };
    let from = from
        .or_else(before)
        .with_context(|| format!("{} is the job's first snapshot; `arius-run ls` lists it", to.name))?;
    monitor.notice(format!("from {} to {}", from.name, to.name));

    let unmarked_gaps = marks::unmarked_gaps(to);
    if let Some(warning) = &unmarked_gaps {
        monitor.problem(Severity::Incomplete, ".", warning);
    }

    let walk = |stored: &Stored| Walk::new(&repository, &stored.snapshot, Selection::default())?.prefetched();
    let mut comparison = Comparison {
        old_walk: walk(from)?,
        new_walk: walk(to)?,
        has_unmarked_gaps: unmarked_gaps.is_some(),
        left_out: None,
        emit,
    };
    comparison.run()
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
            self.compare(old.as_ref().filter(|_| order.is_le()), new.as_ref().filter(|_| order.is_ge()))?;
            if order.is_le() {
                old = self.old_walk.next_entry()?;
            }
            if order.is_ge() {
                new = self.new_walk.next_entry()?;
            }
        }
    }

    /// The two are at the same key.
    fn compare(&mut self, old: Option<&Entry>, new: Option<&Entry>) -> Result<()> {
        if let Some(new) = new.filter(|new| new.is_left_out()) {
            self.left_out = Some(new.key.clone());
            let is_news = old.is_none_or(|old| !old.is_left_out());
            return if is_news { self.show(Change::LeftOut, new, new.mark()) } else { Ok(()) };
        }
        let old = old.filter(|old| !old.is_left_out());
        if let (Some(old), Some(new)) = (old, new)
            && old.kind == new.kind
        {
            return match change_between(old, new) {
                Some(change) => self.show(change, new, new.mark()),
                None => Ok(()),
            };
        }
        if let Some(old) = old {
            let change = if new.is_some() { Change::Removed } else { self.why_gone(old) };
            self.show(change, old, None)?;
        }
        if let Some(new) = new {
            let may_be_hidden = old.is_none() && self.old_walk.damage_at(&new.key).is_some();
            self.show(if may_be_hidden { Change::Unknown } else { Change::Added }, new, new.mark())?;
        }
        Ok(())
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

    fn show(&mut self, change: Change, entry: &Entry, mark: Option<&Mark>) -> Result<()> {
        (self.emit)(Row { change, path: ShownPath(entry.path.clone()), kind: entry.kind, mark: ShownMark::of(mark) })
    }
}

fn change_between(old: &Entry, new: &Entry) -> Option<Change> {
    let records = old.record.as_ref().zip(new.record.as_ref());
    let files = old.file().zip(new.file());
    if records.is_some_and(|(old, new)| old.target != new.target || old.size != new.size)
        || files.is_some_and(|(old, new)| old.content != new.content)
    {
        return Some(Change::Modified);
    }
    if new.kind == Kind::File && files.is_none() {
        return Some(Change::Unknown);
    }
    if matches!(new.mark(), Some(Mark::CarriedOver { .. })) && old.mark() != new.mark() {
        return Some(Change::CarriedOver);
    }
    if records.is_some_and(|(old, new)| comparable(old) != comparable(new))
        || files.is_some_and(|(old, new)| old.modified != new.modified)
        || new.mark() == Some(&Mark::XattrsLeftOut) && old.mark() != new.mark()
    {
        return Some(Change::Attributes);
    }
    None
}

/// Without what describes the run rather than the file.
fn comparable(record: &Record) -> Record {
    let mut record = Record { only_copy: false, mark: None, ..record.clone() };
    // A folder's time moves with every change inside it, which is listed already.
    if record.kind == Kind::Folder {
        record.attributes.mtime = FileTime::default();
    }
    record
}
