//! The restore step.
//!
//! It plans without writing, has the cost accepted, and then reads each chunk once. A file takes its name only when
//! it is whole, verified and on disk, and nothing is reached through a symlink.

mod context;
mod downloads;
mod existing;
mod fetch;
mod files;
mod finish;
mod folders;
mod inspect;
mod limits;
mod plan;
mod pointers;
mod quote;
mod report;
mod wanted;

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context as _, Result, ensure};

use super::marks;
use crate::cost::Priority;
use crate::monitor::{Monitor, Severity};
use crate::platform::Dir;
use crate::repository::history::History;
use crate::repository::{self, Freshness, Repository};
use crate::store::ErrorKind;
use context::Context;
use downloads::Files;
use fetch::Fetcher;

pub use quote::{Consent, Quote};
pub use report::Report;

#[derive(Clone, Debug)]
pub struct Options {
    pub job: Option<String>,
    /// `latest`, or the start of a snapshot's name.
    pub snapshot: String,
    /// Relative to the source. None selects everything.
    pub paths: Vec<PathBuf>,
    pub target: PathBuf,
    pub overwrite: bool,
    pub write_pointers: bool,
    pub dry_run: bool,
    pub priority: Priority,
    /// Stay until everything that is being rehydrated has been restored.
    pub wait: bool,
}

pub fn run(
    repository: &repository::Options,
    options: &Options,
    consent: Consent<'_>,
    monitor: &Monitor,
) -> Result<Report> {
    match restore(repository, options, consent, monitor) {
        Err(error) if ErrorKind::of(&error) == Some(ErrorKind::Archived) => {
            let report = quote::bring_metadata_online(repository, options, consent, monitor)?;
            if report.pending_metadata > 0 {
                return Ok(report);
            }
            let spent = report.quote.map_or(0.0, |quote| quote.total());
            restore(
                repository,
                options,
                &|quote| consent(&Quote { spent: spent + quote.spent, ..quote.clone() }),
                monitor,
            )
        }
        outcome => outcome,
    }
}

fn restore(
    settings: &repository::Options,
    options: &Options,
    consent: Consent<'_>,
    monitor: &Monitor,
) -> Result<Report> {
    let repository =
        Repository::open(settings, monitor, if options.dry_run { Freshness::Traceless } else { Freshness::Cached })?;
    let history = History::load_with_trash(&repository)?;
    let stored = history.select(options.job.as_deref(), &options.snapshot)?;
    if options.snapshot.eq_ignore_ascii_case("latest") {
        for newer in history.unreadable.iter().filter(|other| other.trashed.is_none() && other.name > stored.name) {
            let message =
                format!("{}, so {} is restored, which may not be the latest", newer.damage.what(), stored.name);
            monitor.problem(Severity::Failure, &newer.damage.blob, message);
        }
    }
    if let Some(warning) = marks::unmarked_gaps(stored) {
        monitor.problem(Severity::Incomplete, ".", warning);
    }
    if !options.dry_run {
        super::repair::finish_for_restore(&repository, settings, stored)?;
    }

    monitor.begin("planning");
    let report = Report {
        snapshot: stored.name.clone(),
        complete: stored.origin().is_none_or(|origin| origin.complete),
        dry_run: options.dry_run,
        ..Report::default()
    };
    let context = Arc::new(Context::new(repository, options, report));
    let found_root = find_target(options)?;
    let plan = plan::make(&context, stored, found_root.clone())?;
    let mut fetcher = Fetcher::new(&context, settings, consent, &plan.files, 0.0)?;
    if options.dry_run {
        if let Some(root) = found_root {
            folders::create(&context, &root, plan.folders)?;
            existing::settle(&context, &root, plan.existing)?;
        }
        return Ok(context.conclude());
    }

    let root = Arc::new(open_target(options)?);
    let folders = folders::create(&context, &root, plan.folders)?;
    fetcher.run(&root)?;
    fetch_moved_contents(&context, settings, consent, &root, &plan.files, fetcher.spent)?;
    monitor.begin("finishing");
    existing::settle(&context, &root, plan.existing)?;
    finish::run(&context, &root, plan.followers, &plan.files)?;
    pointers::write(&context, &root, plan.pointers)?;
    folders::finish(&context, &root, folders)?;
    fetcher.delete_own_copies()?;
    Ok(context.conclude())
}

/// A restore takes no lock, so a cleanup may repack a tar between the plan and the download.
fn fetch_moved_contents(
    context: &Context,
    settings: &repository::Options,
    consent: Consent<'_>,
    root: &Arc<Dir>,
    planned: &Files,
    mut spent: f64,
) -> Result<()> {
    let mut moved = planned.moved(context)?;
    while let Some(files) = moved {
        let mut fetcher = Fetcher::new(context, settings, consent, &files, spent)?;
        fetcher.run(root)?;
        spent = fetcher.spent;
        moved = files.moved(context)?;
    }
    Ok(())
}

fn find_target(options: &Options) -> Result<Option<Arc<Dir>>> {
    match Dir::open(&options.target) {
        Ok(dir) => Ok(Some(Arc::new(dir))),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error).with_context(|| format!("cannot open the target {}", options.target.display())),
    }
}

fn open_target(options: &Options) -> Result<Dir> {
    let target = &options.target;
    let failed = || format!("cannot open the target {}", target.display());
    if !target.exists() {
        folders::create_root(target).with_context(failed)?;
    }
    let root = Dir::open(target).with_context(failed)?;
    // Two restores would use the same temporary names.
    let is_busy = matches!(root.file().try_lock(), Err(std::fs::TryLockError::WouldBlock));
    ensure!(!is_busy, "another restore is writing to {}", target.display());
    Ok(root)
}
