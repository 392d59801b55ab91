//! The snapshots of every job, or of one.

use jiff::Timestamp;
use serde::Serialize;

use crate::format::TreeHash;
use crate::format::path::unescape;
use crate::monitor::{Monitor, printable};
use crate::repository::snapshots::StoredSnapshot;
use crate::repository::{Repository, Result};

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Report {
    /// By job, oldest first.
    pub snapshots: Vec<Row>,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Row {
    pub name: String,
    pub job: String,
    pub time: Timestamp,
    pub root_hash: TreeHash,
    pub files: u64,
    pub bytes: u64,
    /// `None` in Arius's own snapshots.
    pub host: Option<String>,
    pub source: Option<String>,
    pub sequence: Option<u64>,
    pub complete: bool,
    /// Its run had not finished.
    pub partial: bool,
    pub only_copy: bool,
    pub latest: bool,
    /// When it went into the trash.
    pub trashed: Option<Timestamp>,
}

pub(crate) fn run(repository: &Repository, job: Option<&str>, monitor: &Monitor) -> Result<Report> {
    let (_reader, history) = super::open(repository, monitor)?;
    let mut snapshots = Vec::new();
    for job in super::named_job_or_all(&history, job) {
        let latest_name = history.latest(job).map(|latest| &latest.name);
        for stored in history.of_job(job) {
            let is_latest = latest_name == Some(&stored.name);
            snapshots.push(Row::new(job, stored, is_latest));
        }
    }
    Ok(Report { snapshots })
}

impl Row {
    fn new(job: &str, stored: &StoredSnapshot, latest: bool) -> Self {
        let snapshot = &stored.snapshot;
        let origin = stored.origin();
        Self {
            name: stored.name.clone(),
            job: job.to_owned(),
            time: snapshot.timestamp,
            root_hash: snapshot.root_hash,
            files: snapshot.file_count,
            bytes: snapshot.original_size,
            host: origin.map(|origin| origin.host.clone()),
            source: origin.map(|origin| printable(unescape(&origin.source))),
            sequence: origin.map(|origin| origin.sequence),
            complete: origin.is_none_or(|origin| origin.complete),
            partial: stored.is_partial(),
            only_copy: origin.is_some_and(|origin| origin.only_copy),
            latest,
            trashed: stored.trashed,
        }
    }
}
