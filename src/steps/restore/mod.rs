//! The restore step.
//!
//! It plans without writing, has the cost accepted, and then reads each chunk once. A file takes its name only when
//! it is whole, verified and on disk, and nothing is reached through a symlink. A dry run stops after the plan.

mod archived_metadata;
mod backoff;
mod download_list;
mod existing;
mod extract;
mod fetch;
mod file_writer;
mod folders;
mod hard_links;
mod limits;
mod output_file;
mod own_copies;
mod plan;
mod pointers;
mod quote;
mod report;
mod session;
mod set_attributes;
mod special_files;
mod target;
#[cfg(test)]
mod tests;
mod wanted;

use std::path::PathBuf;
use std::sync::Arc;

use super::{marks, repair};
use crate::cost::Priority;
use crate::monitor::{Monitor, Severity};
use crate::platform::Dir;
use crate::repository::snapshots::{History, StoredSnapshot};
use crate::repository::{CacheMode, Error, Repository, Result};
use archived_metadata::ArchivedMetadata;
use download_list::DownloadList;
use fetch::Fetcher;
use plan::Plan;
use session::Session;

pub(crate) use quote::{Consent, Decision, Quote};
pub(crate) use report::Report;

#[derive(Clone, Debug)]
pub(crate) struct Options {
    pub job: Option<String>,
    /// `latest`, or the start of a snapshot's name.
    pub snapshot: String,
    /// Relative to the source. An empty list selects everything.
    pub paths: Vec<PathBuf>,
    pub target: PathBuf,
    pub overwrite: bool,
    pub write_pointers: bool,
    pub dry_run: bool,
    pub priority: Priority,
    /// Stay until everything that is being rehydrated has been restored.
    pub wait: bool,
}

pub(crate) fn run(
    repository: &Repository,
    options: &Options,
    consent: Consent<'_>,
    monitor: &Monitor,
) -> Result<Report> {
    // A restore deals with archived chunks itself, so this error means that metadata is archived.
    match restore(repository, options, consent, monitor) {
        Err(Error::Offline(_)) => rehydrate_metadata_and_restore(repository, options, consent, monitor),
        outcome => outcome,
    }
}

fn rehydrate_metadata_and_restore(
    repository: &Repository,
    options: &Options,
    consent: Consent<'_>,
    monitor: &Monitor,
) -> Result<Report> {
    let mut metadata = ArchivedMetadata::find(repository, options.priority, monitor)?;
    let quote = metadata.quote(repository.options());
    if let Some(quote) = &quote {
        consent(quote).require_acceptance()?;
    }
    if !options.dry_run {
        if quote.is_some() {
            metadata.rehydrate()?;
        }
        if options.wait {
            metadata.wait(monitor)?;
        }
    }
    let pending_metadata = metadata.count();
    if pending_metadata > 0 {
        return Ok(Report { dry_run: options.dry_run, quote, pending_metadata, ..Report::default() });
    }
    let spent = quote.map_or(0.0, |quote| quote.total());
    let consent_with_spent = |quote: &Quote| consent(&Quote { spent: spent + quote.spent, ..quote.clone() });
    restore(repository, options, &consent_with_spent, monitor)
}

fn restore(repository: &Repository, options: &Options, consent: Consent<'_>, monitor: &Monitor) -> Result<Report> {
    let cache_mode = if options.dry_run { CacheMode::Stateless } else { CacheMode::Cached };
    let reader = repository.read(cache_mode, monitor)?;
    let history = History::load_with_trash(&reader)?;
    let stored = choose_snapshot(&history, options, monitor)?;
    tracing::info!(snapshot = stored.name, target = %options.target.display(), "restoring");
    if !options.dry_run {
        repair::finish_for_restore(repository, &reader, stored)?;
    }

    monitor.begin("planning");
    let session = Arc::new(Session::new(reader, repository.rehydrator(monitor), options, stored));
    let existing_root = target::find(&options.target)?;
    let plan = plan::make(&session, stored, existing_root.clone())?;
    if options.dry_run {
        preview(&session, plan, existing_root, consent)?;
    } else {
        execute(&session, plan, consent)?;
    }
    Ok(session.conclude())
}

/// Also reports whatever may make the snapshot less than the user expects.
fn choose_snapshot<'a>(history: &'a History, options: &Options, monitor: &Monitor) -> Result<&'a StoredSnapshot> {
    let stored = history.select(options.job.as_deref(), &options.snapshot)?;
    if options.snapshot.eq_ignore_ascii_case("latest") {
        for other in &history.unreadable {
            if other.trashed.is_none() && other.name > stored.name {
                let problem = other.damage.problem();
                let message = format!("{problem}, so {} is restored, which may not be the latest", stored.name);
                monitor.problem(Severity::Failure, other.damage.blob().to_string(), message);
            }
        }
    }
    if let Some(warning) = marks::unmarked_gaps(stored) {
        monitor.problem(Severity::Incomplete, ".", warning);
    }
    Ok(stored)
}

/// Shows the cost, and names what the target has with other attributes. Nothing is written.
fn preview(session: &Session, plan: Plan, existing_root: Option<Arc<Dir>>, consent: Consent<'_>) -> Result<()> {
    Fetcher::with_consent(session, &plan.downloads, consent, 0.0)?;
    if let Some(root) = existing_root {
        folders::compare(session, &root, plan.folders)?;
        existing::compare(session, &root, plan.existing)?;
    }
    Ok(())
}

fn execute(session: &Session, plan: Plan, consent: Consent<'_>) -> Result<()> {
    let fetcher = Fetcher::with_consent(session, &plan.downloads, consent, 0.0)?;
    let root = target::create_and_lock(&session.options.target)?;
    let prepared_folders = folders::create(session, &root, plan.folders)?;
    let spent = fetcher.run(&root)?;
    fetch_moved_contents(session, &root, &plan.downloads, consent, spent)?;

    session.monitor().begin("finishing");
    existing::reconcile(session, &root, plan.existing)?;
    special_files::create(session, &root, plan.special_files)?;
    hard_links::create(session, &root, plan.hard_links)?;
    pointers::write(session, &root, plan.pointers)?;
    folders::finish(session, &root, prepared_folders)?;
    own_copies::delete_if_finished(session)
}

/// A restore takes no lock, so a cleanup may repack a tar between the plan and the download.
fn fetch_moved_contents(
    session: &Session,
    root: &Arc<Dir>,
    planned: &DownloadList,
    consent: Consent<'_>,
    mut spent: f64,
) -> Result<()> {
    let mut moved = planned.relocate_unread(session)?;
    while let Some(downloads) = moved {
        tracing::info!(chunks = downloads.chunks.len(), "fetching contents that have moved since the plan");
        spent = Fetcher::with_consent(session, &downloads, consent, spent)?.run(root)?;
        moved = downloads.relocate_unread(session)?;
    }
    Ok(())
}
