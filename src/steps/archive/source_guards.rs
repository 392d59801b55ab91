//! Checks that refuse a snapshot if any one of its sources is unmounted, moved, shrunken or dropped.

use super::Options;
use super::context::RunContext;
use super::recorder::Recorder;
use super::source_totals::FolderTotals;
use crate::format::path::{TreePath, TreePathBuf, escape, unescape};
use crate::format::snapshot::{NamedSource, Origin};
use crate::monitor::printable;
use crate::repository::snapshots::StoredSnapshot;
use crate::repository::{Result, refuse};
use crate::source::{SourceFolder, Sources};

/// Losing fewer files, or bytes of output, than this is never suspicious.
const MIN_LOST: u64 = 100;
const SHRINK_ADVICE: &str = "no snapshot was made; if this is as it should be, archive once with --allow-shrink";

/// Two sources under one job's name would expire each other's snapshots. A table may gain a source freely.
pub(super) fn same_sources(origin: Option<&Origin>, options: &Options) -> Result<()> {
    let Some(origin) = origin else { return Ok(()) };
    if !options.allow_moved_source && has_moved(origin, options) {
        refuse!(
            "job {} last archived {} on {}, not {} on {}; give this job another name, or archive once with --allow-moved-source",
            options.job,
            printable(unescape(&origin.source)),
            origin.host,
            options.sources,
            options.host
        );
    }
    if !options.allow_shrink
        && let Some(dropped) = origin.sources.iter().find(|earlier| is_dropped(earlier, &options.sources))
    {
        refuse!(
            "job {} no longer has its source {}, so {SHRINK_ADVICE}",
            options.job,
            printable(unescape(&dropped.name))
        );
    }
    Ok(())
}

fn has_moved(origin: &Origin, options: &Options) -> bool {
    let sources = &options.sources;
    if origin.host != options.host {
        return true;
    }
    if origin.sources.is_empty() || !sources.is_table() {
        return origin.source != sources.recorded_text();
    }
    origin.sources.iter().any(|earlier| !is_in_place(earlier, sources) && !is_dropped(earlier, sources))
}

fn has_name(earlier: &NamedSource, name: &TreePath) -> bool {
    earlier.name == escape(name)
}

fn has_path(earlier: &NamedSource, folder: &SourceFolder) -> bool {
    earlier.path == Some(folder.recorded_path())
}

fn names_a_command(earlier: &NamedSource, sources: &Sources) -> bool {
    sources.commands().iter().any(|command| has_name(earlier, &command.name))
}

/// A command may change, since no snapshot records its arguments.
fn is_in_place(earlier: &NamedSource, sources: &Sources) -> bool {
    if earlier.path.is_none() {
        return names_a_command(earlier, sources);
    }
    sources.folders().iter().any(|folder| has_name(earlier, &folder.top) && has_path(earlier, folder))
}

/// Whether the job has neither the source's name nor its folder any more.
fn is_dropped(earlier: &NamedSource, sources: &Sources) -> bool {
    let has_folder = sources.folders().iter().any(|folder| has_name(earlier, &folder.top) || has_path(earlier, folder));
    !has_folder && !names_a_command(earlier, sources)
}

/// The hash cache goes by the paths in a snapshot, and a name that now leads to another folder has other files.
pub(super) fn forget_hashes_of_moved(context: &RunContext, origin: Option<&Origin>) {
    let Some(origin) = origin else { return };
    for folder in context.options.sources.folders() {
        if origin.sources.iter().any(|earlier| has_name(earlier, &folder.top) && !has_path(earlier, folder)) {
            let top = folder.key();
            context.hash_cache.prune(&top, Some(&top.end()), &[]);
        }
    }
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
        let is_whole_source = options.sources.folders().iter().any(|folder| folder.top == *mount);
        self.entered.contains(mount)
            || lies_in_any(mount, &self.skipped)
            || lies_in_any(mount, &self.unreadable)
            || options.excludes.excludes_folder_or_above(mount)
            || (options.excludes.one_file_system && !is_whole_source)
    }
}

fn lies_in_any(path: &TreePath, folders: &[TreePathBuf]) -> bool {
    folders.iter().any(|folder| path.starts_with(folder))
}

