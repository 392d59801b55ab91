//! What differs between two snapshots, or between a snapshot and the source as it is now.

mod comparison;
mod live_source;
mod renames;

use serde::{Deserialize, Serialize};

use super::{Emit, ShownPath};
use crate::monitor::{Monitor, Severity};
use crate::platform::Kind;
use crate::repository::snapshots::{History, SnapshotChoice, StoredSnapshot};
use crate::repository::trees::{Selection, Walk};
use crate::repository::{Repository, Result, refuse};
use crate::steps::marks::{self, ShownMark};
use comparison::{Comparison, NewEntries};
use live_source::LiveSource;

pub(crate) use live_source::SourceOptions;

#[derive(Clone, Debug)]
pub(crate) struct Options {
    pub job: Option<String>,
    /// `None` is the last snapshot before `to`.
    pub from: Option<SnapshotChoice>,
    pub to: Newer,
}

#[derive(Clone, Debug)]
pub(crate) enum Newer {
    Snapshot(SnapshotChoice),
    Source(Box<SourceOptions>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub(crate) enum Change {
    Added,
    Removed,
    /// A file was removed, and one with the same content was added.
    Renamed,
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
    /// The earlier path of a file that was renamed.
    pub from: Option<ShownPath>,
    pub kind: Kind,
    /// In the newer snapshot.
    #[serde(flatten)]
    pub mark: ShownMark,
}

pub(crate) fn run(repository: &Repository, options: &Options, monitor: &Monitor, emit: Emit<'_, Row>) -> Result<()> {
    let (reader, history) = super::open(repository, monitor)?;
    let walk = |stored: &StoredSnapshot| Walk::new(&reader, &stored.snapshot, Selection::default())?.prefetched();
    let (from, new_entries) = match &options.to {
        Newer::Snapshot(choice) => {
            let (from, to) = choose_snapshots(&history, options, choice)?;
            monitor.notice(format!("from {} to {}", from.name, to.name));
            let unmarked_gaps = marks::unmarked_gaps(to);
            if let Some(warning) = &unmarked_gaps {
                monitor.problem(Severity::Incomplete, ".", warning);
            }
            (from, NewEntries::Snapshot { walk: Box::new(walk(to)?), has_unmarked_gaps: unmarked_gaps.is_some() })
        }
        Newer::Source(source) => {
            let from = history.choose(options.job.as_deref(), options.from.as_ref().unwrap_or(&"latest".into()))?;
            monitor.notice(format!("from {} to the source as it is now", from.name));
            let source = LiveSource::new(&reader, history.job_of(from), source, from)?;
            (from, NewEntries::Source(Box::new(source)))
        }
    };
    Comparison::new(&reader, walk(from)?, new_entries).run(emit)
}

/// Returns the snapshot to compare from, and the one to compare to.
fn choose_snapshots<'a>(
    history: &'a History,
    options: &Options,
    to: &SnapshotChoice,
) -> Result<(&'a StoredSnapshot, &'a StoredSnapshot)> {
    let mut job = options.job.as_deref();
    let Some(from) = &options.from else {
        let to = history.choose(job, to)?;
        return Ok((kept_snapshot_before(history, to)?, to));
    };
    let from = history.choose(job, from)?;
    if job.is_none() && to.is_latest() {
        job = Some(history.job_of(from));
    }
    Ok((from, history.choose(job, to)?))
}

fn kept_snapshot_before<'a>(history: &'a History, later: &StoredSnapshot) -> Result<&'a StoredSnapshot> {
    let of_job = history.of_job(history.job_of(later));
    let earlier = of_job.into_iter().take_while(|stored| stored.name != later.name);
    match earlier.filter(|stored| stored.is_live()).last() {
        Some(stored) => Ok(stored),
        None => refuse!("{} is the job's first snapshot; `arius-run ls` lists it", later.name),
    }
}
