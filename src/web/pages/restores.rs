//! The restores that are under way, and those that have ended.

use askama::Template;
use axum::response::Response;

use super::{Badge, Tone, restore};
use crate::monitor::{Problems, Severity, printable};
use crate::runner::restores::{Destination, Order, Record, RestoreStatus, State, new_folder_parent};
use crate::web::error::Result;
use crate::web::progress::ProgressView;
use crate::web::request::{Request, page, redirect};
use crate::web::words;

const MAX_PROBLEMS_SHOWN: usize = 100;

#[derive(Template)]
#[template(path = "restores.html")]
struct RestoresPage {
    restores: Vec<RestoreView>,
}

struct RestoreView {
    id: String,
    what: String,
    when: String,
    place: String,
    badge: Badge,
    progress: Option<ProgressView>,
    summary: String,
    error: Option<String>,
    problems: Problems,
    has_ended: bool,
    /// Empty if there is nothing to try again.
    retry_fields: Vec<(&'static str, String)>,
}

pub(in crate::web) fn show(request: &Request) -> Result<Response> {
    let statuses = request.app.restores.statuses();
    page(&RestoresPage { restores: statuses.into_iter().map(|status| RestoreView::of(request, status)).collect() })
}

pub(in crate::web) fn cancel(request: &Request) -> Result<Response> {
    request.app.restores.cancel(request.required("id")?);
    redirect("/restores")
}

impl RestoreView {
    fn of(request: &Request, status: RestoreStatus) -> Self {
        let RestoreStatus { record, progress } = status;
        let badge = badge(&record);
        // A look at whether the files have come is over in a moment, and is no news.
        let is_moving = progress.as_ref().is_some_and(|progress| progress.bytes_done > 0);
        let shows_progress = record.state == State::Starting || (record.state == State::Waiting && is_moving);
        let can_retry = record.state.has_ended() && badge.tone != Tone::Good;
        Self {
            what: describe_selection(&record.order),
            when: words::capitalized(&words::moment(record.started, request.app.clock.now())),
            place: place(request, &record.order),
            badge,
            progress: shows_progress.then(|| request.app.rates.view(record.id.clone(), progress.as_ref())),
            summary: summary(&record),
            error: record.error.as_deref().map(words::sentence),
            problems: plain_problems(&record.problems),
            has_ended: record.state.has_ended(),
            retry_fields: if can_retry { restore::fields_of(&record.order) } else { Vec::new() },
            id: record.id,
        }
    }
}

fn badge(record: &Record) -> Badge {
    match (record.state, record.problems.worst) {
        (State::Starting, _) => Tone::Neutral.badge("Restoring"),
        (State::Waiting, _) => Tone::Cold.badge("Waiting for cold storage"),
        (State::Done, None) => Tone::Good.badge("Done"),
        (State::Done, Some(Severity::Incomplete)) => Tone::Warning.badge("Done, with exceptions"),
        (State::Done, Some(Severity::Failure)) => Tone::Bad.badge("Some files failed"),
        (State::Cancelled, _) => Tone::Neutral.badge("Cancelled"),
        (State::Failed, _) => Tone::Bad.badge("Failed"),
    }
}

fn summary(record: &Record) -> String {
    let mut sentences = Vec::new();
    if record.restored.count > 0 {
        sentences.push(format!("Brought back {}.", words::files(record.restored.count, record.restored.bytes)));
    }
    if record.state == State::Waiting {
        if record.pending.count > 0 {
            sentences.push(format!("Waiting for {}.", words::files(record.pending.count, record.pending.bytes)));
        }
        sentences.push("You can close this page: the restore finishes by itself, even after a restart.".to_owned());
    }
    sentences.join(" ")
}

fn place(request: &Request, order: &Order) -> String {
    let manifest = &request.open.manifest;
    let Ok(job) = manifest.job(&order.job) else { return String::new() };
    let folder = match (&order.destination, order.paths.as_slice()) {
        (Destination::NewFolder { name }, _) => new_folder_parent(manifest, job).map(|parent| parent.join(name)),
        (_, paths) => paths.first().and_then(|path| job.sources.disk_path(path.parent().unwrap_or(path))),
    };
    folder.map_or_else(|| job.sources.to_string(), |folder| folder.display().to_string())
}

pub(super) fn describe_selection(order: &Order) -> String {
    match order.paths.as_slice() {
        [path] if path.is_root() => format!("all of “{}”", order.job),
        [path] => format!("“{}”", printable(path.file_name())),
        paths => words::counted(paths.len() as u64, "item"),
    }
}

/// Without the advice about a flag, which only the command line has.
pub(super) fn plain_problems(problems: &Problems) -> Problems {
    let mut plain = problems.clone();
    plain.listed.truncate(MAX_PROBLEMS_SHOWN);
    for problem in &mut plain.listed {
        let advice = problem.message.find("; --overwrite").unwrap_or(problem.message.len());
        problem.message = problem.message[..advice].replace("the snapshot", "the backup");
    }
    plain
}
