//! What lies above every page of files: the choice of job and copy, the search box, the timeline and the path.

use super::Link;
use crate::format::path::TreePath;
use crate::monitor::printable;
use crate::web::backup::{Backup, Timeline};
use crate::web::error::Result;
use crate::web::request::Request;
use crate::web::{links, words};

/// The strip has a mark for this many snapshots around the chosen one.
const MAX_MARKS: usize = 41;
/// The menu lists every snapshot this near to the chosen one or to the newest, and one a day of the others.
const NEAR: usize = 50;

pub(super) struct Navigation {
    pub(super) backup: Backup,
    pub(super) jobs: Vec<Link>,
    pub(super) copies: Vec<Link>,
    /// The folders from the top down to the page's own.
    pub(super) crumbs: Vec<Link>,
    pub(super) moment: String,
    pub(super) older: Option<String>,
    pub(super) newer: Option<String>,
    /// Oldest first.
    pub(super) marks: Vec<Link>,
    /// Newest first.
    pub(super) menu: Vec<Link>,
    pub(super) top_link: String,
    pub(super) changes_link: String,
    pub(super) is_incomplete: bool,
}

impl Navigation {
    /// Moving through time stays on `page`, at `path`.
    pub(super) fn new(request: &Request, timeline: &Timeline, page: &str, path: &TreePath) -> Result<Self> {
        let Timeline { backup, snapshots, position } = timeline;
        let now = request.app.clock.now();
        let link = |index: usize| {
            let row = &snapshots[index];
            let suffix = match row.trashed {
                Some(_) => " (in the trash)",
                None if row.latest => " (latest)",
                None => "",
            };
            let label = words::capitalized(&words::moment(row.time, now)) + suffix;
            Link { label, href: backup.at(&row.name).link(page, path), is_current: index == *position }
        };
        let first_mark = position.saturating_sub(MAX_MARKS / 2).min(snapshots.len().saturating_sub(MAX_MARKS));
        let is_in_menu = |index: &usize| {
            let is_near = index.abs_diff(*position) < NEAR || snapshots.len() - index < NEAR;
            is_near || words::date(snapshots[*index].time) != words::date(snapshots[index + 1].time)
        };
        let copies = request.open.manifest.job(&backup.job)?.repositories.iter().map(|spec| Link {
            label: spec.name.clone(),
            href: links::to("/files", &[("job", &backup.job), ("repository", &spec.name)]),
            is_current: spec.name == backup.repository,
        });
        Ok(Self {
            backup: backup.clone(),
            jobs: job_links(request, &backup.job),
            copies: copies.collect(),
            crumbs: crumbs(backup, path),
            moment: link(*position).label,
            older: position.checked_sub(1).map(|index| link(index).href),
            newer: (position + 1 < snapshots.len()).then(|| link(position + 1).href),
            marks: (first_mark..snapshots.len()).take(MAX_MARKS).map(link).collect(),
            menu: (0..snapshots.len()).rev().filter(is_in_menu).map(link).collect(),
            top_link: backup.link("/files", TreePath::ROOT),
            changes_link: backup.link("/changes", TreePath::ROOT),
            is_incomplete: !timeline.current().complete,
        })
    }
}

pub(super) fn job_links(request: &Request, current: &str) -> Vec<Link> {
    let names = request.open.manifest.jobs.iter().map(|job| &job.name);
    names
        .map(|name| Link { label: name.clone(), href: links::of_job("/files", name), is_current: name == current })
        .collect()
}

fn crumbs(backup: &Backup, path: &TreePath) -> Vec<Link> {
    let mut crumbs = Vec::new();
    for step in path.ancestors() {
        let label = if step.is_root() { backup.job.clone() } else { printable(step.file_name()) };
        crumbs.push(Link { label, href: backup.link("/files", step), is_current: step == path });
    }
    crumbs.reverse();
    crumbs
}
