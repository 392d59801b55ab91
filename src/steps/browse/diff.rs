//! What differs between two snapshots.

use std::cmp::Ordering;
use std::fmt;

use anyhow::{Context, Result};
use serde::Serialize;

use super::{Emit, ShownPath};
use crate::format::attributes::Record;
use crate::monitor::Monitor;
use crate::platform::{FileTime, Kind};
use crate::repository::history::Stored;
use crate::repository::walk::{Entry, Selection, Walk};
use crate::repository::{self};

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
}

#[derive(Clone, Debug, Serialize)]
pub struct Row {
    pub change: Change,
    pub path: ShownPath,
    pub kind: Kind,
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

    let walk = |stored: &Stored| Walk::new(&repository, &stored.snapshot, Selection::default())?.prefetched();
    let (mut old_walk, mut new_walk) = (walk(from)?, walk(to)?);
    let (mut old, mut new) = (old_walk.next_entry()?, new_walk.next_entry()?);
    let mut emit = |change, entry: &Entry| emit(Row { change, path: ShownPath(entry.path.clone()), kind: entry.kind });
    loop {
        let order = match (&old, &new) {
            (None, None) => return Ok(()),
            (Some(old), Some(new)) => old.key.cmp(&new.key),
            _ => new.is_some().cmp(&old.is_some()),
        };
        match (old.as_ref().filter(|_| order.is_le()), new.as_ref().filter(|_| order.is_ge())) {
            (Some(old), Some(new)) if old.kind == new.kind => {
                compare(old, new).map_or(Ok(()), |change| emit(change, new))?
            }
            (old, new) => {
                old.map_or(Ok(()), |old| emit(Change::Removed, old))?;
                new.map_or(Ok(()), |new| emit(Change::Added, new))?;
            }
        }
        if order != Ordering::Greater {
            old = old_walk.next_entry()?;
        }
        if order != Ordering::Less {
            new = new_walk.next_entry()?;
        }
    }
}

fn compare(old: &Entry, new: &Entry) -> Option<Change> {
    let records = old.record.as_ref().zip(new.record.as_ref());
    let same_content = old.file().map(|file| file.content) == new.file().map(|file| file.content)
        && records.is_none_or(|(old, new)| (&old.target, old.size) == (&new.target, new.size));
    // A folder's time moves with every change inside it, which is listed already.
    let comparable = |record: &Record| {
        let mut record = record.clone();
        if record.kind == Kind::Folder {
            record.attributes.mtime = FileTime::default();
        }
        record
    };
    let same_attributes = old.file().map(|file| file.modified) == new.file().map(|file| file.modified)
        && records.is_none_or(|(old, new)| comparable(old) == comparable(new));
    if same_content { (!same_attributes).then_some(Change::Attributes) } else { Some(Change::Modified) }
}

impl fmt::Display for Row {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            out,
            "{:<10} {}{}",
            <&str>::from(self.change),
            self.path,
            if self.kind == Kind::Folder { "/" } else { "" }
        )
    }
}
