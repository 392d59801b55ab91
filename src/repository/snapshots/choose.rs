//! From the job and the snapshot that a user names to one snapshot of a history.

use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::{History, StoredSnapshot, UnreadableSnapshot};
use crate::format::snapshot::time_in_name;
use crate::repository::{Error, Result, refuse};

/// Which of a job's snapshots a user means.
#[derive(Clone, Debug)]
pub(crate) enum SnapshotChoice {
    /// `latest`, or the start of a name.
    Id(String),
    /// The last one that was made up to this instant.
    At(Timestamp),
}

impl SnapshotChoice {
    pub(crate) fn is_latest(&self) -> bool {
        matches!(self, Self::Id(id) if id.eq_ignore_ascii_case("latest"))
    }

    /// Whether the choice goes by time, and would take the snapshot of this name over any earlier one.
    pub(crate) fn could_mean(&self, name: &str) -> bool {
        match self {
            Self::Id(_) => self.is_latest(),
            Self::At(moment) => time_in_name(name).is_some_and(|time| time <= *moment),
        }
    }
}

impl From<&str> for SnapshotChoice {
    fn from(id: &str) -> Self {
        Self::Id(id.to_owned())
    }
}

pub(super) fn job<'a>(history: &'a History, named: Option<&'a str>) -> Result<&'a str> {
    let jobs = Vec::from_iter(history.jobs());
    if jobs.is_empty() {
        if let Some(unreadable) = history.unreadable.first() {
            return Err(needs_repair(unreadable));
        }
        refuse!("the repository has no snapshot yet");
    }
    match named {
        Some(job) if !history.of_job(job).is_empty() => Ok(job),
        Some(job) => refuse!("job {job} has no snapshot here; the jobs that do are: {}", jobs.join(", ")),
        None if jobs.len() == 1 => Ok(jobs[0]),
        None => refuse!("this repository has several jobs; pick one with --job: {}", jobs.join(", ")),
    }
}

pub(super) fn snapshot<'a>(history: &'a History, named_job: Option<&str>, id: &str) -> Result<&'a StoredSnapshot> {
    if id.eq_ignore_ascii_case("latest") {
        let job = job(history, named_job)?;
        let Some(latest) = history.latest(job) else {
            refuse!("every snapshot of job {job} is in the trash; name one");
        };
        return Ok(latest);
    }
    let mut candidates = match named_job {
        Some(_) => history.of_job(job(history, named_job)?),
        None => history.snapshots.iter().collect(),
    };
    candidates.retain(|stored| id_matches(id, &stored.name));
    if let Some(stored) = newest_of(&candidates) {
        return Ok(stored);
    }
    if let Some(unreadable) = history.unreadable.iter().find(|unreadable| id_matches(id, &unreadable.name)) {
        return Err(needs_repair(unreadable));
    }
    refuse!("no snapshot starts with \"{id}\"; `arius-run snapshots` lists them")
}

pub(super) fn snapshot_at<'a>(
    history: &'a History,
    named_job: Option<&str>,
    moment: Timestamp,
) -> Result<&'a StoredSnapshot> {
    let job = job(history, named_job)?;
    let mut candidates = history.of_job(job);
    let first = candidates.iter().map(|stored| stored.snapshot.timestamp).min().unwrap_or(moment);
    candidates.retain(|stored| stored.snapshot.timestamp <= moment);
    if let Some(stored) = newest_of(&candidates) {
        return Ok(stored);
    }
    let local = |time: Timestamp| time.to_zoned_datetime(TimeZone::system()).strftime("%F %H:%M");
    refuse!("job {job} has no snapshot up to {}; its first is from {}", local(moment), local(first))
}

/// One in the trash is taken only if none is kept. The candidates come oldest first.
fn newest_of<'a>(candidates: &[&'a StoredSnapshot]) -> Option<&'a StoredSnapshot> {
    let newest_kept = candidates.iter().rfind(|stored| stored.is_live());
    newest_kept.or(candidates.last()).copied()
}

/// Whether `id` is the start of a snapshot's name, in any letter case.
pub(crate) fn id_matches(id: &str, name: &str) -> bool {
    !id.is_empty() && name.get(..id.len()).is_some_and(|start| start.eq_ignore_ascii_case(id))
}

fn needs_repair(unreadable: &UnreadableSnapshot) -> Error {
    Error::Refused(format!("{}; `arius-run repair` may restore it", unreadable.damage))
}
