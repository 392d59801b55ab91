//! The restore step.
//!
//! It plans without writing, has the cost accepted, and then reads each chunk once. A file takes its name only when
//! it is whole, verified and on disk, and nothing is reached through a symlink. A dry run stops after the plan.

mod archived_metadata;
mod backoff;
mod download_list;
mod execute;
mod existing;
mod extract;
mod fetch;
mod file_writer;
mod folders;
mod hard_links;
mod limits;
mod output_file;
mod own_copies;
mod plan;
mod pointers;
mod preview;
mod quote;
mod report;
mod session;
mod set_attributes;
mod special_files;
mod target;
#[cfg(test)]
mod tests;
mod wanted;

use std::path::PathBuf;

use super::marks;
use crate::cost::Priority;
use crate::monitor::{Monitor, Severity};
use crate::repository::snapshots::{History, StoredSnapshot};
use crate::repository::{Repository, Result};
use session::Session;

pub(crate) use quote::{Consent, ConsentAnswer, Quote};
pub(crate) use report::Report;

#[derive(Clone, Debug)]
pub(crate) struct Options {
    pub job: Option<String>,
    /// `latest`, or the start of a snapshot's name.
    pub snapshot: String,
    /// Relative to the source. An empty list selects everything.
    pub paths: Vec<PathBuf>,
    pub target: PathBuf,
    pub overwrite: bool,
    pub write_pointers: bool,
    pub dry_run: bool,
    pub priority: Priority,
    /// Stay until everything that is being rehydrated has been restored.
    pub wait: bool,
}

pub(crate) fn run(
    repository: &Repository,
    options: &Options,
    consent: Consent<'_>,
    monitor: &Monitor,
) -> Result<Report> {
    if options.dry_run {
        preview::run(repository, options, consent, monitor)
    } else {
        execute::run(repository, options, consent, monitor)
    }
}

/// Also reports whatever may make the snapshot less than the user expects.
fn choose_snapshot<'a>(history: &'a History, options: &Options, monitor: &Monitor) -> Result<&'a StoredSnapshot> {
    let stored = history.select(options.job.as_deref(), &options.snapshot)?;
    if options.snapshot.eq_ignore_ascii_case("latest") {
        for other in &history.unreadable {
            if other.trashed.is_none() && other.name > stored.name {
                let problem = other.damage.problem();
                let message = format!("{problem}, so {} is restored, which may not be the latest", stored.name);
                monitor.problem(Severity::Failure, other.damage.blob().to_string(), message);
            }
        }
    }
    if let Some(warning) = marks::unmarked_gaps(stored) {
        monitor.problem(Severity::Incomplete, ".", warning);
    }
    tracing::info!(snapshot = stored.name, target = %options.target.display(), "chose the snapshot to restore");
    Ok(stored)
}
