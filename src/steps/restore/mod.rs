//! The restore step.
//!
//! It plans without writing, has the cost accepted, and then reads each chunk once. A file takes its name only when
//! it is whole, verified and on disk, and nothing is reached through a symlink.

mod fetch;
mod files;
mod finish;
mod folders;
mod plan;
mod quote;
mod report;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context as _, Result, ensure};
use parking_lot::Mutex;

use crate::cost::Priority;
use crate::format::attributes::Record;
use crate::monitor::{Monitor, Severity};
use crate::platform::{self, Dir, FileTime};
use crate::repository::history::History;
use crate::repository::{self, Freshness, Repository};
use crate::store::ErrorKind;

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
    if stored.origin().is_some_and(|origin| !origin.complete) {
        monitor
            .notice(format!("snapshot {} is incomplete: some files could not be read when it was made", stored.name));
    }

    monitor.begin("planning");
    let report = Report { snapshot: stored.name.clone(), dry_run: options.dry_run, ..Report::default() };
    let context = Arc::new(Context {
        repository,
        options: options.clone(),
        umask: platform::umask(),
        report: Mutex::new(report),
    });
    let plan = plan::make(&context, stored)?;
    let mut fetcher = fetch::Fetcher::new(&context, settings, consent, &plan.files)?;
    if options.dry_run {
        return Ok(context.report.lock().clone());
    }

    let root = Arc::new(open_target(options)?);
    let folders = folders::create(&context, &root, plan.folders)?;
    fetcher.run(&root)?;
    monitor.begin("finishing");
    finish::run(&context, &root, plan.followers, &plan.files)?;
    finish::write_pointers(&context, &root, plan.pointers)?;
    folders::finish(&context, &root, folders)?;
    fetcher.delete_own_copies()?;
    Ok(context.report.lock().clone())
}

fn open_target(options: &Options) -> Result<Dir> {
    let (target, failed) = (&options.target, || format!("cannot open the target {}", options.target.display()));
    if !target.exists() {
        target.parent().map_or(Ok(()), std::fs::create_dir_all).with_context(failed)?;
        folders::create_root(target).with_context(failed)?;
    }
    let root = Dir::open(target).with_context(failed)?;
    // Two restores would use the same temporary names.
    let is_busy = matches!(root.file().try_lock(), Err(std::fs::TryLockError::WouldBlock));
    ensure!(!is_busy, "another restore is writing to {}", target.display());
    Ok(root)
}

/// What the parts of one restore share.
struct Context {
    repository: Arc<Repository>,
    options: Options,
    umask: u32,
    report: Mutex<Report>,
}

impl Context {
    fn monitor(&self) -> &Monitor {
        &self.repository.monitor
    }

    fn fail(&self, path: &[u8], cause: impl std::fmt::Display) {
        self.report.lock().failed += 1;
        self.monitor().problem(Severity::Failure, shown(path), format!("not restored: {cause:#}"));
    }

    /// A failure to write is one file's own, unless the disk is full.
    fn fail_to_write(&self, path: &[u8], error: std::io::Error) -> Result<()> {
        use std::io::ErrorKind::{AlreadyExists, QuotaExceeded, ReadOnlyFilesystem, StorageFull};
        match error.kind() {
            StorageFull | QuotaExceeded | ReadOnlyFilesystem => {
                return Err(error).with_context(|| format!("cannot write to {}", self.options.target.display()));
            }
            AlreadyExists => self.keep(path, "something took its name during the restore"),
            _ => self.fail(path, error),
        }
        Ok(())
    }

    fn keep(&self, path: &[u8], why: &str) {
        self.report.lock().kept += 1;
        self.monitor().problem(Severity::Incomplete, shown(path), format!("left as it is: {why}"));
    }

    fn note_attributes(&self, path: &[u8], outcome: std::io::Result<()>) {
        if let Err(error) = outcome {
            self.monitor().problem(
                Severity::Incomplete,
                shown(path),
                format!("restored without all its attributes: {error}"),
            );
        }
    }
}

fn shown(path: &[u8]) -> &[u8] {
    if path.is_empty() { b"." } else { path }
}

/// How a restored path should end up.
#[derive(Clone, serde::Serialize, serde::Deserialize)]
enum Wanted {
    Recorded(Record),
    /// All that Arius keeps, or all that is left where the attributes are lost.
    Bare {
        mode: u32,
        mtime: Option<FileTime>,
    },
}

impl Wanted {
    fn record(&self) -> Option<&Record> {
        match self {
            Self::Recorded(record) => Some(record),
            Self::Bare { .. } => None,
        }
    }

    fn apply(&self, file: &std::fs::File, may_have_acl: bool) -> std::io::Result<()> {
        match self {
            Self::Recorded(record) => record.attributes.apply(file, may_have_acl),
            Self::Bare { mode, mtime } => {
                platform::set_mode(file, *mode)?;
                mtime.map_or(Ok(()), |mtime| mtime.set_as_mtime(file))
            }
        }
    }
}
