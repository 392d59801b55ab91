//! Lets a file be removed only once `min-copies` distinct repositories hold it.
//!
//! One that is here must prove that now, under its lock, just as a job's only repository does. One whose disk is away
//! counts for the files that it proved the last time it was here. One that failed in this run counts for nothing.

use std::collections::HashSet;

use super::{Presence, Sibling};
use crate::format::path::TreePathBuf;
use crate::monitor::{Monitor, Severity};
use crate::repository::chunks::ChunkWriter;
use crate::repository::state::Holdings;
use crate::repository::{Error, Result};
use crate::steps::archive::Options;
use crate::steps::archive::context::RunContext;
use crate::steps::archive::pointer_update::ArchivedFile;
use crate::steps::archive::proof::Proof;

/// A repository that has a snapshot of the source as it was scanned.
#[derive(Clone, Copy)]
pub(super) struct Held<'a> {
    pub sibling: &'a Sibling,
    pub chunks: &'a ChunkWriter,
    /// `None` on a dry run that would make the first.
    pub snapshot: Option<&'a str>,
}

/// A file that `remove-local` is to remove, now or later.
#[derive(Clone, Copy)]
pub(in crate::steps::archive) struct Candidate<'f> {
    pub file: &'f ArchivedFile,
    pub is_due: bool,
}

/// The files that are due, by whether enough repositories hold them.
#[derive(Default)]
pub(in crate::steps::archive) struct Screened<'f> {
    pub held: Vec<&'f ArchivedFile>,
    pub short: Vec<&'f ArchivedFile>,
}

pub(in crate::steps::archive) struct Quorum<'a> {
    /// The leader comes first. It is empty for a job with one repository.
    witnesses: Vec<Witness<'a>>,
    away: Vec<Holdings>,
    min_copies: usize,
    job: &'a str,
    monitor: Monitor,
    /// A repository did not hold what it should. Then no record from an earlier run is worth keeping.
    has_met_damage: bool,
}

pub(super) struct Witness<'a> {
    held: Held<'a>,
    /// `None` on a dry run, which proves nothing and removes nothing.
    proof: Option<Proof<'a>>,
    has_failed: bool,
    /// The files that a removable disk proved in earlier runs.
    earlier: Holdings,
    /// The files that it will count for once it is away. They replace `earlier` when the removals have ended.
    current: Holdings,
}

impl<'a> Witness<'a> {
    pub(super) fn new(held: Held<'a>, options: &Options) -> Result<Self> {
        let proof = match held.snapshot {
            Some(snapshot) if !options.dry_run => Some(Proof::new(held.chunks, snapshot)?),
            _ => None,
        };
        // Only a dry run may go without a proof.
        let has_failed = proof.is_none() && !options.dry_run;
        let earlier = held.chunks.writer.state.take_holdings(&options.job)?;
        Ok(Self { held, proof, has_failed, earlier, current: Holdings::default() })
    }

    /// Returns the paths of the files that it does not hold.
    fn unproven(&mut self, files: &[&ArchivedFile]) -> Result<HashSet<TreePathBuf>> {
        let Some(proof) = self.proof.as_mut().filter(|_| !files.is_empty()) else { return Ok(HashSet::new()) };
        let unproven = proof.unproven(files)?;
        if self.held.sibling.is_removable {
            for file in files.iter().filter(|file| !unproven.contains(&file.path)) {
                self.current.insert(&file.path, file.content);
            }
        }
        Ok(unproven)
    }
}

impl<'a> Quorum<'a> {
    /// For a job with one repository, whose own proof is all that a removal needs.
    pub(crate) fn alone() -> Self {
        let monitor = Monitor::default();
        Self { witnesses: Vec::new(), away: Vec::new(), min_copies: 0, job: "", monitor, has_met_damage: false }
    }

