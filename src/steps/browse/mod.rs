//! Looking into a repository. Nothing here reads a chunk or takes the lock.

mod content_lookup;
pub(crate) mod diff;
pub(crate) mod find;
pub(crate) mod folders;
pub(crate) mod list;
pub(super) mod pattern;
mod shown_path;
pub(crate) mod snapshots;
pub(crate) mod stats;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::ops::ControlFlow;
use std::sync::Arc;

use jiff::Timestamp;

use crate::monitor::{Monitor, Severity};
use crate::platform::FileTime;
use crate::repository::snapshots::History;
use crate::repository::{CacheMode, Reader, Repository, Result};

pub(crate) use shown_path::ShownPath;

/// Takes each row of a result as it is found. If it breaks, the listing ends without an error.
pub(crate) type Emit<'a, T> = &'a mut dyn FnMut(T) -> ControlFlow<()>;

/// Also reports the snapshots that cannot be read.
fn open(repository: &Repository, monitor: &Monitor) -> Result<(Arc<Reader>, History)> {
    let reader = repository.read(CacheMode::Cached, monitor)?;
    let history = History::load_with_trash(&reader)?;
    for unreadable in &history.unreadable {
        let damage = &unreadable.damage;
        monitor.problem(Severity::Incomplete, damage.blob().to_string(), damage.problem());
    }
    monitor.begin("reading");
    Ok((reader, history))
}

fn named_job_or_all<'a>(history: &'a History, job: Option<&'a str>) -> BTreeSet<&'a str> {
    match job {
        Some(job) => BTreeSet::from([job]),
        None => history.jobs(),
    }
}

/// `None` outside the years that a calendar date can name.
fn timestamp(time: FileTime) -> Option<Timestamp> {
    Timestamp::new(time.seconds, time.nanos as i32).ok()
}
