//! The archive step of a job with several repositories.
//!
//! 1. One repository *leads*: it is archived to as if it were alone, except that nothing is removed yet.
//! 2. Each other *follows*. It gets a copy of the leader's snapshot if that is safe and free, and is otherwise archived
//!    to from the source, with the hashes that the leader has just found. `follow.rs` chooses.
//! 3. With every lock still held, a file is removed once enough of them have shown that they hold it (`quorum.rs`).
//!
//! Before its turn, each takes from the others what it has lost (`heal.rs`).

mod census;
mod donors;
mod follow;
mod heal;
mod peers;
mod quorum;

use std::sync::Arc;

use super::pass::{self, Pass};
use super::{Options, Report, open_source};
use crate::monitor::Monitor;
use crate::repository::chunks::ChunkWriter;
use crate::repository::snapshots::{History, StoredSnapshot, trash};
use crate::repository::{Error, Lock, Repository, Result};
use quorum::{Held, Witness};

pub(super) use heal::{Healed, heal};
pub(super) use peers::Peers;
pub(super) use quorum::{Candidate, Quorum, Screened};

/// One of a job's repositories.
#[derive(Clone)]
pub(crate) struct Sibling {
    pub name: String,
    pub repository: Repository,
    pub presence: Presence,
    pub is_removable: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Presence {
    Present,
    /// Its disk is unplugged. It counts for what it was seen to hold.
    Away,
    /// It is not there, and may be lost. It counts for nothing.
    Unusable,
}

pub(crate) struct Siblings {
    /// The cheapest to read come first.
    all: Vec<Sibling>,
    min_copies: usize,
}

/// The repository that was archived to first.
pub(crate) struct Leader {
    sibling: Sibling,
    pass: Pass,
    /// With the trash, and with the snapshot of this run.
    history: History,
    purged: Vec<String>,
}

/// Another repository, which now has a snapshot of the source.
pub(crate) struct Follower {
    sibling: Sibling,
    chunks: Arc<ChunkWriter>,
    report: Report,
    /// It is kept only until files have been removed, and only if any may be.
    _lock: Option<Lock>,
}

impl Leader {
    /// The snapshot that holds the source as it was scanned. A dry run may have none.
    fn snapshot(&self) -> Option<&StoredSnapshot> {
        self.history.named(self.pass.report.held_by.as_ref()?)
    }
}

impl Follower {
    pub(crate) fn into_report(self) -> Report {
        self.report
    }
}

impl Siblings {
    pub(crate) fn new(all: Vec<Sibling>, min_copies: usize) -> Self {
        Self { all, min_copies }
    }

    pub(crate) fn lead(&self, sibling: &Sibling, options: &Options, monitor: &Monitor) -> Result<Leader> {
        let source = open_source(options)?;
        let peers = Peers::of(sibling, &self.all, options, monitor);
        let mut pass = discounting_on_failure(sibling, options, || {
            let opened = pass::open(&sibling.repository, &source, &peers, options, monitor)?;
            opened.lock.body_checksums.start();
            Pass::archive(opened, source, peers, options)
        })?;
        let writer = pass.context.writer().clone();
        let history = History::load_with_trash(&writer)?;
        let purged = match trash::read_purged_list(&writer) {
            Ok(purged) => Vec::from_iter(purged),
            // Without the list, a follower that is far behind relies on its own guards.
            Err(Error::Damage(_)) => Vec::new(),
            Err(error) => return Err(error),
        };
        if !options.removes_local() {
            // Nothing depends on the followers, so a slow one keeps nobody out of this repository.
            pass.finish(Quorum::alone())?;
        }
        Ok(Leader { sibling: sibling.clone(), pass, history, purged })
    }

    pub(crate) fn follow(
        &self,
        leader: &Leader,
        sibling: &Sibling,
        options: &Options,
        monitor: &Monitor,
    ) -> Result<Follower> {
        let peers = Peers::of(sibling, &self.all, options, monitor);
        discounting_on_failure(sibling, options, || follow::run(leader, sibling, peers, options, monitor))
    }

    /// Removes what is due, counts the copies, and returns the leader's report.
    pub(crate) fn conclude(&self, leader: Leader, followers: &[&Follower]) -> Result<Report> {
        let Leader { sibling, mut pass, .. } = leader;
        let context = pass.context.clone();
        let snapshot = pass.report.held_by.clone();
        let mut held = vec![Held { sibling: &sibling, chunks: &context.chunks, snapshot: snapshot.as_deref() }];
        for Follower { sibling, chunks, report, .. } in followers {
            held.push(Held { sibling, chunks, snapshot: report.held_by.as_deref() });
        }

        // A stop may have cut the followers short, and the leader's snapshot is made all the same.
        let is_stopped = context.monitor().stop.check().is_err();
        if is_stopped && held.len() < self.all.iter().filter(|each| each.presence == Presence::Present).count() {
            return Ok(pass.report);
        }
        if context.options.removes_local() {
            let witnesses = held.iter().map(|held| Witness::new(*held, &context.options)).collect::<Result<_>>()?;
            pass.finish(Quorum::of(witnesses, &self.all, self.min_copies, &context)?)?;
        }
        let mut report = pass.report;
        if !context.options.dry_run {
            match census::files_short_of_copies(&held, &self.all, self.min_copies, &context.options.job) {
                Ok(count) => report.files_short_of_copies = Some(count),
                Err(error) => context.monitor().notice(format!("cannot count the files' copies: {error}")),
            }
        }
        Ok(report)
    }
}

/// A removable disk that was last seen failing must not count as a copy once it has been unplugged.
fn discounting_on_failure<T>(sibling: &Sibling, options: &Options, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let result = work();
    if let Err(error) = &result
        && !error.is_postponement()
        && sibling.is_removable
        && !options.dry_run
    {
        sibling.repository.forget_holdings()?;
    }
    result
}
