//! What the journal holds. `--json` prints the same shapes.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumString};

use crate::monitor::{Counter, Monitor, Problems, Severity};

/// In order of precedence: the greatest of several speaks for them all.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Display, EnumString)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Outcome {
    Running,
    /// A removable repository was absent.
    Skipped,
    Done,
    Incomplete,
    /// The repository was locked, time ran out, or the run was asked to stop.
    Postponed,
    /// The process died.
    Interrupted,
    Failed,
}

impl Outcome {
    pub fn of_error(error: &anyhow::Error) -> Self {
        let is_postponed = error.downcast_ref().is_some_and(crate::repository::Error::is_postponement)
            || error.chain().any(|cause| cause.is::<crate::clock::Stopped>());
        if is_postponed { Self::Postponed } else { Self::Failed }
    }

    /// Of work that ran to its end.
    pub fn of_problems(problems: &Problems) -> Self {
        match problems.worst {
            None => Self::Done,
            Some(Severity::Incomplete) => Self::Incomplete,
            Some(Severity::Failure) => Self::Failed,
        }
    }

    /// Running again at once would achieve no more.
    pub fn is_finished(self) -> bool {
        matches!(self, Self::Done | Self::Incomplete)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Display, EnumString)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Trigger {
    Command,
    Schedule,
    /// A watcher ran the archive step alone.
    Change,
}

/// One run of one job.
#[derive(Clone, Debug, Serialize)]
pub struct Run {
    #[serde(skip)]
    pub(super) id: String,
    pub job: String,
    pub trigger: Trigger,
    pub started: Timestamp,
    pub finished: Option<Timestamp>,
    pub outcome: Outcome,
    /// Why the outcome is not `Done`.
    pub message: Option<String>,
    pub steps: Vec<StepRecord>,
    /// It was postponed by the job's `timeout`. The journal keeps this in the job's standing only.
    #[serde(skip)]
    pub timed_out: bool,
    /// The job's source and repository. The journal keeps this in the job's standing only.
    #[serde(skip)]
    pub route: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub progress: Option<Progress>,
}

impl Run {
    pub fn starting(job: &str, trigger: Trigger, started: Timestamp) -> Self {
        Self {
            id: new_id(),
            job: job.into(),
            trigger,
            started,
            finished: None,
            outcome: Outcome::Running,
            message: None,
            steps: Vec::new(),
            timed_out: false,
            route: None,
            progress: None,
        }
    }

    /// A field of the archive step's report.
    pub fn archived(&self, field: &str) -> Option<&serde_json::Value> {
        self.steps.iter().rev().find(|step| step.is_archive())?.report.get(field)
    }

    pub fn archived_count(&self, field: &str) -> Option<u64> {
        self.archived(field)?.as_u64()
    }

    pub fn repository_id(&self) -> Option<&str> {
        self.archived("repository_id")?.as_str()
    }

    /// On a dry run, whether it would.
    pub fn created_repository(&self) -> bool {
        self.archived("created_repository").is_some_and(|created| created == true)
    }

    /// Whether it stored a chunk or finished its archive step, so that a later run has less to do.
    pub fn made_progress(&self) -> bool {
        let chunks: &str = Counter::ChunksCommitted.into();
        let stored_a_chunk = |step: &StepRecord| step.counts.get(chunks).is_some_and(|count| *count > 0);
        let archived = |step: &StepRecord| step.is_archive() && step.outcome.is_finished();
        self.steps.iter().any(|step| stored_a_chunk(step) || archived(step))
    }

    pub fn seconds(&self) -> Option<f64> {
        Some(self.finished?.duration_since(self.started).as_secs_f64())
    }

    pub fn problem_count(&self) -> u64 {
        self.steps.iter().map(|step| step.problems.count).sum()
    }
}

pub(super) fn new_id() -> String {
    hex::encode(crate::platform::random::<12>())
}

#[derive(Clone, Debug, Serialize)]
pub struct StepRecord {
    pub step: String,
    pub outcome: Outcome,
    pub seconds: f64,
    pub error: Option<String>,
    /// The report as a person reads it.
    #[serde(skip)]
    pub summary: Option<String>,
    /// Null if the step ended in an error.
    pub report: serde_json::Value,
    pub counts: BTreeMap<String, u64>,
    pub problems: Problems,
}

impl StepRecord {
    pub fn is_archive(&self) -> bool {
        self.step == "archive"
    }
}

/// How far a step has come. A total of zero is not known.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Progress {
    pub phase: String,
    pub files_done: u64,
    pub files_total: u64,
    pub bytes_done: u64,
    pub bytes_total: u64,
}

impl Progress {
    pub fn of(monitor: &Monitor) -> Self {
        Self {
            phase: Some(monitor.phase()).filter(|phase| !phase.is_empty()).unwrap_or("starting").into(),
            files_done: monitor.get(Counter::FilesDone),
            files_total: monitor.get(Counter::FilesTotal),
            bytes_done: monitor.get(Counter::BytesDone),
            bytes_total: monitor.get(Counter::BytesTotal),
        }
    }
}
