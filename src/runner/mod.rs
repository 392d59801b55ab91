//! From a manifest to a plan, and from a plan to recorded runs: once, on a schedule, or on change.

mod execute;
mod hooks;
mod metrics;
mod ping;
mod plan;
mod removable;
pub mod status;
mod step;
pub mod systemd;
mod ticker;
pub mod watch;

use std::fmt::Display;
use std::sync::Arc;

pub use plan::{Allowances, NothingUnattended, Plan, Request, Task, Waiting};
pub use step::StepReport;
pub use ticker::Ticker;

use crate::clock::{Clock, Stop};
use crate::journal::{Journal, Run, StepRecord};
use crate::manifest::{Job, Manifest};
use crate::monitor::{Event, Monitor, Observer, printable};

/// Whoever shows runs to a person.
pub trait Audience: Observer {
    /// Shows the monitor's progress under `label`, until the result is dropped.
    fn follow(self: Arc<Self>, label: &str, monitor: &Monitor) -> Ticker;

    /// The report as a person reads it, which the journal keeps for `history`.
    fn describe(&self, report: &StepReport) -> String;

    fn step_ended(&self, job: &str, step: &StepRecord);

    fn run_ended(&self, run: &Run);
}

#[derive(Clone)]
pub struct Runner {
    pub clock: Clock,
    pub stop: Stop,
    pub audience: Arc<dyn Audience>,
}

impl Runner {
    fn notice(&self, job: &str, message: impl Display) {
        self.audience.observe(Event::Notice(&printable(format!("{job}: {message:#}"))));
    }
}

pub fn journal_of(manifest: &Manifest) -> Journal {
    let routes = manifest.jobs.iter().map(|job| (job.name.as_str(), route_of(job))).collect();
    Journal::new(&manifest.state_dir, &manifest.path).following_moves(&routes)
}

fn route_of(job: &Job) -> String {
    format!("{} to {}", job.source.display(), job.repository.place)
}