/// The previous snapshot's mounts that lie in today's sources, at the paths that the new snapshot has for them.
fn earlier_mounts(origin: Option<&Origin>, options: &Options) -> Vec<TreePathBuf> {
    let mut mounts = Vec::new();
    let Some(origin) = origin.filter(|origin| origin.host == options.host) else { return mounts };
    let earlier_sources = Sources::folders_of(origin);
    for mount in &origin.mounts {
        let mount = TreePathBuf::from(unescape(mount));
        let Some(earlier) = earlier_sources.folder_holding(&mount) else { continue };
        if let Some(folder) = successor_of(earlier, &options.sources) {
            mounts.push(folder.place_of(&earlier.relative_path(&mount)));
        }
    }
    mounts
}

/// The source that has the same folder on disk, under the same name if there are several.
fn successor_of<'a>(earlier: &SourceFolder, sources: &'a Sources) -> Option<&'a SourceFolder> {
    let with_same_path = sources.folders().iter().filter(|folder| folder.path == earlier.path);
    with_same_path.max_by_key(|folder| folder.top == earlier.top)
}

/// A source that is not mounted looks just like one whose files were deleted.
pub(super) fn not_shrunk(
    previous: Option<&StoredSnapshot>,
    origin: Option<&Origin>,
    recorder: &Recorder,
    mounts: &Mounts,
    options: &Options,
) -> Result<()> {
    if options.allow_shrink {
        return Ok(());
    }
    let sources = &options.sources;
    let by_folder = || sources.folders().iter().zip(recorder.source_totals.by_folder());
    for (folder, totals) in by_folder() {
        if seems_empty(totals, files_before(previous, folder)) {
            let is_complete = recorder.report.complete;
            let what = if is_complete { "is empty; is it mounted?" } else { "has no file that can be archived." };
            refuse!("the source {} {what} So {SHRINK_ADVICE}", folder.path.display());
        }
    }
    for mount in earlier_mounts(origin, options) {
        if !mounts.accounts_for(&mount, options) {
            let path = sources.disk_path(&mount).unwrap_or_default();
            refuse!(
                "nothing is mounted at {} any more, so {SHRINK_ADVICE}",
                printable(path.as_os_str().as_encoded_bytes())
            );
        }
    }
    for (folder, totals) in by_folder() {
        let before = files_before(previous, folder).unwrap_or(0);
        kept_enough_files(&folder.path.display(), before, totals.files, options)?;
    }
    // This also covers a single source that has become a table of other folders.
    let before = previous.map_or(0, |stored| stored.snapshot.file_count);
    kept_enough_files(sources, before, recorder.report.files, options)
}

/// How many files the latest snapshot has from this source. `None` if the source is new.
fn files_before(previous: Option<&StoredSnapshot>, folder: &SourceFolder) -> Option<u64> {
    let previous = previous?;
    let Some(origin) = previous.origin().filter(|origin| !origin.sources.is_empty()) else {
        let has_same_path = previous.origin().is_some_and(|origin| origin.source == folder.recorded_path());
        return (folder.top.is_root() || has_same_path).then_some(previous.snapshot.file_count);
    };
    let by_path = origin.sources.iter().filter(|earlier| has_path(earlier, folder));
    let by_name = origin.sources.iter().find(|earlier| has_name(earlier, &folder.top));
    let earlier = by_path.max_by_key(|earlier| has_name(earlier, &folder.top)).or(by_name)?;
    Some(earlier.files)
}

fn seems_empty(totals: &FolderTotals, files_before: Option<u64>) -> bool {
    match files_before {
        Some(before) => before > 0 && totals.files == totals.carried_over,
        // A new source may consist of folders and links alone, but not of nothing.
        None => totals.entries == 0,
    }
}

/// Compares counts of files, or the bytes of a command's output.
pub(super) fn has_shrunk(before: u64, after: u64, options: &Options) -> bool {
    let lost = before.saturating_sub(after);
    lost >= MIN_LOST && lost as f64 > before as f64 * options.max_shrink
}

fn kept_enough_files(source: &dyn std::fmt::Display, before: u64, after: u64, options: &Options) -> Result<()> {
    if has_shrunk(before, after, options) {
        refuse!(
            "the source {source} has shrunk from {before} files to {after}, by more than max-shrink, so {SHRINK_ADVICE}"
        );
    }
    Ok(())
}
