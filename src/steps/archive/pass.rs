//! An archive to one repository, from its lock to its snapshot, and then to the pointers and removals.
//!
//! Those two halves are apart so that, between them, a job's other repositories can get their copies.

use std::sync::Arc;

use super::context::RunContext;
use super::pointer_update::PointerUpdate;
use super::run::{self, Committed};
use super::siblings::{Peers, Quorum};
use super::{OnDisk, Options, Report, guards, post_commit};
use crate::monitor::Monitor;
use crate::repository::chunks::Deduplicate;
use crate::repository::chunks::health::{self, CheckedWriter, ListingInterval};
use crate::repository::open::keys;
use crate::repository::{CacheMode, Lock, Repository, Result, Writer};
use crate::source::Source;
use crate::spool::Spool;
use crate::steps::{counted, repair};

/// A repository that is locked, and is the one that the job means.
pub(super) struct Opened {
    pub lock: Lock,
    took_key_of_sibling: bool,
}

pub(super) fn open(
    repository: &Repository,
    source: &Source,
    peers: &Peers,
    options: &Options,
    monitor: &Monitor,
) -> Result<Opened> {
    // The signal is this run's own, since it is postponed while a partial snapshot is published.
    let monitor = &monitor.with_stop(monitor.stop.child());
    let probe = if options.dry_run { repository.probe_for_dry_run(monitor)? } else { repository.probe(monitor)? };
    let sibling_key = if probe.exists() { None } else { peers.key_for(repository, monitor)? };
    let expected_key = probe.key().or(sibling_key.clone());
    if !options.allow_new_repository {
        let leads_to_sibling = || expected_key.as_ref().is_some_and(|key| peers.know_job(key, &options.job));
        guards::same_repository(&probe, source, leads_to_sibling, options)?;
    }
    let lock = probe.beside(sibling_key.clone()).lock_or_create(CacheMode::Cached)?;
    if options.on_disk != OnDisk::Files {
        peers.refuse_other_key(&lock.key(), sibling_key.as_ref(), options)?;
    }
    if lock.lacks_config() {
        keys::mend(&lock)?;
    }
    repair::finish_interrupted(&lock)?;
    Ok(Opened { took_key_of_sibling: sibling_key.is_some_and(|key| key.encrypts() && key == lock.key()), lock })
}

impl Opened {
    /// Fills in what the report says of the repository itself.
    pub(super) fn describe_in(&self, report: &mut Report, options: &Options) {
        report.created_repository = self.lock.created_repository();
        report.took_key_of_sibling = self.took_key_of_sibling;
        report.dry_run = options.dry_run;
        if options.dry_run {
            report.snapshot = None;
        } else {
            report.repository_id = self.lock.config().id();
        }
    }
}

/// The chunk writer is told which chunks are gone or damaged, so that the run stores their contents again.
pub(super) fn open_chunk_writer(writer: &Arc<Writer>, peers: &Peers, options: &Options) -> Result<CheckedWriter> {
    let interval = if options.watched_changes.is_some() { ListingInterval::Weekly } else { ListingInterval::EveryRun };
    let deduplicate =
        if options.removes_local() { Deduplicate::AgainstVerifiedChunks } else { Deduplicate::AgainstAnyChunk };
    let checked = health::open_writer(writer, interval, deduplicate)?;
    if checked.bad_chunks > 0 {
        let donors = if peers.any() { "the source or a sibling" } else { "the source" };
        writer.monitor.notice(format!(
            "{} gone or damaged; what {donors} still has is stored again, and `arius-run check` names the rest",
            counted(checked.bad_chunks, "chunk")
        ));
    }
    Ok(checked)
}

/// The snapshot is committed, and the source has not been touched yet.
pub(super) struct Pass {
    pub context: Arc<RunContext>,
    pub report: Report,
    updates: Option<Spool<PointerUpdate>>,
    /// `None` once the pass is finished.
    pub lock: Option<Lock>,
}

impl Pass {
    pub(super) fn archive(opened: Opened, source: Source, peers: Peers, options: &Options) -> Result<Self> {
        let Committed { context, updates, mut report } = run::archive(&opened.lock, options, source, peers)?;
        opened.describe_in(&mut report, options);
        Ok(Self { context, report, updates: Some(updates), lock: Some(opened.lock) })
    }

    /// Writes the pointers, removes the files that are due, and releases the lock.
    pub(super) fn finish(&mut self, quorum: Quorum<'_>) -> Result<()> {
        if let Some(updates) = self.updates.take()
            && let Some(snapshot) = self.report.held_by.clone()
        {
            post_commit::run(&self.context, &snapshot, updates, quorum, &mut self.report)?;
        }
        match self.lock.take() {
            Some(lock) => lock.confirm_lock(),
            None => Ok(()),
        }
    }
}
