//! Checks that refuse a snapshot of an unmounted, moved or shrunken source, or one into the wrong repository.

use super::{Options, Report, source_error};
use crate::format::path::{TreePath, TreePathBuf, escape, unescape};
use crate::format::snapshot::Origin;
use crate::monitor::printable;
use crate::repository::snapshots::{History, StoredSnapshot};
use crate::repository::{CacheMode, Probe, Reader, Result, refuse};
use crate::source::Source;
use crate::source::scan::ScanEntry;

/// Losing fewer files than this is never suspicious.
const MIN_LOST: u64 = 100;
const SHRINK_ADVICE: &str = "no snapshot was made; if this is as it should be, archive once with --allow-shrink";

/// Pointers in the source lead into one repository. Starting afresh in another would leave them leading nowhere.
pub(super) fn same_repository(probe: &Probe<'_>, source: &Source, options: &Options) -> Result<()> {
    probe.refuse_replacement()?;
    if !options.removes_local() || probe.is_known() {
        return Ok(());
    }
    // With the job's own history in it, this is the right repository, seen from a new state folder.
    if probe.exists() {
        let reader = probe.read(CacheMode::Stateless)?;
        if History::load(&reader)?.latest(&options.job).is_some() {
            return Ok(());
        }
    }
    for (location, entry) in source.scan(None).map_err(source_error)? {
        if let ScanEntry::LonePointer(_) = entry {
            refuse!(
                "{} is only a pointer, into a repository other than this one; check the manifest and the disk, \
                 or archive once with --allow-new-repository",
                location.path.display()
            );
        }
    }
    Ok(())
}

/// Arius knows nothing of jobs, and would take the latest snapshot of any of them for that of its own source.
pub(super) fn single_job_if_shared(reader: &Reader, history: &History, options: &Options) -> Result<()> {
    if !reader.settings.shared {
        return Ok(());
    }
    let mut origins = history.snapshots.iter().filter_map(StoredSnapshot::origin);
    if let Some(other) = origins.find(|origin| origin.job != options.job) {
        refuse!(
            "a repository shared with Arius holds one job, and this one has job {}; \
             if Arius no longer writes here, set shared-with-arius = false",
            other.job
        );
    }
    Ok(())
}

/// Two sources under one job's name would expire each other's snapshots.
pub(super) fn same_source(origin: Option<&Origin>, options: &Options) -> Result<()> {
    let Some(origin) = origin else { return Ok(()) };
    if options.allow_moved_source || is_of_this_source(origin, options) {
        return Ok(());
    }
    refuse!(
        "job {} last archived {} on {}, not {} on {}; give this job another name, or archive once with --allow-moved-source",
        options.job,
        printable(unescape(&origin.source)),
        origin.host,
        options.source.display(),
        options.host
    )
}

fn is_of_this_source(origin: &Origin, options: &Options) -> bool {
    origin.host == options.host && origin.source == options.source_text()
}

/// What a scan found out about mounts.
#[derive(Default)]
pub(super) struct Mounts {
    pub entered: Vec<TreePathBuf>,
    pub skipped: Vec<TreePathBuf>,
    /// Folders that could not be read, and so may hide a mount.
    pub unreadable: Vec<TreePathBuf>,
}

impl Mounts {
    /// The mounts that the new snapshot has files from, those that were carried over included.
    pub(super) fn for_snapshot(&self, origin: Option<&Origin>, options: &Options) -> Vec<String> {
        let mut carried_over = earlier_mounts(origin, options);
        carried_over.retain(|mount| lies_in_any(mount, &self.unreadable));
        self.entered.iter().chain(&carried_over).map(|mount| escape(mount).into_owned()).collect()
    }

    /// Whether an earlier mount is still there, or was not looked for.
    fn accounts_for(&self, mount: &TreePathBuf, options: &Options) -> bool {
        self.entered.contains(mount)
            || lies_in_any(mount, &self.skipped)
            || lies_in_any(mount, &self.unreadable)
            || options.excludes.excludes_folder_or_above(mount)
            || (options.excludes.one_file_system && !mount.is_root())
    }
}

fn lies_in_any(path: &TreePath, folders: &[TreePathBuf]) -> bool {
    folders.iter().any(|folder| path.starts_with(folder))
}

/// The previous snapshot's mounts. There are none if the host or the source's path has changed.
fn earlier_mounts(origin: Option<&Origin>, options: &Options) -> Vec<TreePathBuf> {
    match origin {
        Some(origin) if is_of_this_source(origin, options) => {
            origin.mounts.iter().map(|mount| unescape(mount).into()).collect()
        }
        _ => Vec::new(),
    }
}

/// A source that is not mounted looks just like one whose files were deleted.
pub(super) fn not_shrunk(
    previous: Option<&StoredSnapshot>,
    origin: Option<&Origin>,
    report: &Report,
    mounts: &Mounts,
    options: &Options,
) -> Result<()> {
    if options.allow_shrink {
        return Ok(());
    }
    let source = options.source.display();
    let has_read_no_file = report.files == report.carried_over;
    let should_have_files = match previous {
        Some(previous) => previous.snapshot.file_count > 0,
        // A first snapshot may consist of folders and links alone, but not of nothing.
        None => report.folders + report.symlinks + report.special_files == 0,
    };
    if has_read_no_file && should_have_files {
        let what = if report.complete { "is empty; is it mounted?" } else { "has no file that can be archived." };
        refuse!("the source {source} {what} So {SHRINK_ADVICE}");
    }
    for mount in earlier_mounts(origin, options) {
        if !mounts.accounts_for(&mount, options) {
            refuse!("nothing is mounted at {source}/{} any more, so {SHRINK_ADVICE}", mount.display());
        }
    }
    let before = previous.map_or(0, |stored| stored.snapshot.file_count);
    let after = report.files;
    let lost = before.saturating_sub(after);
    if lost >= MIN_LOST && lost as f64 > before as f64 * options.max_shrink {
        refuse!(
            "the source {source} has shrunk from {before} files to {after}, by more than max-shrink, so {SHRINK_ADVICE}"
        );
    }
    Ok(())
}
