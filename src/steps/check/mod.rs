//! The check step: proves from the store alone that every snapshot can be restored. It takes no lock.

mod chunks;
mod data;
mod findings;
mod pass;
mod report;
mod snapshots;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use crate::monitor::{Monitor, Severity};
use crate::repository::snapshots::revision::{MAX_READINGS, Revision, read_despite_writers};
use crate::repository::{BlobId, CacheMode, Reader, Repository, Result};
use data::ChunksToRead;

pub(crate) use report::{FILES_LISTED, Finding, Report};

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Options {
    /// The share of the online chunks to read and hash, from 0 to 1. Each run carries on where the last one ended.
    pub read_data: Option<f64>,
}

pub(crate) fn run(repository: &Repository, options: &Options, monitor: &Monitor) -> Result<Report> {
    let reader = repository.read(CacheMode::Uncached, monitor)?;
    monitor.begin("checking");
    let settings = reader.review_settings()?;
    if let Some(warning) = settings.versioning {
        monitor.notice(warning);
    }
    let mut report = check_until_confirmed(&reader, options.read_data)?;
    report.open_to_deletion = settings.open_to_deletion;
    if !report.findings.is_empty()
        && let Err(error) = reader.state.note_damage()
    {
        monitor.notice(format!("warning: the job's next run will not know of this damage: {error}"));
    }
    for finding in &report.findings {
        monitor.problem(Severity::Failure, finding.blob.to_string(), finding.summary());
    }
    Ok(report)
}

/// A writer's work can look like damage, so findings that a writer may have caused must come up twice in a row.
fn check_until_confirmed(reader: &Arc<Reader>, read_data: Option<f64>) -> Result<Report> {
    let to_read = read_data.map_or(ChunksToRead::Nothing, ChunksToRead::Share);
    let to_read_again = if read_data.is_some() { ChunksToRead::Suspects } else { ChunksToRead::Nothing };
    let mut pass = Pass::run(reader, to_read)?;
    for passes_done in 1..MAX_READINGS {
        if pass.report.findings.is_empty() {
            break;
        }
        let may_have_met_cleanup = passes_done == 1 && pass.report.findings.iter().any(may_be_garbage);
        if !may_have_met_cleanup && Revision::current(reader)? == pass.revision {
            break;
        }

        tracing::debug!(findings = pass.report.findings.len(), "checking again, since a writer may be at work");
        let mut next = Pass::run(reader, to_read_again)?;
        next.report.read = pass.report.read;
        let is_confirmed = next.damaged_blobs().eq(pass.damaged_blobs());
        pass = next;
        if is_confirmed {
            break;
        }
    }
    Ok(pass.report)
}

/// Cleanup deletes thin chunks and their tars after its last change to the index, so the revision does not show that.
fn may_be_garbage(finding: &Finding) -> bool {
    let is_among_chunks =
        matches!(finding.blob, BlobId::Chunk(_) | BlobId::Marker) || finding.blob == BlobId::all_chunks();
    is_among_chunks && finding.affected.is_empty()
}

/// One pass over the repository, and the revision at which it began.
struct Pass {
    report: Report,
    revision: Revision,
}

impl Pass {
    fn run(reader: &Arc<Reader>, to_read: ChunksToRead) -> Result<Self> {
        read_despite_writers(reader, |revision| {
            let report = pass::run(reader, to_read)?;
            Ok(Self { report, revision })
        })
    }

    fn damaged_blobs(&self) -> impl Iterator<Item = &BlobId> {
        self.report.findings.iter().map(|finding| &finding.blob)
    }
}
