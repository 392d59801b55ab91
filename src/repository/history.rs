//! The snapshots of a repository: listing, choosing and publishing them.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail};
use jiff::{SignedDuration, Timestamp};

use super::cache::Cache;
use super::revision::MOST_READINGS;
use super::{Damaged, Locked, Repository, sequence, survive};
use crate::format::layout;
use crate::format::snapshot::{self, Origin, Snapshot};
use crate::parallel::map_in_flight;
use crate::store::{Blob, Condition, WriteOptions};

/// What stands for the job of Arius's own snapshots until a job has taken them over.
pub const ARIUS_JOB: &str = "arius";
/// How far the clocks of two hosts may differ before a snapshot is called dated in the future.
const CLOCK_SKEW: SignedDuration = SignedDuration::from_mins(5);

#[derive(Clone, Debug)]
pub struct Stored {
    pub name: String,
    pub snapshot: Snapshot,
    /// When it went into the trash, by the store's clock.
    pub trashed: Option<Timestamp>,
}

impl Stored {
    pub fn origin(&self) -> Option<&Origin> {
        self.snapshot.arius_run.as_ref()
    }
}

#[derive(Clone, Debug)]
pub struct Unreadable {
    pub name: String,
    pub damage: Damaged,
    pub trashed: Option<Timestamp>,
}

#[derive(Default)]
pub struct History {
    /// Kept and trashed ones, by name.
    pub snapshots: Vec<Stored>,
    pub unreadable: Vec<Unreadable>,
    /// Snapshots that are gone from their own names, yet readable under another, such as `NAME (1)`.
    pub stray_copies: BTreeMap<String, Snapshot>,
}

impl History {
    pub fn load(repository: &Repository) -> Result<Self> {
        Self::load_from(repository, &[layout::SNAPSHOTS])
    }

    pub fn load_with_trash(repository: &Repository) -> Result<Self> {
        Self::load_from(repository, &[layout::SNAPSHOTS, layout::TRASH])
    }

    pub(super) fn load_trash(repository: &Repository) -> Result<Self> {
        Self::load_from(repository, &[layout::TRASH])
    }

    fn load_from(repository: &Repository, prefixes: &[&str]) -> Result<Self> {
        let mut history = Self::read(repository, prefixes)?;
        // A blob that was listed and is now missing has been moved or purged by a writer.
        for _ in 1..MOST_READINGS {
            if history.unreadable.iter().all(|unreadable| unreadable.damage.cause.is_some()) {
                break;
            }
            history = Self::read(repository, prefixes)?;
        }
        history.warn_of_future_dates(repository);
        Ok(history)
    }

    fn warn_of_future_dates(&self, repository: &Repository) {
        let now = repository.monitor.clock.now();
        let is_future =
            |stored: &&Stored| stored.trashed.is_none() && stored.snapshot.timestamp.duration_since(now) > CLOCK_SKEW;
        let names: Vec<_> = self.snapshots.iter().filter(is_future).map(|stored| &stored.name).collect();
        let which = match names[..] {
            [] => return,
            [name] => format!("snapshot {name} is"),
            [first, .., last] => format!("{} snapshots, from {first} to {last}, are", names.len()),
        };
        repository.warn_once(format!(
            "{which} dated in the future, which `keep` never expires; check the clock here and on the host that archived"
        ));
    }

    fn read(repository: &Repository, prefixes: &[&str]) -> Result<Self> {
        let mut blobs = BTreeMap::new();
        let mut copies = Vec::new();
        for prefix in prefixes {
            for blob in repository.store.list(prefix) {
                let blob = blob?;
                let rest = &blob.name[prefix.len()..];
                let name = layout::leading_snapshot_name(rest);
                if name == Some(rest) {
                    // One that is in both places was on its way to or from the trash, and is kept.
                    blobs.entry(rest.to_owned()).or_insert(blob);
                } else if !layout::is_litter(rest) {
                    repository.warn_once(format!("{} does not have a snapshot's name, and is ignored", blob.name));
                    copies.extend(name.map(|name| (name.to_owned(), blob.name.clone())));
                }
            }
        }
        let mut history = Self::default();
        for (name, blob) in copies {
            if !blobs.contains_key(&name)
                && let Ok((snapshot, _)) =
                    survive(repository.read_blob(&blob, snapshot::LIMIT, |json| Snapshot::parse(&name, &json)))?
            {
                history.stray_copies.insert(name, snapshot);
            }
        }
        let read = |(name, blob): (String, Blob)| {
            let trashed = blob.name.starts_with(layout::TRASH).then_some(blob.modified);
            Ok::<_, anyhow::Error>(match survive(read_snapshot(repository, &name, &blob))? {
                Ok(snapshot) => Ok(Stored { name, snapshot, trashed }),
                Err(damage) => Err(Unreadable { name, damage, trashed }),
            })
        };
        for outcome in map_in_flight(repository.profile.small_requests, blobs, read)? {
            match outcome {
                Ok(stored) => history.snapshots.push(stored),
                Err(unreadable) => history.unreadable.push(unreadable),
            }
        }
        Ok(history)
    }

