//! The one place where results and errors become exit codes.

use std::io::Write;
use std::process::ExitCode;

use serde::{Serialize, Serializer};
use serde_json::json;

use super::error::Result;
use super::output::Output;
use crate::journal::Outcome;
use crate::monitor::{Monitor, printable};

/// In order of precedence: of several, `max` gives the one to exit with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Exit {
    Done,
    Incomplete,
    TryLater,
    Failed,
    Usage,
}

impl Exit {
    /// The first that applies is the one given.
    pub(super) const MEANINGS: [(Self, &str); 5] = [
        (Self::Usage, "Bad manifest or usage. Nothing ran."),
        (Self::Failed, "Something failed or was refused."),
        (Self::TryLater, "Try later: locked, stopped, out of time, or rehydration is pending."),
        (Self::Incomplete, "Done, but named files were left out or left as they were."),
        (Self::Done, "Everything asked for was done."),
    ];

    pub(super) fn code(self) -> u8 {
        match self {
            Self::Done => 0,
            Self::Incomplete => 3,
            Self::TryLater => 75,
            Self::Failed => 1,
            Self::Usage => 2,
        }
    }

    /// The exit code of work that ran to its end, by the problems that it met.
    pub(super) fn of_problems(monitor: &Monitor) -> Self {
        Outcome::of_problems(&monitor.problems()).into()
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
pub(super) fn conclude(result: Result<Exit>, output: &Output) -> Exit {
    let flushed = output.flush();
    let error = match (result, flushed) {
        (Ok(exit), Ok(())) => return exit,
        (Ok(_), Err(error)) => error.into(),
        (Err(error), _) => error,
    };
    let exit = error.exit();
    let message = printable(error.message());
    let label = console::style("error:").for_stderr().red().bold();
    let _ = writeln!(std::io::stderr(), "{label} {message}");
    output.failure(&json!({ "error": message, "exit_code": exit }));
    exit
}
