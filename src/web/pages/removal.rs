//! The question before a job starts to replace files with pointers. It shows what would go.

use std::time::Duration;

use askama::Template;
use axum::response::Response;

use super::dry_run::DryRunState;
use super::settings;
use crate::manifest::edit::Edit;
use crate::steps::archive::OnDisk;
use crate::web::error::{PageError, Result};
use crate::web::request::{Request, page, redirect};
use crate::web::{links, words};

#[derive(Template)]
#[template(path = "removal.html")]
struct RemovalPage<'a> {
    job: &'a str,
    /// Tells this preview from a later one, which may be about other settings.
    preview: &'a str,
    state: DryRunState,
}

/// Starts a dry run of the edited manifest. The edit waits with that run until it is confirmed.
pub(super) fn ask(request: &Request, edit: Edit) -> Result<Response> {
    let name = &request.job()?.name;
    let mut manifest = edit.edited.manifest.clone();
    for job in manifest.jobs.iter_mut().filter(|job| job.name == *name) {
        // Files that were written a moment ago, or that wait for a disk that is away, would go too, only later.
        job.min_copies = 1;
        job.on_disk = OnDisk::Pointers { remove_after: Duration::ZERO };
        // The list needs no file to be read again.
        job.fast_hash = true;
    }
    request.app.removal_previews.start(&request.app, manifest, name, Some(edit))?;
    redirect(&links::of_job("/job/removal", name))
}

pub(in crate::web) fn show(request: &Request) -> Result<Response> {
    let job = &request.job()?.name;
    match request.app.removal_previews.get(job) {
        Some(preview) => {
            page(&RemovalPage { job, preview: &preview.id, state: DryRunState::of(&request.app, &preview) })
        }
        None => redirect(&links::of_job("/job/settings", job)),
    }
}

pub(in crate::web) fn confirm(request: &Request) -> Result<Response> {
    let app = &request.app;
    let job = &request.job()?.name;
    if let Some(preview) = app.removal_previews.get(job)
        && preview.id == request.required("preview")?
        && let DryRunState::Finished(_) = DryRunState::of(app, &preview)
        && let Some(edit) = &preview.edit
    {
        app.removal_previews.discard(job);
        return settings::apply(request, edit);
    }
    Err(PageError::bad_request("that question is out of date, so nothing was saved; please make your choice again"))
}

pub(in crate::web) fn cancel(request: &Request) -> Result<Response> {
    let job = &request.job()?.name;
    request.app.removal_previews.discard(job);
    redirect(&links::of_job("/job/settings", job))
}