    pub(super) fn of(
        mut witnesses: Vec<Witness<'a>>,
        all: &[Sibling],
        min_copies: usize,
        context: &'a RunContext,
    ) -> Result<Self> {
        let job = &context.options.job;
        // One disk that has been mounted in two places is one copy.
        let mut ids = HashSet::new();
        witnesses.retain(|witness| ids.insert(witness.held.chunks.writer.config().id));
        let mut away = Vec::new();
        for sibling in all.iter().filter(|sibling| sibling.presence == Presence::Away) {
            if let Some(remembered) = sibling.repository.remembered()?
                && ids.insert(remembered.config.id)
            {
                away.push(remembered.state().holdings(job)?);
            }
        }
        Ok(Self { witnesses, away, min_copies, job, monitor: context.monitor().clone(), has_met_damage: false })
    }

    /// Whether there are enough copies, if each repository that is here proves its own.
    pub(crate) fn can_be_met(&self, file: &ArchivedFile) -> bool {
        let here = self.witnesses.iter().filter(|witness| !witness.has_failed).count();
        let away = self.away.iter().filter(|holdings| holdings.contains(&file.path, file.content)).count();
        here + away >= self.min_copies
    }

    /// Has every follower prove the files that are due. The leader proves them last, just before they are removed.
    ///
    /// A removable disk also proves the files that are not due, since it may be away when they are.
    /// The candidates must come in the order of the scan.
    pub(crate) fn screen<'f>(&mut self, candidates: &[Candidate<'f>]) -> Result<Screened<'f>> {
        let mut unproven = HashSet::new();
        for (position, witness) in self.witnesses.iter_mut().enumerate() {
            if witness.has_failed {
                continue;
            }
            let is_leader = position == 0;
            let mut files = Vec::new();
            for &Candidate { file, is_due } in candidates {
                if is_due && !is_leader {
                    files.push(file);
                } else if witness.earlier.contains(&file.path, file.content) {
                    witness.current.insert(&file.path, file.content);
                } else if !is_due && witness.held.sibling.is_removable && self.min_copies > 1 {
                    files.push(file);
                }
            }
            let name = &witness.held.sibling.name;
            match witness.unproven(&files) {
                Ok(paths) => {
                    for path in &paths {
                        self.monitor.problem(Severity::Failure, path, format!("repository {name} does not confirm it"));
                    }
                    unproven.extend(paths);
                }
                Err(error @ Error::Stopped(_)) => return Err(error),
                // Nothing is removed without the leader's own proof, which would fail in the same way.
                Err(error) if is_leader => return Err(error),
                Err(error) => {
                    self.monitor.problem(Severity::Failure, format!("repository {name}"), error);
                    witness.has_failed = true;
                }
            }
        }
        self.has_met_damage |= !unproven.is_empty();

        let mut screened = Screened::default();
        for &Candidate { file, .. } in candidates.iter().filter(|candidate| candidate.is_due) {
            // While the source has the file, the next run can mend the copy that lacks it.
            if unproven.contains(&file.path) || !self.can_be_met(file) {
                screened.short.push(file);
            } else {
                screened.held.push(file);
            }
        }
        Ok(screened)
    }

    pub(crate) fn note_damage_in_leader(&mut self) {
        self.has_met_damage = true;
    }

    /// Records what each removable disk has proved. `outcome` is how the removals ended.
    pub(crate) fn save(self, outcome: &Result<()>) -> Result<()> {
        let has_failed = outcome.as_ref().is_err_and(|error| !error.is_postponement());
        if self.has_met_damage || has_failed {
            return Ok(());
        }
        for Witness { held, has_failed, earlier, mut current, .. } in self.witnesses {
            let Some(snapshot) = held.snapshot.filter(|_| held.sibling.is_removable && !has_failed) else { continue };
            // A run that was stopped has not come to every file.
            if outcome.is_err() {
                current.add_all(earlier);
            }
            held.chunks.writer.state.save_holdings(self.job, snapshot, &current)?;
        }
        Ok(())
    }
}
