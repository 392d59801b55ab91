//! A real restore, from the choice of the snapshot to the last attribute.

use std::sync::Arc;

use super::archived_metadata::ArchivedMetadata;
use super::download_list::DownloadList;
use super::fetch::Fetcher;
use super::hold::Hold;
use super::limits::FileSystems;
use super::plan::{self, Plan};
use super::{
    Consent, Options, Quote, Report, Session, choose_snapshot, existing, folders, hard_links, own_copies, pointers,
    special_files,
};
use crate::monitor::Monitor;
use crate::platform::Root;
use crate::repository::snapshots::History;
use crate::repository::{CacheMode, Error, Repository, Result};
use crate::steps::repair;

/// The snapshot is chosen from `history`, which may be a sibling's, or else from the repository's own.
pub(super) fn run(
    repository: &Repository,
    history: Option<&History>,
    options: &Options,
    consent: Consent<'_>,
    monitor: &Monitor,
) -> Result<Report> {
    let later = options.for_later();
    // A restore deals with archived chunks itself, so this error means that metadata is archived.
    match restore(repository, history, options, consent, monitor) {
        Err(Error::Offline(_)) => rehydrate_metadata_and_restore(repository, history, &later, consent, monitor),
        outcome => outcome,
    }
}

fn rehydrate_metadata_and_restore(
    repository: &Repository,
    history: Option<&History>,
    options: &Options,
    consent: Consent<'_>,
    monitor: &Monitor,
) -> Result<Report> {
    let mut metadata = ArchivedMetadata::find(repository.rehydrator(monitor), options.priority)?;
    let quote = metadata.accepted_quote(repository.options(), consent)?;
    if quote.is_some() {
        metadata.rehydrate()?;
    }
    if options.wait {
        metadata.wait(monitor)?;
    }
    let pending_metadata = metadata.count();
    if pending_metadata > 0 {
        return Ok(Report { quote, pending_metadata, ..Report::default() });
    }
    let spent = quote.map_or(0.0, |quote| quote.total());
    let consent_with_spent = |quote: &Quote| consent(&Quote { spent: spent + quote.spent, ..quote.clone() });
    restore(repository, history, options, &consent_with_spent, monitor)
}

fn restore(
    repository: &Repository,
    history: Option<&History>,
    options: &Options,
    consent: Consent<'_>,
    monitor: &Monitor,
) -> Result<Report> {
    let reader = repository.read(CacheMode::Cached, monitor)?;
    let history = match history {
        Some(history) => history,
        None => &History::load_with_trash(&reader)?,
    };
    let stored = choose_snapshot(history, options, monitor)?;
    repair::finish_for_restore(repository, &reader, stored)?;

    monitor.begin("planning");
    let rehydrator = repository.rehydrator(monitor);
    let session = Arc::new(Session::new(reader, rehydrator, FileSystems::probing(), options, stored));
    let existing_root = options.target.find()?;
    // The plan relies on what earlier restores have left, which another one must not change meanwhile.
    let locked_root = if existing_root.is_some() { Some(options.target.create_and_lock()?) } else { None };
    let plan = plan::make(&session, history, stored, existing_root)?;
    let outcome = carry_out(&session, plan, locked_root, consent);
    session.split_files.announce_unfinished(&session);
    outcome?;
    Ok(session.conclude())
}

fn carry_out(session: &Session, plan: Plan, locked_root: Option<Root>, consent: Consent<'_>) -> Result<()> {
    let fetcher = Fetcher::with_consent(session, &plan.downloads, consent, 0.0)?;
    let root = match locked_root {
        Some(root) => root,
        None => session.options.target.create_and_lock()?,
    };
    let hold = Hold::begin(session, plan.files)?;
    let prepared_folders = folders::create(session, &root, plan.folders)?;
    let vanished_pieces = plan.local_pieces.write(session, &root)?;
    let spent = fetcher.run(&root)?;
    let spent = fetch_unplanned(session, &root, vanished_pieces, consent, spent)?;
    // A restore takes no lock, so a cleanup may repack a tar between the plan and the download.
    let moved = plan.downloads.relocate_unread(session, &root)?;
    fetch_unplanned(session, &root, moved, consent, spent)?;
    session.note_pending_split_files();

    session.monitor().begin("finishing");
    existing::reconcile(session, &root, plan.existing)?;
    special_files::create(session, &root, plan.special_files)?;
    hard_links::create(session, &root, plan.hard_links)?;
    pointers::write(session, &root, plan.pointers)?;
    folders::finish(session, &root, prepared_folders)?;
    if let Some(hold) = hold {
        hold.renew(session)?;
    }
    own_copies::delete_if_finished(session)
}

/// Fetches what the accepted quote did not cover. Returns all that the restore has spent.
fn fetch_unplanned(
    session: &Session,
    root: &Root,
    mut unplanned: Option<DownloadList>,
    consent: Consent<'_>,
    mut spent: f64,
) -> Result<f64> {
    while let Some(downloads) = unplanned {
        tracing::info!(chunks = downloads.chunks.len(), "fetching contents that have moved since the plan");
        spent = Fetcher::with_consent(session, &downloads, consent, spent)?.run(root)?;
        unplanned = downloads.relocate_unread(session, root)?;
    }
    Ok(spent)
}
