//! What every command is given.

use std::sync::{Arc, OnceLock};

use serde::Serialize;

use super::console::Console;
use super::error::{CommandError, Result};
use super::exit::Exit;
use super::output::Output;
use super::signals;
use super::text::Text;
use crate::clock::{Clock, Stop};
use crate::monitor::Monitor;
use crate::repository;
use crate::runner::{FrontEnd, Runner};

pub(super) struct Context {
    pub(super) output: Output,
    pub(super) console: Arc<Console>,
    pub(super) clock: Clock,
    pub(super) verbose: bool,
    stop: OnceLock<Stop>,
}

impl Context {
    pub(super) fn new(output: Output, verbose: bool) -> Result<Self> {
        let clock = Clock::from_environment().map_err(CommandError::usage)?;
        let console = Arc::new(Console::new(output.clone(), verbose));
        Ok(Self { output, console, clock, verbose, stop: OnceLock::new() })
    }

    /// From the first call on, SIGINT and SIGTERM fire this signal instead of ending the process.
    pub(super) fn stop(&self) -> &Stop {
        self.stop.get_or_init(|| {
            let stop = Stop::default();
            // Without the handler a signal kills us, which is safe too.
            let _ = signals::stop_on_termination(stop.clone());
            stop
        })
    }

    /// A monitor that shows notices and problems.
    pub(super) fn monitor(&self) -> Monitor {
        Monitor::new(self.console.clone(), self.clock, self.stop().clone())
    }

    /// Shows the monitor's progress while `work` runs.
    pub(super) fn with_progress<T>(&self, label: &str, monitor: &Monitor, work: impl FnOnce() -> T) -> T {
        let _display = self.console.clone().show_progress(label, monitor);
        work()
    }

    /// Does `work` under the progress display, prints its report, and returns the exit code that its problems call for.
    pub(super) fn report<T: Serialize + Text>(
        &self,
        label: &str,
        work: impl FnOnce(&Monitor) -> repository::Result<T>,
    ) -> Result<Exit> {
        let monitor = self.monitor();
        let report = self.with_progress(label, &monitor, || work(&monitor))?;
        self.output.report(&report)?;
        Ok(Exit::of_problems(&monitor))
    }

    pub(super) fn runner(&self) -> Runner {
        Runner::new(self.clock, self.stop().clone(), self.console.clone())
    }
}
