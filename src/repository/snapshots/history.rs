//! The snapshots that a repository had at one moment, and which job each belongs to.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::{LocalCopies, SnapshotChoice, choose, load, order};
use crate::format::snapshot::{self, Origin, Snapshot};
use crate::repository::{Damage, Reader, Result};

/// What stands for the job of Arius's own snapshots until a job has taken them over.
const ARIUS_JOB: &str = "arius";

#[derive(Clone, Debug)]
pub(crate) struct StoredSnapshot {
    pub name: String,
    pub snapshot: Snapshot,
    /// When it went into the trash, by the store's clock. `None` for a kept one.
    pub trashed: Option<Timestamp>,
}

impl StoredSnapshot {
    /// `None` for a snapshot of Arius.
    pub(crate) fn origin(&self) -> Option<&Origin> {
        self.snapshot.arius_run.as_ref()
    }

    pub(crate) fn is_partial(&self) -> bool {
        self.origin().is_some_and(|origin| origin.partial)
    }

    pub(crate) fn is_live(&self) -> bool {
        self.trashed.is_none()
    }
}

#[derive(Clone, Debug)]
pub(crate) struct UnreadableSnapshot {
    pub name: String,
    pub damage: Damage,
    pub trashed: Option<Timestamp>,
}

#[derive(Default)]
pub(crate) struct History {
    /// In the order of their names.
    pub snapshots: Vec<StoredSnapshot>,
    pub unreadable: Vec<UnreadableSnapshot>,
    /// Snapshots that are gone from their own names, yet readable under another, such as `NAME (1)`.
    pub stray_copies: BTreeMap<String, Snapshot>,
}

impl History {
    /// The kept snapshots.
    pub(crate) fn load(reader: &Reader) -> Result<Self> {
        load::load(reader, &[load::SnapshotArea::Kept])
    }

    pub(crate) fn load_with_trash(reader: &Reader) -> Result<Self> {
        load::load(reader, &[load::SnapshotArea::Kept, load::SnapshotArea::Trash])
    }

    pub(crate) fn named(&self, name: &str) -> Option<&StoredSnapshot> {
        self.snapshots.iter().find(|stored| stored.name == name)
    }

    /// The job that was named, or else the only one there is.
    pub(crate) fn choose_job<'a>(&'a self, job: Option<&'a str>) -> Result<&'a str> {
        choose::job(self, job)
    }

    /// `id` is `latest`, or the start of a name, of which the newest match wins.
    pub(crate) fn select(&self, job: Option<&str>, id: &str) -> Result<&StoredSnapshot> {
        choose::snapshot(self, job, id)
    }

    pub(crate) fn choose(&self, job: Option<&str>, choice: &SnapshotChoice) -> Result<&StoredSnapshot> {
        match choice {
            SnapshotChoice::Id(id) => self.select(job, id),
            SnapshotChoice::At(moment) => choose::snapshot_at(self, job, *moment),
        }
    }

    /// Whether Arius's snapshots are, or would become, this job's history.
    pub(crate) fn adopts_arius(&self, job: &str) -> bool {
        self.has_snapshots_of_arius() && self.adopter().is_none_or(|adopter| adopter == job)
    }

    pub(crate) fn job_of<'a>(&'a self, stored: &'a StoredSnapshot) -> &'a str {
        match stored.origin() {
            Some(origin) => &origin.job,
            None => self.adopter().unwrap_or(ARIUS_JOB),
        }
    }

    pub(crate) fn jobs(&self) -> BTreeSet<&str> {
        let mut jobs: BTreeSet<&str> = self.origins().map(|origin| origin.job.as_str()).collect();
        if self.has_snapshots_of_arius() {
            jobs.insert(self.adopter().unwrap_or(ARIUS_JOB));
        }
        jobs
    }

    /// A job's snapshots, oldest first.
    pub(crate) fn of_job(&self, job: &str) -> Vec<&StoredSnapshot> {
        let adopts_arius = self.adopts_arius(job);
        let belongs = |stored: &&StoredSnapshot| match stored.origin() {
            Some(origin) => origin.job == job,
            None => adopts_arius,
        };
        order::oldest_first(self.snapshots.iter().filter(belongs).collect())
    }

    /// The job's newest snapshot that is not in the trash.
    pub(crate) fn latest(&self, job: &str) -> Option<&StoredSnapshot> {
        self.of_job(job).into_iter().rfind(|stored| stored.is_live())
    }

    /// The job's newest snapshot of a run that finished, or else its newest partial one. A partial snapshot mixes two
    /// states of the source, so a new scan is compared with this one.
    pub(crate) fn latest_finished(&self, job: &str) -> Option<&StoredSnapshot> {
        let finished = self.of_job(job).into_iter().rfind(|stored| stored.is_live() && !stored.is_partial());
        finished.or_else(|| self.latest(job))
    }

    /// Where Arius made the latest snapshot, this is from an earlier one.
    pub(crate) fn latest_origin(&self, job: &str) -> Option<&Origin> {
        let kept = self.of_job(job).into_iter().filter(|stored| stored.is_live());
        kept.rev().find_map(StoredSnapshot::origin)
    }

    /// The snapshots that should be here and are not: a later one follows them, this machine has seen them or they
    /// have a stray copy, and nobody deleted them on purpose. The history must include the trash.
    pub(crate) fn vanished(&self, local_copies: &LocalCopies, purged: &BTreeSet<String>) -> BTreeSet<String> {
        let present: BTreeSet<&String> = self.names().collect();
        let followed = self.origins().filter_map(|origin| origin.previous.as_ref());
        let mut vanished = BTreeSet::new();
        for name in followed.chain(local_copies.names()).chain(self.stray_copies.keys()) {
            if snapshot::time_in_name(name).is_some() && !present.contains(name) && !purged.contains(name) {
                vanished.insert(name.clone());
            }
        }
        vanished
    }

    /// Those of the unreadable snapshots included.
    pub(super) fn names(&self) -> impl Iterator<Item = &String> {
        let readable = self.snapshots.iter().map(|stored| &stored.name);
        readable.chain(self.unreadable.iter().map(|unreadable| &unreadable.name))
    }

    fn origins(&self) -> impl Iterator<Item = &Origin> {
        self.snapshots.iter().filter_map(StoredSnapshot::origin)
    }

    fn has_snapshots_of_arius(&self) -> bool {
        self.snapshots.iter().any(|stored| stored.origin().is_none())
    }

    /// The job that has taken over Arius's snapshots.
    fn adopter(&self) -> Option<&str> {
        let origin = self.origins().find(|origin| origin.adopts_arius)?;
        Some(&origin.job)
    }
}
