//! The snapshots of every job, or of one.

use std::fmt;

use anyhow::Result;
use jiff::Timestamp;
use serde::Serialize;

use crate::format::TreeHash;
use crate::format::path::unescape;
use crate::monitor::{Monitor, printable};
use crate::repository::{self, history::Stored};
use crate::steps::{counted, size};

#[derive(Clone, Debug, Serialize)]
pub struct Report {
    /// By job, oldest first.
    pub snapshots: Vec<Row>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Row {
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
    pub only_copy: bool,
    pub latest: bool,
    /// When it went into the trash.
    pub trashed: Option<Timestamp>,
}

pub fn run(repository: &repository::Options, job: Option<&str>, monitor: &Monitor) -> Result<Report> {
    let (_, history) = super::open(repository, monitor)?;
    let mut snapshots = Vec::new();
    for job in job.map_or_else(|| history.jobs(), |job| [job].into()) {
        let latest = history.latest(job).map(|latest| &latest.name);
        snapshots
            .extend(history.of_job(job).into_iter().map(|stored| Row::new(job, stored, latest == Some(&stored.name))));
    }
    Ok(Report { snapshots })
}

impl Row {
    fn new(job: &str, stored: &Stored, latest: bool) -> Self {
        let (snapshot, origin) = (&stored.snapshot, stored.origin());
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
            only_copy: origin.is_some_and(|origin| origin.only_copy),
            latest,
            trashed: stored.trashed,
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        for rows in self.snapshots.chunk_by(|left, right| left.job == right.job) {
            let place =
                rows.iter().rev().find_map(|row| Some(format!(" ({}:{})", row.host.as_ref()?, row.source.as_ref()?)));
            writeln!(out, "{}", printable(format!("job {}{}", rows[0].job, place.unwrap_or_default())))?;
            for row in rows {
                let notes = [
                    (row.latest, "latest"),
                    (row.host.is_none(), "made by Arius"),
                    (!row.complete, "incomplete"),
                    (row.only_copy, "only copy"),
                    (row.trashed.is_some(), "in the trash"),
                ];
                let notes: Vec<_> = notes.into_iter().filter_map(|(holds, note)| holds.then_some(note)).collect();
                let (files, bytes) = (counted(row.files, "file"), size(row.bytes).to_string());
                writeln!(
                    out,
                    "{}",
                    format!("  {} {files:>15} {bytes:>10}  {}", row.name, notes.join(", ")).trim_end()
                )?;
            }
        }
        write!(out, "{}", counted(self.snapshots.len() as u64, "snapshot"))
    }
}
