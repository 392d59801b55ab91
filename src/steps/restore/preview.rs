//! A dry run: it plans, shows the cost, and names what the target has with other attributes.
//!
//! Its rehydrator discards every request, so nothing here can be billed as a rehydration.

use std::sync::Arc;

use super::archived_metadata::ArchivedMetadata;
use super::fetch::Fetcher;
use super::limits::FileSystems;
use super::{Consent, Options, Report, Session, choose_snapshot, existing, folders, plan};
use crate::monitor::Monitor;
use crate::repository::snapshots::History;
use crate::repository::{CacheMode, Error, Repository, Result};

pub(super) fn run(
    repository: &Repository,
    options: &Options,
    consent: Consent<'_>,
    monitor: &Monitor,
) -> Result<Report> {
    // The preview reads no chunk, so this error means that metadata is archived.
    match preview(repository, options, consent, monitor) {
        Err(Error::Offline(_)) => preview_metadata(repository, options, consent, monitor),
        outcome => outcome,
    }
}

fn preview_metadata(
    repository: &Repository,
    options: &Options,
    consent: Consent<'_>,
    monitor: &Monitor,
) -> Result<Report> {
    let metadata = ArchivedMetadata::find(repository.rehydrator_for_dry_run(monitor), options.priority)?;
    let quote = metadata.accepted_quote(repository.options(), consent)?;
    let pending_metadata = metadata.count();
    if pending_metadata > 0 {
        return Ok(Report { dry_run: true, quote, pending_metadata, ..Report::default() });
    }
    // The metadata has come online meanwhile.
    preview(repository, options, consent, monitor)
}

fn preview(repository: &Repository, options: &Options, consent: Consent<'_>, monitor: &Monitor) -> Result<Report> {
    let reader = repository.read(CacheMode::Stateless, monitor)?;
    let history = History::load_with_trash(&reader)?;
    let stored = choose_snapshot(&history, options, monitor)?;

    monitor.begin("planning");
    let rehydrator = repository.rehydrator_for_dry_run(monitor);
    let session = Arc::new(Session::new(reader, rehydrator, FileSystems::without_probing(), options, stored));
    let existing_root = options.target.find()?;
    let plan = plan::make(&session, &history, stored, existing_root.clone())?;

    Fetcher::with_consent(&session, &plan.downloads, consent, 0.0)?;
    if let Some(root) = existing_root {
        folders::compare(&session, &root, plan.folders)?;
        existing::compare(&session, &root, plan.existing)?;
    }
    Ok(session.conclude())
}
