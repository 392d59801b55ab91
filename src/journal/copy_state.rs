//! What must be remembered of each of a job's repositories, where it has several.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Outcome, Run, StepRecord};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct CopyState {
    /// When the first and the latest run began that listed it.
    pub(crate) first_tried: Timestamp,
    pub(crate) last_tried: Timestamp,
    /// When the last run began that archived to it.
    pub(crate) last_archived: Option<Timestamp>,
    /// The snapshot that held the source after that run.
    pub(crate) snapshot: Option<String>,
    /// That run left nothing out.
    pub(crate) is_complete: bool,
    /// The latest run found its disk absent.
    pub(crate) is_away: bool,
    /// Why it failed the last time that it was reached. A disk that goes away does not mend that.
    pub(crate) failure: Option<String>,
    pub(crate) repository_id: Option<String>,
}

impl CopyState {
    pub(super) fn first_tried_in(run: &Run) -> Self {
        Self {
            first_tried: run.started,
            last_tried: run.started,
            last_archived: None,
            snapshot: None,
            is_complete: false,
            is_away: false,
            failure: None,
            repository_id: None,
        }
    }

    /// The time from which its age counts.
    pub(crate) fn fresh_at(&self) -> Timestamp {
        self.last_archived.unwrap_or(self.first_tried)
    }

    /// Takes in one of the run's steps in this repository.
    pub(super) fn add(&mut self, run: &Run, step: &StepRecord) {
        self.last_tried = run.started;
        self.is_away = step.outcome == Outcome::Skipped;
        if step.outcome == Outcome::Failed {
            self.failure = step.reason();
        } else if step.outcome.is_finished() {
            self.failure = None;
        }
        if let Some(report) = step.report.live_archive()
            && !step.outcome.is_deferred()
        {
            self.last_archived = Some(run.started);
            self.snapshot.clone_from(&report.held_by);
            self.is_complete = report.complete;
            self.repository_id = Some(report.repository_id.clone());
        }
    }
}
