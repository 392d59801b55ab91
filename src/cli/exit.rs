//! The one place where results and errors become exit codes.

use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;
use serde::{Serialize, Serializer};

use super::output::{ClosedPipe, Output};
use crate::journal::Outcome;
use crate::manifest::InvalidManifest;
use crate::monitor::{Monitor, printable};
use crate::runner::NothingUnattended;
use crate::runner::systemd::NeedsEnvFile;

/// In order of precedence: of several, `max` gives the one to exit with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Exit {
    Done,
    Incomplete,
    TryLater,
    Failed,
    Usage,
}

/// The command line asks for something that makes no sense. Nothing ran.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Usage(pub String);

impl Exit {
    /// The first that applies is the one given.
    pub const MEANINGS: [(Self, &str); 5] = [
        (Self::Usage, "Bad manifest or usage. Nothing ran."),
        (Self::Failed, "Something failed or was refused."),
        (Self::TryLater, "Try later: locked, stopped, out of time, or rehydration is pending."),
        (Self::Incomplete, "Done, but named files were left out or left as they were."),
        (Self::Done, "Everything asked for was done."),
    ];

    pub fn code(self) -> u8 {
        match self {
            Self::Done => 0,
            Self::Incomplete => 3,
            Self::TryLater => 75,
            Self::Failed => 1,
            Self::Usage => 2,
        }
    }

    /// Of work that ran to its end, by the problems that it met.
    pub fn of(monitor: &Monitor) -> Self {
        Outcome::of_problems(&monitor.problems()).into()
    }

    fn of_error(error: &anyhow::Error) -> Self {
        let is_usage = error.is::<Usage>()
            || error.is::<InvalidManifest>()
            || error.is::<NeedsEnvFile>()
            || error.is::<NothingUnattended>();
        if is_usage { Self::Usage } else { Outcome::of_error(error).into() }
    }
}

impl From<Outcome> for Exit {
    fn from(outcome: Outcome) -> Self {
        match outcome {
            Outcome::Done | Outcome::Skipped => Self::Done,
            Outcome::Incomplete => Self::Incomplete,
            Outcome::Postponed | Outcome::Running => Self::TryLater,
            Outcome::Failed | Outcome::Interrupted => Self::Failed,
        }
    }
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        exit.code().into()
    }
}

impl Serialize for Exit {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_u8(self.code())
    }
}

/// Flushes the output, and reports the error if there is one.
pub fn conclude(result: Result<Exit>, output: &Output) -> Exit {
    let flushed = output.flush();
    let error = match result.and_then(|exit| flushed.map(|()| exit)) {
        Ok(exit) => return exit,
        Err(error) if error.is::<ClosedPipe>() => return Exit::Done,
        Err(error) => error,
    };
    let (exit, message) = (Exit::of_error(&error), printable(format!("{error:#}")));
    let _ = writeln!(std::io::stderr(), "{} {message}", console::style("error:").for_stderr().red().bold());
    output.failure(&serde_json::json!({ "error": message, "exit_code": exit }));
    exit
}
