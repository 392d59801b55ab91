//! Lets a front end start and stop a watcher's runs from other threads.

use std::collections::BTreeMap;

use parking_lot::Mutex;

use crate::clock::Stop;
use crate::runner::Allowances;

#[derive(Default)]
pub(crate) struct RemoteControl {
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// By the job's name.
    requests: BTreeMap<String, Allowances>,
    current: Option<CurrentRun>,
}

struct CurrentRun {
    job: String,
    stop: Stop,
}

/// What the watcher is doing about one job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum JobActivity {
    Idle,
    /// A run was asked for, and waits its turn.
    Queued,
    Running,
    Stopping,
}

impl RemoteControl {
    /// Asks for one run. Asking again before it has started adds nothing.
    pub(crate) fn request_run(&self, job: &str, allow: Allowances) {
        self.state.lock().requests.insert(job.to_owned(), allow);
    }

    /// Stops the job's run, and withdraws a request that waits.
    pub(crate) fn stop(&self, job: &str) {
        let mut state = self.state.lock();
        state.requests.remove(job);
        if let Some(current) = &state.current
            && current.job == job
        {
            current.stop.request();
        }
    }

    pub(crate) fn activity(&self, job: &str) -> JobActivity {
        let state = self.state.lock();
        match &state.current {
            Some(current) if current.job == job && current.stop.check().is_err() => JobActivity::Stopping,
            Some(current) if current.job == job => JobActivity::Running,
            _ if state.requests.contains_key(job) => JobActivity::Queued,
            _ => JobActivity::Idle,
        }
    }

    pub(super) fn is_requested(&self, job: &str) -> bool {
        self.state.lock().requests.contains_key(job)
    }

    /// Notes that a run begins, and returns the request that it answers, if there is one.
    pub(super) fn begin_run(&self, job: &str, stop: &Stop) -> Option<Allowances> {
        let mut state = self.state.lock();
        state.current = Some(CurrentRun { job: job.to_owned(), stop: stop.clone() });
        state.requests.remove(job)
    }

    pub(super) fn end_run(&self) {
        self.state.lock().current = None;
    }
}
