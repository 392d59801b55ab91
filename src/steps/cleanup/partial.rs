//! Expires the partial snapshots that a finished run has made needless.

use std::sync::Arc;

use super::last_copies;
use super::retention::{self, Decision};
use crate::repository::snapshots::{History, trash};
use crate::repository::{Result, Writer};

/// Moves the job's partial snapshots to the trash, apart from any that retention would have to keep. Call it once a
/// run has finished.
pub(crate) fn expire_partial(writer: &Arc<Writer>, job: &str) -> Result<Vec<String>> {
    let history = History::load(writer)?;
    let kept = history.of_job(job);
    let pinned = retention::pinned(&kept);
    let last_finished = kept.iter().rposition(|stored| !stored.is_partial()).unwrap_or(0);
    let mut decisions = Vec::new();
    for (position, stored) in kept.iter().enumerate() {
        let keep = !stored.is_partial() || position >= last_finished || pinned.contains_key(&stored.name);
        decisions.push(Decision { job: job.to_owned(), snapshot: stored.name.clone(), keep, reasons: Vec::new() });
    }
    last_copies::keep_last_holders(writer, &kept, &mut decisions)?;

    let expired = decisions.into_iter().filter(|decision| !decision.keep);
    let expired: Vec<String> = expired.map(|decision| decision.snapshot).collect();
    if !expired.is_empty() {
        trash::move_to_trash(writer, &expired)?;
        trash::update_trashed_list(writer, |names| names.extend(expired.iter().cloned()))?;
    }
    Ok(expired)
}
