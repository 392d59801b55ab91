//! One run of a job, with the files that it named.

use std::time::Duration;

use askama::Template;
use axum::response::Response;
use jiff::Timestamp;

use super::{Badge, Tone};
use crate::journal::{Outcome, Run, Trigger};
use crate::monitor::Problems;
use crate::runner::journal_of;
use crate::web::error::{PageError, Result};
use crate::web::request::{Request, page};
use crate::web::{links, words};

#[derive(Template)]
#[template(path = "run.html")]
struct RunPage<'a> {
    job: &'a str,
    run: RunView,
    details: RunDetails,
}

/// A run in one line.
pub(super) struct RunView {
    pub(super) link: String,
    pub(super) when: String,
    pub(super) badge: Badge,
    pub(super) trigger: &'static str,
    pub(super) took: String,
    pub(super) summary: String,
    /// The snapshot that it made.
    pub(super) snapshot: Option<String>,
}

pub(super) struct RunDetails {
    /// Why the run did not finish.
    pub(super) message: Option<String>,
    pub(super) problems: Problems,
    /// The steps' reports, as the command line words them.
    pub(super) reports: String,
}

pub(in crate::web) fn show(request: &Request) -> Result<Response> {
    let job = &request.job()?.name;
    let started: Timestamp = request.parsed("started")?;
    let runs = journal_of(&request.open.manifest).runs(Some(job), u32::MAX)?;
    let Some(run) = runs.iter().find(|run| run.started == started) else {
        return Err(PageError::not_found("this run is no longer in the history"));
    };
    page(&RunPage { job, run: RunView::of(run, request.app.clock.now()), details: RunDetails::of(run) })
}

impl RunView {
    pub(super) fn of(run: &Run, now: Timestamp) -> Self {
        let took = run.seconds().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        Self {
            link: links::to("/job/history", &[("job", &run.job), ("started", &run.started.to_string())]),
            when: words::capitalized(&words::moment(run.started, now)),
            badge: badge(run.outcome),
            trigger: match run.trigger {
                Trigger::Command => "By hand",
                Trigger::Schedule => "On schedule",
                Trigger::Change => "After a change",
            },
            took: took.map(words::duration).unwrap_or_default(),
            summary: summary(run),
            snapshot: run.archive_totals().and_then(|totals| totals.snapshot),
        }
    }
}

impl RunDetails {
    pub(super) fn of(run: &Run) -> Self {
        let mut problems = Problems::default();
        let mut reports = String::new();
        for step in &run.steps {
            problems.count += step.problems.count;
            problems.listed.extend_from_slice(&step.problems.listed);
            reports += &format!("{}: {}\n", step.title(), step.outcome);
            for line in step.summary.iter().chain(&step.error).flat_map(|text| text.lines()) {
                reports += &format!("  {line}\n");
            }
        }
        Self { message: run.message.clone().filter(|_| !run.outcome.is_finished()), problems, reports }
    }
}

fn badge(outcome: Outcome) -> Badge {
    match outcome {
        Outcome::Running => Tone::Neutral.badge("Running"),
        Outcome::Skipped => Tone::Neutral.badge("Disk was away"),
        Outcome::Done => Tone::Good.badge("Done"),
        Outcome::Incomplete => Tone::Warning.badge("Some files missed"),
        Outcome::Postponed => Tone::Neutral.badge("Stopped early"),
        Outcome::Interrupted => Tone::Bad.badge("Interrupted"),
        Outcome::Failed => Tone::Bad.badge("Failed"),
    }
}

fn summary(run: &Run) -> String {
    let mut parts = Vec::new();
    if let Some(totals) = run.archive_totals() {
        parts.push(words::counted(totals.files, "file"));
        parts.push(match totals.snapshot {
            Some(_) if totals.stored_bytes == 0 => "no new content".to_owned(),
            Some(_) => format!("{} added", words::size(totals.stored_bytes)),
            None => "nothing had changed".to_owned(),
        });
    }
    if run.problem_count() > 0 {
        parts.push(words::counted(run.problem_count(), "problem"));
    }
    parts.join(" · ")
}
