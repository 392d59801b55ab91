//! What an archive to one repository knows of the job's others. A job with one repository has none.

use std::path::PathBuf;

use super::donors::{Donor, Donors};
use super::{Presence, Sibling};
use crate::format::snapshot::Origin;
use crate::monitor::Monitor;
use crate::repository::snapshots::StoredSnapshot;
use crate::repository::{Error, Reader, Repository, Result, SiblingKey, refuse};
use crate::steps::archive::{OnDisk, Options};
use crate::store::Secret;

#[derive(Default)]
pub(in crate::steps::archive) struct Peers {
    others: Vec<Sibling>,
    pub donors: Donors,
    /// `None` for the leader itself.
    pub leader: Option<LeaderFacts>,
}

/// What a follower takes over from the leader.
pub(in crate::steps::archive) struct LeaderFacts {
    pub key: SiblingKey,
    pub splits_files: bool,
    /// The leader's snapshot, if its guards have seen every change since the follower's latest.
    pub baseline: Option<StoredSnapshot>,
}

impl Peers {
    pub(super) fn of(own: &Sibling, all: &[Sibling], options: &Options, monitor: &Monitor) -> Self {
        let others: Vec<Sibling> = all.iter().filter(|other| other.name != own.name).cloned().collect();
        Self { donors: Donors::new(&others, options.dry_run, monitor), others, leader: None }
    }

    pub(crate) fn any(&self) -> bool {
        !self.others.is_empty()
    }

    /// What the guards compare the source with, in place of this repository's own latest snapshot.
    pub(crate) fn baseline(&self) -> Option<&StoredSnapshot> {
        self.leader.as_ref()?.baseline.as_ref()
    }

    pub(crate) fn baseline_origin(&self) -> Option<&Origin> {
        self.baseline()?.origin()
    }

    /// What the guards compare the source with in a repository that has no snapshot of the job yet.
    pub(crate) fn latest_of_sibling(&self, own: &Reader, job: &str) -> Option<&StoredSnapshot> {
        self.donors.with_key(own.key()).find_map(|donor| donor.latest(job))
    }

    /// The shared hash cache is about to forget a damaged file's good bytes, which another repository may be the only
    /// one to hold. Each pins its latest snapshot at its next archive, however long it is away.
    pub(crate) fn note_silent_change(&self, job: &str) -> Result<()> {
        for other in &self.others {
            other.repository.note_silent_change(job)?;
        }
        Ok(())
    }

    /// Whether the leader has just brought the hash cache that this repository uses up to date.
    pub(crate) fn has_hashed_for(&self, own: &Reader, options: &Options) -> Result<bool> {
        let Some(leader) = self.leader.as_ref().filter(|_| !options.dry_run) else { return Ok(false) };
        Ok(leader.key == own.key() && leader.splits_files == self.split_above(own, options)?.is_some())
    }

    /// Siblings share one hash cache, since any of them may lead. It starts as the cache of one that was there first.
    pub(crate) fn hash_cache_file(&self, own: &Reader, options: &Options) -> Result<PathBuf> {
        let source = options.sources.cache_owner();
        let own_file = own.state.hash_cache_file(&options.job, source);
        if !self.any() {
            return Ok(own_file);
        }
        let mut earlier = vec![own_file];
        for other in &self.others {
            if let Some(remembered) = other.repository.remembered()?.filter(|known| known.has_key(&own.key())) {
                earlier.push(remembered.state().hash_cache_file(&options.job, source));
            }
        }
        let splits_files = self.split_above(own, options)?.is_some();
        let shared = own.shared_hash_cache_file(&options.job, source, splits_files);
        own.state.adopt_hash_cache(shared, &earlier)
    }

    /// A pointer must mean the same in every sibling, so a job that writes them splits a file only if all can hold it.
    pub(crate) fn split_above(&self, own: &Reader, options: &Options) -> Result<Option<u64>> {
        if options.on_disk != OnDisk::Files && !self.all_hold_split_files()? {
            return Ok(None);
        }
        Ok(own.settings.split_above)
    }

    /// The key for a repository that is about to be created. `None` if it is to get a new one.
    pub(crate) fn key_for(&self, new: &Repository, monitor: &Monitor) -> Result<Option<SiblingKey>> {
        if new.options().passphrase.is_none() {
            return Ok(Some(SiblingKey::of_unencrypted()));
        }
        if let Some(leader) = self.leader.as_ref().filter(|leader| leader.key.encrypts()) {
            return Ok(Some(leader.key.clone()));
        }
        let encrypted = || self.others.iter().filter(|other| other.repository.options().passphrase.is_some());
        let mut unopened = None;
        for other in encrypted() {
            match other.repository.remembered()?.map(|remembered| remembered.key()).transpose()? {
                Some(Some(key)) => return Ok(Some(key)),
                Some(None) => unopened = Some(&other.name),
                None => {}
            }
        }
        for other in encrypted().filter(|other| other.presence == Presence::Present) {
            match other.repository.probe(monitor).map(|probe| probe.key()) {
                Ok(Some(key)) => return Ok(Some(key)),
                Ok(None) => {}
                Err(Error::Passphrase(_)) => unopened = Some(&other.name),
                Err(error @ Error::Stopped(_)) => return Err(error),
                Err(error) => monitor.notice(format!("cannot tell whether {} exists already: {error}", other.name)),
            }
        }
        if let Some(name) = unopened {
            refuse!("it is to be created with the key of its sibling {name}, which its passphrase does not open");
        }
        Ok(None)
    }

    /// A pointer holds a keyed hash, and so means nothing in a repository with another key.
    pub(crate) fn refuse_other_key(
        &self,
        key: &SiblingKey,
        offered: Option<&SiblingKey>,
        options: &Options,
    ) -> Result<()> {
        let expected = self.leader.as_ref().map(|leader| &leader.key).or(offered);
        let mut differs = expected.is_some_and(|expected| expected != key);
        // What this machine remembers of a sibling may be of one that is about to be replaced.
        if self.leader.is_none() && !options.allow_new_repository {
            for other in &self.others {
                differs |= other.repository.remembered()?.is_some_and(|remembered| !remembered.has_key(key));
            }
        }
        if differs {
            refuse!(
                "it has another key than a repository beside it, and a job that writes pointers needs one key in all; \
                 list an empty place instead, which then becomes a sibling"
            );
        }
        Ok(())
    }

    /// Whether a sibling with this key has snapshots of the job, and so is where its lone pointers lead.
    pub(crate) fn know_job(&self, key: &SiblingKey, job: &str) -> bool {
        self.leader.is_some() || self.donors.with_key(key.clone()).any(|donor: &Donor| donor.latest(job).is_some())
    }

    /// Whether every other repository could hold a split file, as far as this machine knows them.
    fn all_hold_split_files(&self) -> Result<bool> {
        for other in &self.others {
            let policy = &other.repository.options().policy;
            let cannot = match other.repository.remembered()? {
                Some(known) => policy.why_no_splitting(&known.config).is_some(),
                None => policy.shared_with_arius == Some(true),
            };
            if cannot {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Whatever opens the other repositories.
    pub(crate) fn secrets(&self) -> impl Iterator<Item = &Secret> {
        self.others.iter().flat_map(|other| {
            let options = other.repository.options();
            options.passphrase.iter().chain(options.store.location.secrets())
        })
    }
}
