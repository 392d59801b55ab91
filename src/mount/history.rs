//! The two upper levels of the file system: the jobs, and each job's snapshots.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;
use percent_encoding::percent_encode_byte;

use crate::repository::snapshots::{History, StoredSnapshot};
use crate::repository::{Reader, Result};

const LATEST: &str = "latest";

/// By the name of each job's folder, and then by the names in that.
pub(super) type Jobs = BTreeMap<String, BTreeMap<String, Arc<StoredSnapshot>>>;

pub(super) struct MountedHistory {
    reader: Arc<Reader>,
    only_job: Option<String>,
    listed: Mutex<Listed>,
}

struct Listed {
    at: Instant,
    jobs: Arc<Jobs>,
    /// When a listing last showed something new.
    changed_at: SystemTime,
}

impl MountedHistory {
    pub(super) fn load(reader: &Arc<Reader>, only_job: Option<String>) -> Result<Self> {
        let history = History::load(reader)?;
        if only_job.is_some() && !history.snapshots.is_empty() {
            history.choose_job(only_job.as_deref())?;
        }
        for unreadable in &history.unreadable {
            reader.monitor.notice(format!("warning: {}, so it is not shown", unreadable.damage));
        }
        let jobs = Arc::new(jobs_of(&history, only_job.as_deref()));
        let listed = Listed { at: Instant::now(), jobs, changed_at: SystemTime::now() };
        Ok(Self { reader: reader.clone(), only_job, listed: Mutex::new(listed) })
    }

    /// Lists the snapshots again, unless that was done within `max_age`.
    pub(super) fn jobs(&self, max_age: Duration) -> Arc<Jobs> {
        let mut listed = self.listed.lock();
        if listed.at.elapsed() >= max_age {
            match History::load(&self.reader) {
                Ok(history) => listed.replace(jobs_of(&history, self.only_job.as_deref())),
                // What is in the caches can still be read.
                Err(error) => self.reader.monitor.notice(format!("warning: cannot look for new snapshots: {error}")),
            }
            listed.at = Instant::now();
        }
        listed.jobs.clone()
    }

    /// The time of the upper folders. The kernel keeps its copy of a listing until the folder's time moves.
    pub(super) fn changed_at(&self) -> SystemTime {
        self.listed.lock().changed_at
    }
}

impl Listed {
    fn replace(&mut self, jobs: Jobs) {
        if !snapshot_names(&jobs).eq(snapshot_names(&self.jobs)) {
            self.changed_at = SystemTime::now();
        }
        self.jobs = Arc::new(jobs);
    }
}

fn snapshot_names(jobs: &Jobs) -> impl Iterator<Item = &String> {
    jobs.values().flat_map(BTreeMap::values).map(|stored| &stored.name)
}

fn jobs_of(history: &History, only_job: Option<&str>) -> Jobs {
    let mut jobs = Jobs::new();
    for job in history.jobs() {
        if only_job.is_some_and(|only| only != job) {
            continue;
        }
        let snapshots = jobs.entry(folder_name(job)).or_default();
        // The oldest comes first, so the last one stays as the latest.
        for stored in history.of_job(job) {
            let stored = Arc::new(stored.clone());
            snapshots.insert(LATEST.to_owned(), stored.clone());
            snapshots.insert(stored.name.clone(), stored);
        }
    }
    jobs
}

/// A job may have a name that no folder can.
fn folder_name(job: &str) -> String {
    let is_dots = matches!(job, "." | "..");
    let mut name = String::new();
    for character in job.chars() {
        if is_dots || matches!(character, '/' | '%' | '\0') {
            name.push_str(percent_encode_byte(character as u8));
        } else {
            name.push(character);
        }
    }
    name
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_job_gets_a_folder_of_its_own() {
        assert_eq!(["été 1.0", "a/b", "a%2Fb", ".."].map(folder_name), ["été 1.0", "a%2Fb", "a%252Fb", "%2E%2E"]);
    }
}