    pub fn named(&self, name: &str) -> Option<&Stored> {
        self.snapshots.iter().find(|stored| stored.name == name)
    }

    fn adopter(&self) -> Option<&str> {
        self.snapshots
            .iter()
            .filter_map(Stored::origin)
            .find(|origin| origin.adopts_arius)
            .map(|origin| origin.job.as_str())
    }

    /// Whether Arius's snapshots are, or would become, this job's history.
    pub fn adopts_arius(&self, job: &str) -> bool {
        self.snapshots.iter().any(|stored| stored.origin().is_none())
            && self.adopter().is_none_or(|adopter| adopter == job)
    }

    pub fn job_of<'a>(&'a self, stored: &'a Stored) -> &'a str {
        stored.origin().map_or_else(|| self.adopter().unwrap_or(ARIUS_JOB), |origin| &origin.job)
    }

    pub fn jobs(&self) -> BTreeSet<&str> {
        let (ours, arius): (Vec<_>, Vec<_>) = self.snapshots.iter().partition(|stored| stored.origin().is_some());
        ours.into_iter().chain(arius.into_iter().take(1)).map(|stored| self.job_of(stored)).collect()
    }

    /// A job's snapshots, oldest first.
    pub fn of_job(&self, job: &str) -> Vec<&Stored> {
        let adopts = self.adopts_arius(job);
        let belongs = |stored: &&Stored| stored.origin().map_or(adopts, |origin| origin.job == job);
        sequence::sort(self.snapshots.iter().filter(belongs).collect())
    }

    pub fn latest(&self, job: &str) -> Option<&Stored> {
        self.of_job(job).into_iter().rfind(|stored| stored.trashed.is_none())
    }

    /// Where Arius made the latest snapshot, this is from an earlier one.
    pub fn latest_origin(&self, job: &str) -> Option<&Origin> {
        self.of_job(job).into_iter().rev().filter(|stored| stored.trashed.is_none()).find_map(Stored::origin)
    }

    /// The job that was named, or else the only one there is.
    pub fn choose_job<'a>(&'a self, job: Option<&'a str>) -> Result<&'a str> {
        let jobs: Vec<_> = self.jobs().into_iter().collect();
        match (job, jobs.as_slice()) {
            (_, []) if self.unreadable.is_empty() => bail!("the repository has no snapshot yet"),
            (_, []) => bail!("{}; `arius-run repair` may restore it", self.unreadable[0].damage),
            (Some(job), _) if !self.of_job(job).is_empty() => Ok(job),
            (Some(job), _) => bail!("job {job} has no snapshot here; the jobs that do are: {}", jobs.join(", ")),
            (None, [only]) => Ok(only),
            (None, _) => bail!("this repository has several jobs; pick one with --job: {}", jobs.join(", ")),
        }
    }

    /// `id` is `latest`, or the start of a name, of which the newest match wins.
    pub fn select(&self, job: Option<&str>, id: &str) -> Result<&Stored> {
        if id.eq_ignore_ascii_case("latest") {
            let job = self.choose_job(job)?;
            return self.latest(job).with_context(|| format!("every snapshot of job {job} is in the trash; name one"));
        }
        let job = job.map(|job| self.choose_job(Some(job))).transpose()?;
        let candidates = job.map_or_else(|| self.snapshots.iter().collect(), |job| self.of_job(job));
        let matches = candidates.into_iter().filter(|stored| id_matches(id, &stored.name));
        if let Some(stored) = matches.max_by_key(|stored| stored.trashed.is_none()) {
            return Ok(stored);
        }
        match self.unreadable.iter().find(|unreadable| id_matches(id, &unreadable.name)) {
            Some(unreadable) => bail!("{}; `arius-run repair` may restore it", unreadable.damage),
            None => bail!("no snapshot starts with \"{id}\"; `arius-run snapshots` lists them"),
        }
    }

    fn names(&self) -> impl Iterator<Item = &String> {
        self.snapshots
            .iter()
            .map(|stored| &stored.name)
            .chain(self.unreadable.iter().map(|unreadable| &unreadable.name))
    }

