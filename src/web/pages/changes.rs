//! What one run changed: the difference between its snapshot and the one before.

use std::ops::ControlFlow;

use askama::Template;
use axum::response::Response;

use super::entry::EntryView;
use super::navigation::Navigation;
use super::results::Results;
use super::{Badge, Tone};
use crate::format::path::TreePath;
use crate::platform::Kind;
use crate::steps::browse::diff::{self, Change, Newer};
use crate::web::backup::Timeline;
use crate::web::error::Result;
use crate::web::request::{Request, page};
use crate::web::stream;

#[derive(Template)]
#[template(path = "changes.html")]
struct ChangesPage {
    navigation: Navigation,
}

pub(in crate::web) fn show(request: &Request) -> Result<Response> {
    let timeline = Timeline::required(request)?;
    let template = ChangesPage { navigation: Navigation::new(request, &timeline, "/changes", TreePath::ROOT)? };
    let Some(previous) = timeline.snapshots[..timeline.position].last() else { return page(&template) };
    let before = timeline.backup.at(&previous.name);
    let after = timeline.backup;
    let repository = after.open(request)?;
    let options = diff::Options {
        job: Some(after.job.clone()),
        from: Some(before.snapshot.as_str().into()),
        to: Newer::Snapshot(after.snapshot.as_str().into()),
    };
    stream::page_with_rows(request, &template, move |request, out| {
        let mut results = Results::new(out);
        let outcome = diff::run(&repository, &options, &request.monitor, &mut |row| {
            if row.kind == Kind::Folder && row.change == Change::Attributes {
                return ControlFlow::Continue(());
            }
            // What has gone can be opened only as it was before.
            let holder = if row.change == Change::Removed { &before } else { &after };
            let entry = EntryView::located(holder, TreePath::new(&row.path.0), row.kind);
            let note = row.from.as_ref().map_or(entry.note, |from| format!("Was {from}"));
            results.add(EntryView { badges: vec![badge(row.change)], note, ..entry })
        });
        results.finish(request, outcome, "No file changed in this backup.")
    })
}

fn badge(change: Change) -> Badge {
    match change {
        Change::Added => Badge { icon: "plus", ..Tone::Good.badge("New") },
        Change::Removed => Badge { icon: "gone", ..Tone::Warning.badge("Deleted") },
        Change::Renamed => Badge { icon: "link", ..Tone::Neutral.badge("Moved") },
        Change::Modified => Badge { icon: "pencil", ..Tone::Cold.badge("Changed") },
        Change::Attributes => Badge { icon: "pencil", ..Tone::Neutral.badge("Date or permissions") },
        Change::CarriedOver | Change::LeftOut => Tone::Bad.badge("Could not be read"),
        Change::Unknown => Tone::Bad.badge("Unknown"),
    }
}
