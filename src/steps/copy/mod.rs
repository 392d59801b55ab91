//! The copy step: gives one repository the snapshots of another, with their names, times and attributes.
//!
//! It reads the source as a restore does, with no lock, and writes the target as an archive does. A snapshot is
//! published only once all that it names is durable in the target, so a copy can be stopped anywhere and run again.

mod choice;
mod fetch;
mod report;
mod transfer;

use std::sync::Arc;

use super::restore::Consent;
use crate::cost::Priority;
use crate::monitor::{Monitor, Severity};
use crate::repository::chunks::Deduplicate;
use crate::repository::chunks::health::{self, ListingInterval};
use crate::repository::open::keys;
use crate::repository::snapshots::{History, SnapshotChoice};
use crate::repository::trees::transfer::Obstacle;
use crate::repository::{CacheMode, Index, Lock, Reader, Repository, Result, refuse};
use fetch::Fetcher;
use transfer::Published;

pub(crate) use report::Report;
pub(crate) use transfer::Transfer;

#[derive(Clone, Debug)]
pub(crate) struct Options {
    /// `None` takes every job's snapshots.
    pub job: Option<String>,
    /// `None` takes every snapshot that is not in the trash.
    pub snapshot: Option<SnapshotChoice>,
    pub priority: Priority,
    /// Stay until everything that is being rehydrated has been copied.
    pub wait: bool,
    pub allow_new_repository: bool,
    pub dry_run: bool,
}

pub(crate) fn run(
    from: &Repository,
    to: &Repository,
    options: &Options,
    consent: Consent<'_>,
    monitor: &Monitor,
) -> Result<Report> {
    let source = from.read(if options.dry_run { CacheMode::Stateless } else { CacheMode::Cached }, monitor)?;
    let source_history = History::load_with_trash(&source)?;
    let asked_for = choice::asked_for(&source, &source_history, options)?;
    let lock = lock_target(to, &source, options, monitor)?;

    monitor.begin("planning");
    let mut report = Report {
        dry_run: options.dry_run,
        repository_id: lock.config().id(),
        created_repository: lock.created_repository(),
        rekeyed: source.key() != lock.key(),
        ..Report::default()
    };
    let history = History::load_with_trash(&lock)?;
    let snapshots = choice::for_target(asked_for, &lock, &history, &mut report)?;
    let chunks = health::open_writer(&lock, ListingInterval::EveryRun, Deduplicate::AgainstVerifiedChunks)?.chunks;
    let index = load_index(&source)?;
    let newer_index;
    let mut transfer = Transfer::new(&source, &index, &chunks);
    let roots = || snapshots.iter().map(|stored| stored.snapshot.root_hash);
    let survey = transfer.want_all_under(roots())?;
    if let Some(reason) = lock.why_no_splitting().filter(|_| survey.has_split_files) {
        refuse!("nothing was copied, since these snapshots have split files, which the target cannot hold: {reason}");
    }

    let rehydrator = if options.dry_run { from.rehydrator_for_dry_run(monitor) } else { from.rehydrator(monitor) };
    let needed = transfer.wanted_chunks();
    let mut fetcher = Fetcher::with_consent(&source, rehydrator, needed, options, consent, &mut report)?;
    if options.dry_run {
        let names = snapshots.iter().map(|stored| stored.name.clone());
        report.copied = names.filter(|name| history.named(name).is_none()).collect();
        report.repository_id.clear();
    } else {
        let unread = fetcher.run(&transfer, &mut report)?;
        if !unread.is_empty() {
            // A cleanup of the source may have moved their contents to other tars meanwhile.
            newer_index = load_index(&source)?;
            transfer = transfer.with_index(&newer_index);
            transfer.want_all_under(roots())?;
            for damage in transfer.copy_what_is_online()?.into_values() {
                monitor.problem(Severity::Failure, damage.blob().to_string(), format!("it {}", damage.problem()));
            }
        }
        monitor.begin("saving");
        let published = transfer.publish(&snapshots, &source_history, &history)?;
        note_published(published, &mut report, monitor);
        report.contents = chunks.uploaded().contents;
        report.chunks = chunks.uploaded().chunks;
        // After a failure the rehydrated copies stay, so that another try need not pay for them again.
        if report.pending_chunks == 0 && report.failed == 0 {
            report.deleted_copies = fetcher.delete_rehydrated_copies()?;
        }
    }
    report.problems = monitor.problems();
    Ok(report)
}

/// A damaged shard costs only the snapshots that need it, which are then named.
fn load_index(source: &Arc<Reader>) -> Result<Index> {
    let index = Index::open(source)?;
    index.load_all()?;
    Ok(index)
}

/// A target that does not exist is created as the source's sibling.
fn lock_target(to: &Repository, source: &Reader, options: &Options, monitor: &Monitor) -> Result<Lock> {
    let probe = if options.dry_run { to.probe_for_dry_run(monitor)? } else { to.probe(monitor)? };
    if !options.allow_new_repository {
        probe.refuse_replacement()?;
    }
    if probe.id() == Some(source.config().id()) {
        refuse!("the two are the same repository, or one is a plain copy of the other's files");
    }
    let is_shared = match to.options().policy.shared_with_arius {
        Some(is_shared) => is_shared,
        None => probe.exists() && probe.read(CacheMode::Stateless)?.settings.shared,
    };
    if is_shared {
        refuse!(
            "the target is shared with Arius, which would take a copied snapshot for one of its own source; \
             if Arius no longer writes there, set shared-with-arius = false"
        );
    }
    let lock = probe.beside(Some(source.key())).lock_or_create(CacheMode::Cached)?;
    if lock.lacks_config() {
        keys::mend(&lock)?;
    }
    super::repair::finish_interrupted(&lock)?;
    Ok(lock)
}

fn note_published(published: Published, report: &mut Report, monitor: &Monitor) {
    report.copied = published.names;
    for (name, obstacle) in published.obstacles {
        if report.pending_chunks > 0 && matches!(obstacle, Obstacle::ContentLacking { .. }) {
            report.pending += 1;
        } else {
            report.failed += 1;
            let message = format!("not copied, since {obstacle}; `arius-run check` on the source says what is lost");
            monitor.problem(Severity::Failure, format!("snapshot {name}"), message);
        }
    }
}
