//! Dry runs in the background. They take no lock, so they need not wait for the watcher.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;

use super::app::App;
use super::progress::ProgressView;
use crate::clock::Stop;
use crate::journal::{Progress, Run, StepRecord, StepReport};
use crate::manifest::Manifest;
use crate::manifest::edit::Edit;
use crate::monitor::{Event, Monitor, Observer};
use crate::platform;
use crate::runner::{FrontEnd, Plan, Request, Runner, Ticker};
use crate::steps::archive;

const MAX_REMOVALS_LISTED: usize = 200;
const PROGRESS_INTERVAL: Duration = Duration::from_millis(250);

/// Each job's latest dry run.
#[derive(Default)]
pub(super) struct DryRuns {
    by_job: Mutex<HashMap<String, Arc<DryRun>>>,
}

pub(super) struct DryRun {
    pub(super) id: String,
    /// The change of settings that this run tries out.
    pub(super) edit: Option<Edit>,
    stop: Stop,
    console: Arc<dyn FrontEnd>,
    progress: Mutex<Option<Progress>>,
    /// The first of the files that would be replaced by pointers.
    removals: Mutex<Vec<String>>,
    result: OnceLock<Result<Run, String>>,
}

impl DryRuns {
    /// Stops the job's previous dry run.
    pub(super) fn start(&self, app: &App, manifest: Manifest, job: &str, edit: Option<Edit>) -> io::Result<()> {
        let dry_run = Arc::new(DryRun {
            id: hex::encode(platform::random::<12>()),
            edit,
            stop: app.stop.child(),
            console: app.console.clone(),
            progress: Mutex::default(),
            removals: Mutex::default(),
            result: OnceLock::new(),
        });
        let runner = Runner::new(app.clock, dry_run.stop.clone(), dry_run.clone());
        let request = Request { jobs: vec![job.to_owned()], dry_run: true, ..Request::default() };
        let now = app.clock.now();
        let running = dry_run.clone();
        std::thread::Builder::new().spawn(move || {
            let result = match Plan::new(&manifest, &request, now) {
                Ok(plan) => runner.execute(&plan).pop().ok_or_else(|| "it was stopped".to_owned()),
                Err(error) => Err(error.to_string()),
            };
            running.result.get_or_init(|| result);
        })?;
        if let Some(previous) = self.by_job.lock().insert(job.to_owned(), dry_run) {
            previous.stop.request();
        }
        Ok(())
    }

    pub(super) fn get(&self, job: &str) -> Option<Arc<DryRun>> {
        self.by_job.lock().get(job).cloned()
    }

    pub(super) fn discard(&self, job: &str) {
        if let Some(dry_run) = self.by_job.lock().remove(job) {
            dry_run.stop.request();
        }
    }
}

impl DryRun {
    /// `None` while it runs. The error says why it could not start.
    pub(super) fn result(&self) -> Option<&Result<Run, String>> {
        self.result.get()
    }

    pub(super) fn progress(&self, app: &App) -> ProgressView {
        let view = app.rates.view(self.id.clone(), self.progress.lock().as_ref());
        ProgressView { phase: "Looking at your files".to_owned(), ..view }
    }

    pub(super) fn removals(&self) -> Vec<String> {
        self.removals.lock().clone()
    }
}

impl Observer for DryRun {
    fn observe(&self, event: Event<'_>) {
        if let Event::Explanation { path, verdict: archive::REPLACED_BY_POINTER } = event {
            let mut removals = self.removals.lock();
            if removals.len() < MAX_REMOVALS_LISTED {
                removals.push(path.to_owned());
            }
        }
    }

    fn wants_explanations(&self) -> bool {
        true
    }
}

impl FrontEnd for DryRun {
    fn show_progress(self: Arc<Self>, _label: &str, monitor: &Monitor) -> Ticker {
        let monitor = monitor.clone();
        Ticker::every(PROGRESS_INTERVAL, move || *self.progress.lock() = Some(Progress::of(&monitor)))
    }

    fn describe(&self, report: &StepReport) -> String {
        self.console.describe(report)
    }

    fn step_ended(&self, _job: &str, _step: &StepRecord) {}

    fn run_ended(&self, _run: &Run) {}
}
