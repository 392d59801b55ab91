//! Works out what a cleanup will delete, and deletes nothing. A dry run prints this very plan.
//!
//! Damage to anything that a snapshot needs refuses the whole plan, since it may hide what else is needed.

mod chunks;
mod leftovers;
mod snapshots;

use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

use super::{Options, Report};
use crate::repository::blobs::unfinished;
use crate::repository::chunks::catalog;
use crate::repository::snapshots::{History, trash};
use crate::repository::trees::Usage;
use crate::repository::{BlobId, Damage, Error, Index, Reader, Result, refuse};
use crate::store::UnfinishedUpload;

pub(super) use chunks::{ChunkPlan, SparseTar, ThinChunk, is_intact};
pub(super) use snapshots::SnapshotPlan;

pub(super) struct Plan {
    pub report: Report,
    /// `None` in a repository shared with Arius, from which only rehydrated copies are deleted.
    pub prune: Option<Prune>,
    /// What can go last, in any order: manifests and sidecars that have no chunk, filetrees, attribute segments and
    /// rehydrated copies.
    pub leftovers: Vec<BlobId>,
    pub unfinished_uploads: Vec<UnfinishedUpload>,
}

/// The snapshots and the chunks that go.
pub(super) struct Prune {
    pub snapshots: SnapshotPlan,
    /// What the snapshots that are not purged need.
    pub usage: Usage,
    pub chunks: ChunkPlan,
}

/// What every part of a plan goes by.
struct Planner<'a> {
    reader: &'a Arc<Reader>,
    index: &'a Index,
    options: &'a Options,
    /// By the store's clock, or on a dry run by the host's.
    now: Timestamp,
    trash_for: SignedDuration,
}

/// A plan that will be carried out must have `now` from the store's clock.
pub(super) fn make(reader: &Arc<Reader>, index: &Index, options: &Options, now: Timestamp) -> Result<Plan> {
    reader.monitor.begin("planning the cleanup");
    let trash_for = SignedDuration::try_from(reader.options.policy.trash_for).unwrap_or(SignedDuration::MAX);
    let planner = Planner { reader, index, options, now, trash_for };
    let already_purged = match trash::read_purged_list(reader) {
        Err(Error::Damage(damage)) => return Err(refusal(&damage)),
        outcome => outcome?,
    };
    let report = Report { dry_run: options.dry_run, shared: reader.settings.shared, ..Report::default() };
    if reader.settings.shared { planner.plan_shared(report) } else { planner.plan_unshared(already_purged, report) }
}

impl Planner<'_> {
    fn plan_shared(&self, mut report: Report) -> Result<Plan> {
        if !self.options.keep.is_empty() {
            refuse!(
                "keep cannot apply in a repository shared with Arius; \
                 if Arius no longer writes here, set shared-with-arius = false"
            );
        }
        // This path does not check the needed chunks, and a rehydrated copy may be the last good one. So a copy is
        // deleted only if its chunk is intact.
        let chunks = catalog::data_chunks(self.reader)?;
        let suspects = self.reader.state.suspect_chunks()?;
        let is_spare = |hash| chunks.get(&hash).is_some_and(|chunk| is_intact(chunk, &suspects));
        let leftovers = leftovers::expired_copies(self, is_spare, &mut report)?;
        Ok(Plan { report, prune: None, leftovers, unfinished_uploads: Vec::new() })
    }

    fn plan_unshared(&self, already_purged: BTreeSet<String>, mut report: Report) -> Result<Plan> {
        let history = History::load_with_trash(self.reader)?;
        let snapshots = snapshots::plan(self, &history, already_purged, &mut report)?;
        let usage = self.usage_without(&history, &snapshots.to_purge)?;
        let chunks = chunks::plan(self, &usage, &mut report)?;
        let mut leftovers = leftovers::unused_metadata(self, &usage, &chunks, &mut report)?;
        // Every chunk that a snapshot needs has been found intact by now, so every copy is spare.
        leftovers.extend(leftovers::expired_copies(self, |_| true, &mut report)?);
        let unfinished_uploads = unfinished::list(self.reader)?;
        report.unfinished_uploads = unfinished_uploads.len() as u64;
        Ok(Plan { report, prune: Some(Prune { snapshots, usage, chunks }), leftovers, unfinished_uploads })
    }

    /// What the snapshots need that are left after the purge. It refuses unless all of that is known.
    fn usage_without(&self, history: &History, to_purge: &BTreeSet<String>) -> Result<Usage> {
        if let Some(damage) = self.index.load_all()?.first() {
            return Err(refusal(damage));
        }
        let surviving: Vec<_> = history.snapshots.iter().filter(|stored| !to_purge.contains(&stored.name)).collect();
        let usage = Usage::of_everything(self.reader, self.index, &surviving)?;
        if let Some(damage) = usage.damage.first() {
            return Err(refusal(damage));
        }
        if usage.unindexed > 0 {
            refuse!(
                "nothing was deleted, since a snapshot needs content that the index lacks; \
                 `arius-run check` says how to mend it"
            );
        }
        Ok(usage)
    }

    /// A duration of zero has always passed, even where `since` is in the future.
    fn has_passed(&self, duration: SignedDuration, since: Timestamp) -> bool {
        duration.is_zero() || self.now.duration_since(since) >= duration
    }
}

fn refusal(damage: &Damage) -> Error {
    Error::Refused(format!("nothing was deleted, since {damage}; `arius-run check` says how to mend it"))
}
