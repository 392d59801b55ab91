//! The cleanup step: expires snapshots, and deletes what no kept or trashed one needs.
//!
//! [`plan`] decides everything and deletes nothing. [`execute`] then carries the plan out, unless it is a dry run.

mod execute;
mod forget;
mod last_copies;
mod partial;
mod plan;
mod repack;
mod report;
mod retention;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::repair;
use crate::monitor::Monitor;
use crate::repository::chunks::{ChunkWriter, Deduplicate};
use crate::repository::snapshots::revision::read_despite_writers;
use crate::repository::{CacheMode, Index, Repository, Result};

pub(crate) use forget::{FilesAtRisk, Forgotten, Undone, forget, undo};
pub(crate) use partial::expire_partial;
pub(crate) use report::Report;
pub(crate) use retention::RetentionPolicy;

#[derive(Clone, Debug, Default)]
pub(crate) struct Options {
    /// By job. The snapshots of other jobs are all kept.
    pub keep: BTreeMap<String, RetentionPolicy>,
    pub dry_run: bool,
}

pub(crate) fn run(repository: &Repository, options: &Options, monitor: &Monitor) -> Result<Report> {
    let mut report =
        if options.dry_run { plan_only(repository, options, monitor)? } else { clean(repository, options, monitor)? };
    report.add_up_freed_bytes();
    Ok(report)
}

/// Takes no lock, and leaves no trace in the store or the state folder.
fn plan_only(repository: &Repository, options: &Options, monitor: &Monitor) -> Result<Report> {
    let reader = repository.read(CacheMode::Stateless, monitor)?;
    read_despite_writers(&reader, |_revision| {
        let index = Index::open(&reader)?;
        // Only taking the lock tells the store's time, so a dry run goes by this host's clock. If that is wrong,
        // the forecast is wrong, and nothing else.
        let plan = plan::make(&reader, &index, options, Timestamp::now())?;
        Ok(plan.report)
    })
}

fn clean(repository: &Repository, options: &Options, monitor: &Monitor) -> Result<Report> {
    let lock = repository.lock(CacheMode::Uncached, monitor)?;
    repair::finish_interrupted(&lock)?;
    let chunks = ChunkWriter::new(&lock, Index::open(&lock)?, Deduplicate::AgainstAnyChunk)?;
    let plan = plan::make(&lock, &chunks.index, options, lock.locked_at)?;
    let report = execute::run(&chunks, plan)?;
    lock.confirm_lock()?;
    Ok(report)
}
