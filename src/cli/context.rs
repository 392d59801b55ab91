//! What every command is given.

use std::sync::{Arc, OnceLock};

use anyhow::Result;
use serde::Serialize;

use super::console::Console;
use super::exit::{Exit, Usage};
use super::output::Output;
use super::signals;
use super::text::Text;
use crate::clock::{Clock, Stop};
use crate::monitor::Monitor;
use crate::runner::{Audience, Runner};

pub struct Context {
    pub output: Output,
    pub console: Arc<Console>,
    pub clock: Clock,
    pub verbose: bool,
    stop: OnceLock<Stop>,
}

impl Context {
    pub fn new(output: Output, verbose: bool) -> Result<Self> {
        let clock = Clock::from_environment().map_err(|error| Usage(format!("{error:#}")))?;
        let console = Arc::new(Console::new(output.clone(), verbose));
        Ok(Self { output, console, clock, verbose, stop: OnceLock::new() })
    }

    /// From the first call on, SIGINT and SIGTERM fire this signal instead of ending the process.
    pub fn stop(&self) -> &Stop {
        self.stop.get_or_init(|| {
            let stop = Stop::default();
            // Without the handler a signal kills us, which is safe too.
            let _ = signals::stop_on_termination(stop.clone());
            stop
        })
    }

    /// A monitor that shows notices and problems, but no progress: for commands that stream their output.
    pub fn monitor(&self) -> Monitor {
        Monitor::new(self.console.clone(), self.clock, self.stop().clone())
    }

    /// Does `work` under the progress display. Returns its result, and the exit code that its problems call for.
    pub fn with_progress<T>(
        &self,
        label: &str,
        work: impl FnOnce(&Monitor) -> crate::repository::Result<T>,
    ) -> Result<(T, Exit)> {
        let monitor = self.monitor();
        let _display = self.console.clone().follow(label, &monitor);
        Ok((work(&monitor)?, Exit::of(&monitor)))
    }

    /// The same for work that ends in a report, which is printed.
    pub fn report<T: Serialize + Text>(
        &self,
        label: &str,
        work: impl FnOnce(&Monitor) -> crate::repository::Result<T>,
    ) -> Result<Exit> {
        let (report, exit) = self.with_progress(label, work)?;
        self.output.report(&report)?;
        Ok(exit)
    }

    pub fn runner(&self) -> Runner {
        Runner { clock: self.clock, stop: self.stop().clone(), audience: self.console.clone() }
    }
}
