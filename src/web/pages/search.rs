//! Searches all of a job's history for names.

use std::collections::HashSet;
use std::ops::ControlFlow;

use askama::Template;
use axum::response::Response;

use super::Tone;
use super::entry::EntryView;
use super::navigation::Navigation;
use super::results::Results;
use crate::format::path::TreePath;
use crate::platform::Kind;
use crate::steps::browse::find::{self, Pattern};
use crate::web::backup::Timeline;
use crate::web::error::{PageError, Result};
use crate::web::request::{Request, redirect};
use crate::web::stream;

const MAX_QUERY_BYTES: usize = 1000;

#[derive(Template)]
#[template(path = "search.html")]
struct SearchPage<'a> {
    navigation: Navigation,
    query: &'a str,
}

pub(in crate::web) fn show(request: &Request) -> Result<Response> {
    let timeline = Timeline::required(request)?;
    let query = request.required("q")?.trim();
    if query.is_empty() {
        return redirect(&timeline.backup.link("/files", TreePath::ROOT));
    }
    let pattern = pattern_for(query)?;
    let repository = timeline.backup.open(request)?;
    let page = SearchPage { navigation: Navigation::new(request, &timeline, "/files", TreePath::ROOT)?, query };
    stream::page_with_rows(request, &page, move |request, out| {
        let Timeline { backup, snapshots, .. } = timeline;
        let latest = snapshots.iter().find(|row| row.latest).map(|row| &row.name);
        let mut results = Results::new(out);
        let mut shown = HashSet::new();
        let outcome = find::run(&repository, Some(&backup.job), &pattern, &request.monitor, &mut |row| {
            // A file's newest version comes first, and its page lists the others.
            if !shown.insert(row.path.0.clone()) {
                return ControlFlow::Continue(());
            }
            let entry = EntryView::located(&backup.at(&row.snapshot), TreePath::new(&row.path.0), Kind::File);
            let mut entry = entry.with_facts(row.size, row.modified);
            if latest != Some(&row.snapshot) {
                entry.badges.push(Tone::Neutral.badge("Only in older backups"));
            }
            results.add(entry)
        });
        results.finish(request, outcome, "No file or folder in any backup has that in its name.")
    })
}

/// Plain words match any part of the name of a file, or of a folder above it. With `*` or `?` the query is a glob.
fn pattern_for(query: &str) -> Result<Pattern> {
    if query.len() > MAX_QUERY_BYTES {
        return Err(PageError::bad_request("that is too long to search for"));
    }
    let glob = if query.contains(['*', '?']) {
        query.to_owned()
    } else {
        let mut literal = String::new();
        for character in query.trim_matches('/').chars() {
            if character.is_ascii_punctuation() {
                literal.push('\\');
            }
            literal.push(character);
        }
        format!("{{**/*{literal}*,**/*{literal}*/**}}")
    };
    Pattern::new(&glob, true).map_err(PageError::bad_request)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plain_words_are_taken_literally_and_match_folders_too() {
        let matches = |query, path: &str| pattern_for(query).unwrap().matches(TreePath::new(path.as_bytes()));
        assert!(matches("beach", "Beach.jpg") && matches("beach", "2019/the BEACH day/a/1.jpg"));
        assert!(matches("[1], {a}\\", "x [1], {a}\\.txt") && !matches("[1]", "1"));
        assert!(matches("CAFÉ", "cafe\u{301}.txt") && matches("cafe\u{301}", "café.txt"));
        assert!(matches("*.JPG", "a/b.jpg") && !matches("*.jpg", "a.jpg/b"));
    }
}
