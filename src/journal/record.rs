//! What the journal holds. `--json` prints the same shapes.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumString};

use super::report::{ArchiveTotals, RecordedReport};
use crate::manifest::Step;
use crate::monitor::{Counter, Monitor, Problems, Severity};
use crate::steps::archive;

/// How a step or a run ended. A run has the greatest of its steps' outcomes, in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Display, EnumString)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub(crate) enum Outcome {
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
    /// The outcome of work that ran to its end, and met these problems.
    pub(crate) fn of_problems(problems: &Problems) -> Self {
        match problems.worst {
            None => Self::Done,
            Some(Severity::Incomplete) => Self::Incomplete,
            Some(Severity::Failure) => Self::Failed,
        }
    }

    /// Whether the work ran to its end, so that running again at once would achieve no more.
    pub(crate) fn is_finished(self) -> bool {
        matches!(self, Self::Done | Self::Incomplete)
    }

    /// Whether the work was put off, with nothing wrong in the job itself.
    pub(crate) fn is_deferred(self) -> bool {
        matches!(self, Self::Skipped | Self::Postponed)
    }
}

/// What started a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Display, EnumString)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub(crate) enum Trigger {
    Command,
    Schedule,
    /// A watcher ran the archive step alone.
    Change,
}

/// One run of one job.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Run {
    #[serde(skip)]
    pub(super) id: String,
    pub(crate) job: String,
    pub(crate) trigger: Trigger,
    pub(crate) started: Timestamp,
    pub(crate) finished: Option<Timestamp>,
    pub(crate) outcome: Outcome,
    /// Why the outcome is not `Done`.
    pub(crate) message: Option<String>,
    pub(crate) steps: Vec<StepRecord>,
    /// It was postponed by the job's `timeout`. The journal keeps this in the job's state only.
    #[serde(skip)]
    pub(crate) timed_out: bool,
    /// How many chunks its steps have stored. It is zero in a run that was read from the journal.
    #[serde(skip)]
    pub(crate) chunks_committed: u64,
    /// The journal keeps this in the job's state only.
    #[serde(skip)]
    pub(crate) source_and_repository: Option<String>,
    /// How far the run has come, if it is under way in another process.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) progress: Option<Progress>,
}

impl Run {
    pub(crate) fn starting(job: &str, trigger: Trigger, started: Timestamp) -> Self {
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
            chunks_committed: 0,
            source_and_repository: None,
            progress: None,
        }
    }

    /// The report of the run's last archive step. A run that was read from the journal has only its totals.
    pub(crate) fn archive_report(&self) -> Option<&archive::Report> {
        self.last_archive_step()?.report.live_archive()
    }

    pub(crate) fn archive_totals(&self) -> Option<ArchiveTotals> {
        self.last_archive_step()?.report.archive_totals()
    }

    /// Among siblings, it is the step that read the source for them all, which is the first with a report.
    fn last_archive_step(&self) -> Option<&StepRecord> {
        let has_led = |step: &&StepRecord| step.repository.is_some() && step.report.archive_totals().is_some();
        let mut archive_steps = self.steps.iter().filter(|step| step.is_archive());
        archive_steps.clone().find(has_led).or(archive_steps.next_back())
    }

    /// How archiving ended in the worst of the job's repositories.
    pub(crate) fn archive_outcome(&self) -> Option<Outcome> {
        self.steps.iter().filter(|step| step.is_archive()).map(|step| step.outcome).max()
    }

    /// Whether it stored a chunk or finished its archive step, so that a later run has less to do.
    pub(super) fn made_progress(&self) -> bool {
        self.chunks_committed > 0 || self.archive_outcome().is_some_and(Outcome::is_finished)
    }

    pub(crate) fn seconds(&self) -> Option<f64> {
        Some(self.finished?.duration_since(self.started).as_secs_f64())
    }

    pub(crate) fn problem_count(&self) -> u64 {
        self.steps.iter().map(|step| step.problems.count).sum()
    }
}

pub(super) fn new_id() -> String {
    hex::encode(crate::platform::random::<12>())
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct StepRecord {
    pub(crate) step: Step,
    /// `None` for a job with one repository.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) repository: Option<String>,
    pub(crate) outcome: Outcome,
    pub(crate) seconds: f64,
    pub(crate) error: Option<String>,
    /// The report as a person reads it.
    #[serde(skip)]
    pub(crate) summary: Option<String>,
    pub(crate) report: RecordedReport,
    /// The monitor's counters, only to be shown. They go by name, since another version may have stored other ones.
    pub(crate) counts: BTreeMap<String, u64>,
    pub(crate) problems: Problems,
}

impl StepRecord {
    /// The step, and for a job with several repositories the one that it was taken in.
    pub(crate) fn title(&self) -> String {
        match &self.repository {
            Some(repository) => format!("{} ({repository})", self.step),
            None => self.step.to_string(),
        }
    }

    /// The step's error, or else the first of its worst problems.
    pub(crate) fn reason(&self) -> Option<String> {
        if self.error.is_some() {
            return self.error.clone();
        }
        let problems = &self.problems;
        let first = problems.listed.iter().find(|problem| Some(problem.severity) == problems.worst)?;
        let mut reason = format!("{}: {}", first.path, first.message);
        if problems.count > 1 {
            reason += &format!(" (and {} more)", problems.count - 1);
        }
        Some(reason)
    }

    pub(crate) fn is_archive(&self) -> bool {
        self.step == Step::Archive
    }
}

/// How far a step has come. A total of zero is not known.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Progress {
    pub(crate) phase: String,
    pub(crate) files_done: u64,
    pub(crate) files_total: u64,
    pub(crate) bytes_done: u64,
    pub(crate) bytes_total: u64,
}

impl Progress {
    pub(crate) fn of(monitor: &Monitor) -> Self {
        let phase = match monitor.phase() {
            "" => "starting",
            phase => phase,
        };
        Self {
            phase: phase.into(),
            files_done: monitor.get(Counter::FilesDone),
            files_total: monitor.get(Counter::FilesTotal),
            bytes_done: monitor.get(Counter::BytesDone),
            bytes_total: monitor.get(Counter::BytesTotal),
        }
    }

    /// Bytes say more than files, unless only the files have a known total.
    pub(crate) fn is_in_bytes(&self) -> bool {
        self.bytes_total > 0 || (self.bytes_done > 0 && self.files_total == 0)
    }
}
