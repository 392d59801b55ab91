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
mod hold;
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
mod siblings;
mod special_files;
mod split;
mod target;
#[cfg(test)]
mod tests;
mod wanted;

use std::path::PathBuf;

use super::chosen_snapshot;
use crate::cost::Priority;
use crate::monitor::Monitor;
use crate::platform::FileTime;
use crate::repository::snapshots::{History, SnapshotChoice, StoredSnapshot};
use crate::repository::{Repository, Result};
use session::Session;

pub(crate) use backoff::Backoff;
pub(crate) use plan::compile_excludes;
pub(crate) use quote::{Consent, ConsentAnswer, Quote};
pub(crate) use report::Report;
pub(super) use split::comparison::is_identical;
pub(crate) use target::Target;

#[derive(Clone, Debug)]
pub(crate) struct Options {
    pub job: Option<String>,
    pub snapshot: SnapshotChoice,
    /// Paths relative to the source, or globs. An empty list selects everything.
    pub paths: Vec<PathBuf>,
    /// Patterns, as in a job's `exclude`.
    pub excludes: Vec<String>,
    pub target: Target,
    pub overwrite: bool,
    /// What has changed since then is not replaced. `None` where the plan follows the agreement at once.
    pub overwrite_agreed_at: Option<FileTime>,
    pub write_pointers: bool,
    pub dry_run: bool,
    pub priority: Priority,
    /// Stay until everything that is being rehydrated has been restored.
    pub wait: bool,
}

impl Options {
    /// For an attempt that may begin long after now.
    fn for_later(&self) -> Self {
        Self { overwrite_agreed_at: Some(self.overwrite_agreed_at.unwrap_or_else(FileTime::now)), ..self.clone() }
    }
}

pub(crate) fn run(
    repository: &Repository,
    options: &Options,
    consent: Consent<'_>,
    monitor: &Monitor,
) -> Result<Report> {
    if options.dry_run {
        preview::run(repository, options, consent, monitor)
    } else if repository.fallbacks().is_empty() {
        execute::run(repository, None, options, consent, monitor)
    } else {
        siblings::run(repository, options, consent, monitor)
    }
}

fn choose_snapshot<'a>(history: &'a History, options: &Options, monitor: &Monitor) -> Result<&'a StoredSnapshot> {
    chosen_snapshot::choose(history, options.job.as_deref(), &options.snapshot, monitor)
}
