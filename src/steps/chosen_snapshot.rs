//! The snapshot that a step takes files out of.

use super::marks;
use crate::monitor::{Monitor, Severity};
use crate::repository::Result;
use crate::repository::snapshots::{History, SnapshotChoice, StoredSnapshot};

/// Also reports whatever may make the snapshot less than the user expects.
pub(super) fn choose<'a>(
    history: &'a History,
    job: Option<&str>,
    choice: &SnapshotChoice,
    monitor: &Monitor,
) -> Result<&'a StoredSnapshot> {
    let stored = history.choose(job, choice)?;
    for other in &history.unreadable {
        if other.trashed.is_none() && other.name > stored.name && choice.could_mean(&other.name) {
            let problem = other.damage.problem();
            let message = format!("{problem}, so {} is restored, which may not be the latest", stored.name);
            monitor.problem(Severity::Failure, other.damage.blob().to_string(), message);
        }
    }
    if let Some(warning) = marks::unmarked_gaps(stored) {
        monitor.problem(Severity::Incomplete, ".", warning);
    }
    tracing::info!(snapshot = stored.name, "chose the snapshot");
    Ok(stored)
}
