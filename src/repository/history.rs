//! The snapshots of a repository: listing, ordering, publishing and trashing them.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail};
use jiff::{SignedDuration, Timestamp};

use super::cache::Cache;
use super::{Damaged, Locked, Repository, sequence, survive};
use crate::format::snapshot::{self, Origin, Snapshot};
use crate::format::{Malformed, layout};
use crate::parallel::{in_flight, map_in_flight};
use crate::store::{Blob, Condition, WriteOptions};

/// What stands for the job of Arius's own snapshots until a job has taken them over.
pub const ARIUS_JOB: &str = "arius";
const PURGED_LIMIT: u64 = 64 << 20;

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
        let mut blobs = BTreeMap::new();
        for prefix in prefixes {
            for blob in repository.store.list(prefix) {
                let blob = blob?;
                let name = blob.name[prefix.len()..].to_owned();
                // One that is in both places was on its way to the trash, and is still kept.
                if name.starts_with(|first: char| first.is_ascii_digit()) {
                    blobs.entry(name).or_insert(blob);
                }
            }
        }
        let read = |(name, blob): (String, Blob)| {
            let trashed = blob.name.starts_with(layout::TRASH).then_some(blob.modified);
            Ok::<_, anyhow::Error>(match survive(read_snapshot(repository, &name, &blob))? {
                Ok(snapshot) => Ok(Stored { name, snapshot, trashed }),
                Err(damage) => Err(Unreadable { name, damage, trashed }),
            })
        };
        let mut history = Self::default();
        for outcome in map_in_flight(repository.profile.small_requests, blobs, read)? {
            match outcome {
                Ok(stored) => history.snapshots.push(stored),
                Err(unreadable) => history.unreadable.push(unreadable),
            }
        }
        Ok(history)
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

    /// Snapshots that a later one follows, or that this machine has seen, and that nobody deleted on purpose.
    /// The history must include the trash.
    pub fn vanished(&self, remembered: &Remembered, purged: &BTreeSet<String>) -> BTreeSet<String> {
        let followed = self.snapshots.iter().filter_map(|stored| stored.origin()?.previous.as_ref());
        let present: BTreeSet<_> = self.names().collect();
        let expected = followed.chain(remembered.0.keys()).filter(|name| snapshot::time_in_name(name).is_some());
        expected.filter(|name| !present.contains(name) && !purged.contains(*name)).cloned().collect()
    }
}

pub fn id_matches(id: &str, name: &str) -> bool {
    !id.is_empty() && name.get(..id.len()).is_some_and(|start| start.eq_ignore_ascii_case(id))
}

fn kept_name(name: &str) -> String {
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

impl Repository {
    /// The names of the snapshots that were deleted on purpose.
    pub fn purged(&self) -> Result<BTreeSet<String>> {
        let parse = |text| Ok(String::from_utf8(text).map_err(Malformed::new)?.lines().map(Into::into).collect());
        match survive(self.read_blob(layout::PURGED, PURGED_LIMIT, parse))? {
            Ok((names, _)) => Ok(names),
            Err(damage) if damage.cause.is_none() => Ok(BTreeSet::new()),
            Err(damage) => Err(damage.into()),
        }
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

    pub fn move_to_trash(&self, names: &[String]) -> Result<()> {
        let copy = |name: &String| self.copy_small_blob(&kept_name(name), &format!("{}{name}", layout::TRASH));
        in_flight(self.profile.small_requests, names, copy)?;
        self.delete_all(names.iter().map(|name| kept_name(name)))
    }

    pub fn write_purged(&self, names: &BTreeSet<String>) -> Result<()> {
        let text: String = names.iter().flat_map(|name| [name, "\n"]).collect();
        let options = WriteOptions { fenced: true, ..self.write_options(Condition::Always) };
        self.write_blob(layout::PURGED, text, &options).map(drop)
    }
}
