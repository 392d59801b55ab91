//! One folder of a snapshot, a page of entries at a time.

use std::ops::ControlFlow;

use askama::Template;
use axum::http::StatusCode;
use axum::response::Response;

use super::Link;
use super::entry::EntryView;
use super::navigation::{Navigation, job_links};
use crate::format::path::{TreePath, escape};
use crate::monitor::Problems;
use crate::platform::{self, Kind};
use crate::repository;
use crate::steps::browse::list;
use crate::web::backup::{Backup, Timeline};
use crate::web::error::{PageError, Result};
use crate::web::request::{Request, page, page_with_status, redirect};

const PAGE_LENGTH: usize = 200;

#[derive(Template)]
#[template(path = "files.html")]
struct FolderPage {
    navigation: Navigation,
    /// The folder's path, as a form's field holds it.
    folder: String,
    tree_link: String,
    /// `None` if the snapshot has no such folder.
    entries: Option<Vec<EntryView>>,
    is_gallery: bool,
    page_number: usize,
    previous_page: Option<String>,
    next_page: Option<String>,
    problems: Problems,
}

#[derive(Template)]
#[template(path = "no_files.html")]
struct NoFiles<'a> {
    job: &'a str,
    jobs: Vec<Link>,
    error: Option<PageError>,
}

pub(in crate::web) fn show(request: &Request) -> Result<Response> {
    let job = match request.optional("job") {
        Some(_) => request.job()?,
        None => request.open.manifest.jobs.first().ok_or_else(|| PageError::not_found("no backup is set up yet"))?,
    };
    let timeline = match Timeline::of(request, job) {
        Ok(Some(timeline)) => timeline,
        // The other jobs stay within reach.
        unusable => {
            let error = unusable.err();
            let status = error.as_ref().map_or(StatusCode::OK, |error| error.status);
            return page_with_status(status, &NoFiles { job: &job.name, jobs: job_links(request, &job.name), error });
        }
    };
    let backup = &timeline.backup;
    let path = request.path();
    let page_number = if request.optional("page").is_some() { request.parsed::<usize>("page")?.max(1) } else { 1 };
    let skipped = (page_number - 1).saturating_mul(PAGE_LENGTH);
    let mut rows = list_rows(request, backup, &path, skipped..skipped.saturating_add(PAGE_LENGTH + 1))?;
    if rows.iter().flatten().any(|row| row.path.0 == path.as_bytes() && row.kind != Kind::Folder) {
        return redirect(&backup.link("/file", &path));
    }
    let has_next_page = rows.as_ref().is_some_and(|rows| rows.len() > PAGE_LENGTH);
    if let Some(rows) = &mut rows {
        rows.truncate(PAGE_LENGTH);
    }
    let entries = rows.map(|rows| entries_of(backup, &path, rows));
    let page_link = |number: usize| backup.link_with("/files", &path, &[("page", &number.to_string())]);
    page(&FolderPage {
        navigation: Navigation::new(request, &timeline, "/files", &path)?,
        folder: escape(&path).into_owned(),
        tree_link: backup.link_with("/tree", TreePath::ROOT, &[("open", &escape(&path))]),
        is_gallery: entries.as_deref().is_some_and(is_mostly_pictures),
        entries,
        page_number,
        previous_page: (page_number > 1).then(|| page_link(page_number - 1)),
        next_page: has_next_page.then(|| page_link(page_number + 1)),
        problems: request.monitor.problems(),
    })
}

/// Some of a folder's rows, or a file's own row. `None` if the snapshot has nothing at `path`.
pub(super) fn list_rows(
    request: &Request,
    backup: &Backup,
    path: &TreePath,
    wanted: std::ops::Range<usize>,
) -> Result<Option<Vec<list::Row>>> {
    let options = list::Options {
        job: Some(backup.job.clone()),
        snapshot: backup.snapshot.as_str().into(),
        path: Some(platform::os_path(path).into_owned()),
        depth: Some(1),
        source: Some(request.open.manifest.job(&backup.job)?.sources.clone()),
    };
    let mut rows = Vec::new();
    let listed = list::run_part(&backup.open(request)?, &options, wanted, &request.monitor, &mut |row| {
        rows.push(row);
        ControlFlow::Continue(())
    });
    match listed {
        Ok(()) => Ok(Some(rows)),
        // The snapshot is known to be there, so what is refused is the path. Damage is a different matter.
        Err(repository::Error::Refused(_)) if request.monitor.problems().count == 0 => Ok(None),
        Err(error) => Err(error.into()),
    }
}

fn entries_of(backup: &Backup, folder: &TreePath, mut rows: Vec<list::Row>) -> Vec<EntryView> {
    // A folder that could not be read in full has a row of its own.
    rows.retain(|row| row.path.0 != folder.as_bytes());
    rows.sort_by_key(|row| row.kind != Kind::Folder);
    rows.iter().map(|row| EntryView::listed(backup, row)).collect()
}

fn is_mostly_pictures(entries: &[EntryView]) -> bool {
    entries.iter().filter(|entry| entry.thumbnail.is_some()).count() * 2 > entries.len()
}
