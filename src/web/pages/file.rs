//! One file: its preview, where it is, and its versions.

use std::ops::ControlFlow;

use askama::Template;
use axum::response::Response;

use super::entry::{EntryView, is_online};
use super::files::list_rows;
use super::navigation::Navigation;
use super::preview::MAX_TEXT_BYTES;
use crate::format::path::TreePath;
use crate::format::snapshot::time_in_name;
use crate::monitor::Problems;
use crate::platform::Kind;
use crate::repository::chunks::hydration::Hydration;
use crate::steps::browse::{find, list};
use crate::web::backup::{Backup, Timeline};
use crate::web::error::Result;
use crate::web::request::{Request, page, redirect};
use crate::web::words;

const MAX_VERSIONS: usize = 500;

#[derive(Template)]
#[template(path = "file.html")]
struct FilePage {
    navigation: Navigation,
    /// `None` if this snapshot does not have the file.
    file: Option<FileView>,
    versions_link: String,
}

struct FileView {
    entry: EntryView,
    preview: Preview,
    download_link: Option<String>,
    restore_link: String,
}

enum Preview {
    Image(String),
    /// Where to load it from. The file may turn out to be no text.
    Text(String),
    Archived,
    Unavailable,
}

#[derive(Template)]
#[template(path = "versions.html")]
struct Versions {
    versions: Vec<Version>,
    is_cut_short: bool,
    problems: Problems,
}

struct Version {
    link: String,
    label: String,
    detail: String,
    is_shown: bool,
}

pub(in crate::web) fn show(request: &Request) -> Result<Response> {
    let timeline = Timeline::required(request)?;
    let backup = &timeline.backup;
    let path = request.path();
    let rows = list_rows(request, backup, &path, 0..1)?;
    let row = rows.iter().flatten().find(|row| row.path.0 == path.as_bytes() && row.kind != Kind::Folder);
    if rows.is_some() && row.is_none() {
        return redirect(&backup.link("/files", &path));
    }
    let content = row.and_then(|row| row.content).map(|content| content.to_string()).unwrap_or_default();
    page(&FilePage {
        navigation: Navigation::new(request, &timeline, "/file", &path)?,
        file: row.map(|row| FileView::new(backup, &path, row)),
        versions_link: backup.link_with("/versions", &path, &[("shown", &content)]),
    })
}

impl FileView {
    fn new(backup: &Backup, path: &TreePath, row: &list::Row) -> Self {
        let entry = EntryView::listed(backup, row);
        let preview = match row.hydration {
            Some(Hydration::Archived | Hydration::Rehydrating) => Preview::Archived,
            _ if entry.thumbnail.is_some() => Preview::Image(backup.link_with("/thumbnail", path, &[("large", "")])),
            _ if is_online(row) && row.size <= Some(MAX_TEXT_BYTES) => Preview::Text(backup.link("/text", path)),
            _ => Preview::Unavailable,
        };
        let download_link = is_online(row).then(|| backup.link("/download", path));
        Self { entry, preview, download_link, restore_link: backup.link("/restore", path) }
    }
}

pub(in crate::web) fn versions(request: &Request) -> Result<Response> {
    let backup = Backup::of(request)?;
    let path = request.path();
    let now = request.app.clock.now();
    let mut versions = Vec::new();
    find::versions(&backup.open(request)?, &backup.job, &path, &request.monitor, &mut |row| {
        let mut details = Vec::from_iter(row.size.map(words::size));
        details.extend(time_in_name(&row.snapshot).map(|time| format!("last backed up {}", words::moment(time, now))));
        if row.trashed {
            details.push("in the trash".to_owned());
        }
        versions.push(Version {
            link: backup.at(&row.snapshot).link("/file", &path),
            label: row.modified.map_or("Unknown date".to_owned(), |time| words::capitalized(&words::moment(time, now))),
            detail: details.join(" · "),
            is_shown: request.optional("shown") == Some(&row.content.to_string()),
        });
        if versions.len() < MAX_VERSIONS { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    })?;
    page(&Versions { is_cut_short: versions.len() == MAX_VERSIONS, versions, problems: request.monitor.problems() })
}
