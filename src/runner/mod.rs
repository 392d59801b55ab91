//! From a manifest to a plan, and from a plan to recorded runs: once, on a schedule, or on change.
//!
//! It also makes the decisions that every front end needs: which repository is meant, and whether a cost is accepted.

pub(crate) mod cheapest;
pub(crate) mod copy_route;
pub(crate) mod copy_status;
mod error;
mod execute;
pub(crate) mod get;
mod hooks;
mod metrics;
mod open_manifest;
mod ping;
mod plan;
mod reach;
mod removable;
mod repositories;
pub(crate) mod restores;
mod siblings;
mod side_effects;
pub(crate) mod spending;
pub(crate) mod status;
mod step;
mod step_run;
pub(crate) mod systemd;
pub(crate) mod target;
mod ticker;
pub(crate) mod watch;

use std::fmt::Display;
use std::sync::Arc;

pub(crate) use error::WorkError;
pub(crate) use open_manifest::OpenManifest;
use plan::JobRun;
pub(crate) use plan::{Allowances, Plan, PlanError, Request};
use repositories::OpenRepositories;
pub(crate) use ticker::Ticker;

use crate::clock::{Clock, Stop};
use crate::journal::{Journal, Run, StepRecord, StepReport};
use crate::manifest::{Job, Manifest};
use crate::monitor::{Event, Monitor, Observer, printable};

/// Whatever shows runs to a person.
pub(crate) trait FrontEnd: Observer {
    /// Shows the monitor's progress under `label`, until the result is dropped.
    fn show_progress(self: Arc<Self>, label: &str, monitor: &Monitor) -> Ticker;

    /// The report as a person reads it, which the journal keeps for `history`.
    fn describe(&self, report: &StepReport) -> String;

    fn step_ended(&self, job: &str, step: &StepRecord);

    fn run_ended(&self, run: &Run);
}

#[derive(Clone)]
pub(crate) struct Runner {
    clock: Clock,
    stop: Stop,
    front_end: Arc<dyn FrontEnd>,
}

impl Runner {
    pub(crate) fn new(clock: Clock, stop: Stop, front_end: Arc<dyn FrontEnd>) -> Self {
        Self { clock, stop, front_end }
    }

    /// Runs each job in turn, whatever became of the one before, until asked to stop.
    pub(crate) fn execute(&self, plan: &Plan<'_>) -> Vec<Run> {
        let mut repositories = OpenRepositories::default();
        let mut runs = Vec::new();
        for job_run in &plan.job_runs {
            if self.stop.check().is_err() {
                break;
            }
            runs.push(execute::run(self, job_run, &mut repositories, None));
        }
        runs
    }

    fn notice(&self, job: &str, message: impl Display) {
        self.front_end.observe(Event::Notice(&printable(format!("{job}: {message:#}"))));
    }
}

pub(crate) fn journal_of(manifest: &Manifest) -> Journal {
    let jobs = manifest.jobs.iter().map(|job| (job.name.as_str(), source_and_repository(job))).collect();
    Journal::new(&manifest.state_dir, &manifest.path).following_moves(&jobs)
}

/// The job's source and repository, by which the journal knows it again after the manifest has moved.
fn source_and_repository(job: &Job) -> String {
    let places: Vec<String> = job.repositories.iter().map(|repository| repository.place.to_string()).collect();
    format!("{} to {}", job.sources, places.join(" and "))
}