    /// A time whose name is free. Where Arius writes too, the name is also the greatest, which is how Arius finds it.
    pub fn next_timestamp(&self, now: Timestamp, shared: bool) -> Result<Timestamp> {
        let millisecond = SignedDuration::from_millis(1);
        let of_arius = self.snapshots.iter().filter(|stored| stored.origin().is_none()).map(|stored| &stored.name);
        let floor =
            if shared { self.names().max() } else { of_arius.max() }.and_then(|name| snapshot::time_in_name(name));
        let mut time = Timestamp::from_millisecond(now.as_millisecond())?;
        if let Some(floor) = floor {
            time = time.max(floor.checked_add(millisecond)?);
        }
        let taken: BTreeSet<_> = self.names().filter_map(|name| snapshot::time_in_name(name)).collect();
        while taken.contains(&time) {
            time = time.checked_add(millisecond)?;
        }
        Ok(time)
    }

    /// Snapshots that a later one follows, that this machine has seen or that have a stray copy, and that nobody
    /// deleted on purpose. The history must include the trash.
    pub fn vanished(&self, remembered: &Remembered, purged: &BTreeSet<String>) -> BTreeSet<String> {
        let followed = self.snapshots.iter().filter_map(|stored| stored.origin()?.previous.as_ref());
        let present: BTreeSet<_> = self.names().collect();
        let expected = followed
            .chain(remembered.0.keys())
            .chain(self.stray_copies.keys())
            .filter(|name| snapshot::time_in_name(name).is_some());
        expected.filter(|name| !present.contains(name) && !purged.contains(*name)).cloned().collect()
    }
}

pub fn id_matches(id: &str, name: &str) -> bool {
    !id.is_empty() && name.get(..id.len()).is_some_and(|start| start.eq_ignore_ascii_case(id))
}

pub fn trash_name(name: &str) -> String {
    format!("{}{name}", layout::TRASH)
}

pub fn kept_name(name: &str) -> String {
    format!("{}{name}", layout::SNAPSHOTS)
}

fn read_snapshot(repository: &Repository, name: &str, blob: &Blob) -> Result<Snapshot> {
    let key = kept_name(name);
    if let Some(snapshot) = repository.cache.get(&key, &blob.etag.0).and_then(|json| Snapshot::parse(name, &json).ok())
    {
        return Ok(snapshot);
    }
    let parse = |json: Vec<u8>| Ok((Snapshot::parse(name, &json)?, json));
    let ((snapshot, json), etag) = repository.read_blob(&blob.name, snapshot::LIMIT, parse)?;
    repository.cache.put(&key, &etag.0, &json);
    Ok(snapshot)
}

/// This machine's copies of the snapshots that it has seen, by name.
pub struct Remembered(pub BTreeMap<String, Snapshot>);

impl Remembered {
    pub fn load(repository: &Repository) -> Self {
        let path = repository.state.cache();
        let cache = Cache::open(path.exists().then_some(&path).map(AsRef::as_ref));
        let copies = cache.names(layout::SNAPSHOTS).into_iter().filter_map(|key| {
            let name = &key[layout::SNAPSHOTS.len()..];
            Some((name.to_owned(), Snapshot::parse(name, &cache.get_any(&key)?.1).ok()?))
        });
        Self(copies.collect())
    }

    /// Puts the copies into a new cache. With no ETag they serve repair alone, never a reader.
    pub fn save(&self, repository: &Repository) {
        let cache = Cache::open(Some(&repository.state.cache()));
        self.0.iter().for_each(|(name, snapshot)| cache.put(&kept_name(name), "", &snapshot.to_json()));
    }
}

impl Locked {
    /// The commit point of a run. Everything that the snapshot names must be durable.
    pub fn publish(&self, snapshot: &Snapshot) -> Result<String> {
        // The mark goes first. A crash in between only skips a number.
        if let Some(origin) = &snapshot.arius_run {
            self.write_sequence_mark(origin)?;
        }
        let name = snapshot.name();
        self.write_snapshot(&kept_name(&name), snapshot, Condition::Absent)?;
        if self.clock_is_ahead {
            self.warn_once(format!(
                "snapshot {name} is dated in the future by the store's clock; check the clock of this host"
            ));
        }
        Ok(name)
    }

    pub fn write_snapshot(&self, blob: &str, snapshot: &Snapshot, condition: Condition) -> Result<()> {
        let json = snapshot.to_json();
        anyhow::ensure!(json.len() as u64 <= snapshot::LIMIT, "the source has too many mounts for one snapshot");
        let etag =
            self.write_blob(blob, json.clone(), &WriteOptions { fenced: true, ..self.write_options(condition) })?;
        self.cache.put(&kept_name(&snapshot.name()), &etag.0, &json);
        self.cache.save();
        Ok(())
    }

    /// Copies a blob's body as it is, so that this works on a damaged one too.
    pub fn copy_small_blob(&self, from: &str, to: &str) -> Result<()> {
        let (body, _) = self.store.get(from, 2 * snapshot::LIMIT)?;
        self.store.put(to, body.into(), &self.write_options(Condition::Always))?;
        Ok(())
    }
}
