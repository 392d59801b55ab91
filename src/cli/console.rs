//! Status, on stderr: notices, problems and questions, kept clear of the progress display.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use console::style;
use indicatif::ProgressBar;
use parking_lot::Mutex;

use super::output::Output;
use super::progress::ProgressDisplay;
use super::signals;
use super::text::Text;
use crate::journal::{Outcome, Progress, Run, StepRecord, StepReport};
use crate::monitor::{Event, Monitor, Observer, Severity, printable};
use crate::repository::open::passphrase;
use crate::runner::{FrontEnd, Ticker};
use crate::store::Secret;

const REDRAW_INTERVAL: Duration = Duration::from_millis(125);
/// How often progress is printed as a line, where there is no terminal to draw on.
const PROGRESS_LINE_INTERVAL: Duration = Duration::from_mins(1);

pub(super) struct Console {
    output: Output,
    verbose: bool,
    /// The latest progress bar. Once finished, it draws nothing.
    bar: Mutex<ProgressBar>,
}

impl Console {
    pub(super) fn new(output: Output, verbose: bool) -> Self {
        Self { output, verbose, bar: Mutex::new(ProgressBar::hidden()) }
    }

    /// Whether there is a person to ask.
    pub(super) fn is_interactive(&self) -> bool {
        io::stdin().is_terminal() && io::stderr().is_terminal()
    }

    /// Takes the progress display off the screen while `work` prints or prompts. It must not call back here.
    pub(super) fn suspend<T>(&self, work: impl FnOnce() -> T) -> T {
        let bar = self.bar.lock().clone();
        bar.suspend(work)
    }

    /// Prints one line of status.
    pub(super) fn say(&self, line: impl Display) {
        self.write(printable(format!("{line:#}")));
    }

    pub(super) fn say_lines(&self, text: &str) {
        for line in text.lines() {
            self.say(line);
        }
    }

    /// Asks for one line, and returns it trimmed.
    pub(super) fn ask(&self, question: &str) -> Result<String> {
        self.suspend(|| {
            write!(io::stderr(), "{} ", style(printable(question)).for_stderr().bold())?;
            let mut answer = String::new();
            let length = signals::while_asking(|| io::stdin().read_line(&mut answer))?;
            if length == 0 {
                writeln!(io::stderr())?;
                bail!("the input ended with no answer");
            }
            Ok(answer.trim().into())
        })
    }

    /// Asks for a line without showing it. An empty answer is `None`.
    pub(super) fn ask_secret(&self, question: &str) -> Result<Option<Secret>> {
        let prompt = format!("{} ", style(question).for_stderr().bold());
        let answer = Secret::new(rpassword::prompt_password(prompt)?);
        if answer.expose().is_empty() { Ok(None) } else { Ok(Some(answer)) }
    }

    /// Asks for a new passphrase until it is typed the same twice. An empty answer is `None`.
    pub(super) fn ask_passphrase(&self, question: &str) -> Result<Option<Secret>> {
        loop {
            let Some(first) = self.ask_secret(question)? else { return Ok(None) };
            if let Err(error) = passphrase::check_new(&first) {
                self.say(error);
                continue;
            }
            let second = self.ask_secret("The same again:")?;
            if second.as_ref() == Some(&first) {
                return Ok(second);
            }
            self.say("The two differ.");
        }
    }

    /// Asks until the answer is yes or no. An empty answer is no.
    pub(super) fn confirm(&self, question: &str) -> Result<bool> {
        loop {
            match self.ask(&format!("{question} [y/N]"))?.to_lowercase().as_str() {
                "y" | "yes" => return Ok(true),
                "" | "n" | "no" => return Ok(false),
                _ => {}
            }
        }
    }

    /// Status that cannot be written is no reason to stop work.
    fn write(&self, line: String) {
        let _ = self.suspend(|| io::stderr().write_all((line + "\n").as_bytes()));
    }

    fn complain(&self, severity: Severity, message: impl Display) {
        let label = match severity {
            Severity::Incomplete => style("warning:").yellow(),
            Severity::Failure => style("error:").red(),
        };
        self.write(format!("{} {message}", label.for_stderr().bold()));
    }
}

impl Observer for Console {
    fn observe(&self, event: Event<'_>) {
        match event {
            Event::Notice(text) => self.write(text.into()),
            Event::Problem(problem) => {
                self.complain(problem.severity, format!("{}: {}", problem.path, problem.message))
            }
            Event::Explanation { path, verdict } => self.write(format!("{path}: {verdict}")),
        }
    }

    fn wants_explanations(&self) -> bool {
        self.verbose
    }
}

impl FrontEnd for Console {
    fn show_progress(self: Arc<Self>, label: &str, monitor: &Monitor) -> Ticker {
        let label = printable(label);
        let monitor = monitor.clone();
        match ProgressDisplay::on_terminal(&label) {
            Some(mut display) => {
                *self.bar.lock() = display.bar();
                Ticker::every(REDRAW_INTERVAL, move || display.draw(&Progress::of(&monitor)))
            }
            None => Ticker::every(PROGRESS_LINE_INTERVAL, move || {
                self.say(format!("{label}: {}", Progress::of(&monitor).text()))
            }),
        }
    }

    fn describe(&self, report: &StepReport) -> String {
        report.text()
    }

    fn step_ended(&self, job: &str, step: &StepRecord) {
        // The run's own message says this of a job with one repository.
        if let Some(error) = &step.error
            && step.repository.is_some()
            && step.outcome.is_deferred()
        {
            self.say(format!("{job}: {}: {}: {error}", step.title(), step.outcome));
        }
        let Some(summary) = &step.summary else { return };
        let body: String = summary.lines().map(|line| format!("\n  {line}")).collect();
        // A failed write stays in the buffer, and is reported when the command ends.
        let _ = self.output.text(&format!("{job}: {}{body}", step.title()));
    }

    fn run_ended(&self, run: &Run) {
        let Some(message) = &run.message else { return };
        match run.outcome {
            Outcome::Failed => self.complain(Severity::Failure, format!("{}: {message}", run.job)),
            Outcome::Incomplete => self.say(format!("{}: incomplete; see the warnings above", run.job)),
            outcome => self.say(format!("{}: {outcome}: {message}", run.job)),
        }
    }
}
