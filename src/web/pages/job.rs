//! A job's page: how it stands, its history, and the buttons that start and stop it.

use askama::Template;
use axum::response::Response;

use super::health::JobHealth;
use super::run::RunView;
use crate::runner::{Allowances, journal_of};
use crate::web::error::Result;
use crate::web::links;
use crate::web::request::{Request, page, redirect};

const RUNS_AT_FIRST: u32 = 15;

#[derive(Template)]
#[template(path = "job.html")]
struct JobPage {
    job: JobHealth,
    runs: Vec<RunView>,
    has_older_runs: bool,
}

pub(in crate::web) fn show(request: &Request) -> Result<Response> {
    let job = request.job()?;
    let health = JobHealth::of(request, job)?;
    let limit = if request.optional("all").is_some() { u32::MAX } else { RUNS_AT_FIRST };
    let runs = journal_of(&request.open.manifest).runs(Some(&job.name), limit)?;
    let now = request.app.clock.now();
    page(&JobPage {
        job: health,
        has_older_runs: runs.len() == limit as usize,
        runs: runs.iter().map(|run| RunView::of(run, now)).collect(),
    })
}

pub(in crate::web) fn run_now(request: &Request) -> Result<Response> {
    let job = request.job()?;
    let allow = Allowances { shrink: request.optional("allow-shrink").is_some(), ..Allowances::default() };
    request.app.remote_control.request_run(&job.name, allow);
    redirect(&links::of_job("/job", &job.name))
}

pub(in crate::web) fn stop(request: &Request) -> Result<Response> {
    let job = request.job()?;
    request.app.remote_control.stop(&job.name);
    redirect(&links::of_job("/job", &job.name))
}
