//! What a run would do, shown without doing it.

use askama::Template;
use axum::response::Response;

use super::run::RunDetails;
use crate::cost::Volume;
use crate::steps::archive;
use crate::web::app::App;
use crate::web::dry_run::DryRun;
use crate::web::error::Result;
use crate::web::progress::ProgressView;
use crate::web::request::{Request, page, redirect};
use crate::web::{links, words};

#[derive(Template)]
#[template(path = "dry_run.html")]
struct DryRunPage<'a> {
    job: &'a str,
    state: DryRunState,
}

pub(super) enum DryRunState {
    Running(ProgressView),
    Failed(String),
    Finished(Forecast),
}

pub(super) struct Forecast {
    /// What the run would do, a sentence for each thing.
    pub(super) sentences: Vec<String>,
    pub(super) removed: Volume,
    /// The first of those files.
    pub(super) removals: Vec<String>,
    pub(super) details: RunDetails,
}

pub(in crate::web) fn start(request: &Request) -> Result<Response> {
    let job = &request.job()?.name;
    request.app.dry_runs.start(&request.app, request.open.manifest.clone(), job, None)?;
    redirect(&links::of_job("/job/dry-run", job))
}

pub(in crate::web) fn stop(request: &Request) -> Result<Response> {
    let job = &request.job()?.name;
    request.app.dry_runs.discard(job);
    redirect(&links::of_job("/job", job))
}

pub(in crate::web) fn show(request: &Request) -> Result<Response> {
    let job = &request.job()?.name;
    match request.app.dry_runs.get(job) {
        Some(dry_run) => page(&DryRunPage { job, state: DryRunState::of(&request.app, &dry_run) }),
        None => redirect(&links::of_job("/job", job)),
    }
}

impl DryRunState {
    pub(super) fn of(app: &App, dry_run: &DryRun) -> Self {
        let run = match dry_run.result() {
            None => return Self::Running(dry_run.progress(app)),
            Some(Err(cause)) => return Self::Failed(words::sentence(cause)),
            Some(Ok(run)) => run,
        };
        if !run.outcome.is_finished() {
            return Self::Failed(words::sentence(run.message.as_deref().unwrap_or("it did not finish")));
        }
        let report = run.archive_report();
        Self::Finished(Forecast {
            sentences: report.map(sentences).unwrap_or_default(),
            removed: report.map(|report| report.removed).unwrap_or_default(),
            removals: dry_run.removals(),
            details: RunDetails::of(run),
        })
    }
}

fn sentences(report: &archive::Report) -> Vec<String> {
    let mut sentences = vec![format!("The folder has {}.", words::files(report.files, report.bytes))];
    if report.new_files > 0 {
        sentences.push(format!("A run would store {}.", words::files(report.new_files, report.new_bytes)));
    } else if report.changed {
        sentences.push("A run would record what has changed, and store no new content.".to_owned());
    } else {
        sentences.push("Nothing has changed since the last backup.".to_owned());
    }
    if let Some(cost) = report.cost.filter(|_| report.new_files > 0) {
        let upload = cost.currency.format(cost.upload);
        let monthly = cost.currency.format(cost.added_monthly);
        sentences.push(format!("That would cost about {upload} once, and {monthly} more a month."));
    }
    if report.removed.count > 0 {
        let files = words::files(report.removed.count, report.removed.bytes);
        sentences.push(format!("It would replace {files} with pointers."));
    }
    sentences
}
