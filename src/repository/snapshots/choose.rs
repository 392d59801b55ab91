//! From the job and the snapshot that a user names to one snapshot of a history.

use super::{History, StoredSnapshot, UnreadableSnapshot};
use crate::repository::{Error, Result, refuse};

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
    let newest_kept = candidates.iter().rfind(|stored| stored.is_live());
    if let Some(stored) = newest_kept.or(candidates.last()) {
        return Ok(stored);
    }
    if let Some(unreadable) = history.unreadable.iter().find(|unreadable| id_matches(id, &unreadable.name)) {
        return Err(needs_repair(unreadable));
    }
    refuse!("no snapshot starts with \"{id}\"; `arius-run snapshots` lists them")
}

/// Whether `id` is the start of a snapshot's name, in any letter case.
pub(crate) fn id_matches(id: &str, name: &str) -> bool {
    !id.is_empty() && name.get(..id.len()).is_some_and(|start| start.eq_ignore_ascii_case(id))
}

fn needs_repair(unreadable: &UnreadableSnapshot) -> Error {
    Error::Refused(format!("{}; `arius-run repair` may restore it", unreadable.damage))
}
