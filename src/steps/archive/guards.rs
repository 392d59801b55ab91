//! Refusals that keep an accident from being recorded as the truth.

use anyhow::{Result, bail, ensure};

use super::{Options, Report};
use crate::format::path::{escape, is_within, unescape};
use crate::format::snapshot::Origin;
use crate::monitor::printable;
use crate::repository::history::{History, Stored};
use crate::repository::{Freshness, Probe, Repository};
use crate::source::scan::{Found, Source};

/// Losing fewer files than this is never suspicious.
const FEWEST_LOST: u64 = 100;

pub fn same_repository(probe: &Probe<'_>, source: &Source, options: &Options) -> Result<()> {
    probe.refuse_replacement()?;
    if !options.removes_local() || probe.is_familiar() {
        return Ok(());
    }
    // With the job's own history in it, this is the right repository, seen from a new state folder.
    if probe.exists() && History::load(&*probe.read(Freshness::Traceless)?)?.latest(&options.job).is_some() {
        return Ok(());
    }
    match source.scan(None)?.find(|(_, found)| matches!(found, Found::LonePointer(_))) {
        Some((location, _)) => bail!(
            "{} is only a pointer, into a repository other than this one; check the manifest and the disk, \
             or archive once with --allow-new-repository",
            printable(location.path)
        ),
        None => Ok(()),
    }
}

pub fn single_job_if_shared(repository: &Repository, history: &History, options: &Options) -> Result<()> {
    let mut origins = history.snapshots.iter().filter_map(Stored::origin);
    match origins.find(|origin| repository.settings.shared && origin.job != options.job) {
        Some(other) => bail!(
            "a repository shared with Arius holds one job, and this one has job {}; \
             if Arius no longer writes here, set shared-with-arius = false",
            other.job
        ),
        None => Ok(()),
    }
}

pub fn same_source(origin: Option<&Origin>, options: &Options) -> Result<()> {
    let Some(origin) = origin else { return Ok(()) };
    ensure!(
        options.allow_moved_source || (&origin.host, &origin.source) == (&options.host, &options.source_text()),
        "job {} last archived {} on {}, not {} on {}; give this job another name, or archive once with --allow-moved-source",
        options.job,
        printable(unescape(&origin.source)),
        origin.host,
        options.source.display(),
        options.host
    );
    Ok(())
}

/// What a scan found out about mounts. Paths are relative to the source.
#[derive(Default)]
pub struct Mounts {
    pub entered: Vec<Vec<u8>>,
    pub skipped: Vec<Vec<u8>>,
    /// Folders that could not be read, and so may hide a mount.
    pub unreadable: Vec<Vec<u8>>,
}

impl Mounts {
    /// The mounts that the new snapshot has files from, those that were carried over included.
    pub fn for_snapshot(&self, origin: Option<&Origin>, options: &Options) -> Vec<String> {
        let is_hidden = |mount: &Vec<u8>| self.unreadable.iter().any(|folder| is_within(mount, folder));
        let carried = earlier_mounts(origin, options).filter(is_hidden);
        self.entered.iter().cloned().chain(carried).map(|mount| escape(&mount).into_owned()).collect()
    }
}

fn earlier_mounts<'a>(origin: Option<&'a Origin>, options: &Options) -> impl Iterator<Item = Vec<u8>> + use<'a> {
    let unmoved = origin.filter(|old| old.source == options.source_text() && old.host == options.host);
    unmoved.into_iter().flat_map(|old| &old.mounts).map(|mount| unescape(mount))
}

/// A source that is not mounted looks just like one whose files were deleted.
pub fn not_shrunk(
    previous: Option<&Stored>,
    origin: Option<&Origin>,
    report: &Report,
    mounts: &Mounts,
    options: &Options,
) -> Result<()> {
    const ADVICE: &str = "no snapshot was made; if this is as it should be, archive once with --allow-shrink";
    if options.allow_shrink {
        return Ok(());
    }
    let source = options.source.display();
    let before = previous.map(|stored| stored.snapshot.file_count);
    let has_entries = report.folders + report.symlinks + report.special_files > 0;
    if report.files == report.carried_over && before.map_or(!has_entries, |before| before > 0) {
        let what = if report.complete { "is empty; is it mounted?" } else { "has no file that can be archived." };
        bail!("the source {source} {what} So {ADVICE}");
    }
    let is_accounted_for = |mount: &[u8]| {
        mounts.entered.iter().any(|entered| entered == mount)
            || mounts.skipped.iter().chain(&mounts.unreadable).any(|folder| is_within(mount, folder))
            || options.excludes.excludes_folder_or_above(mount)
            || options.excludes.one_file_system && !mount.is_empty()
    };
    if let Some(mount) = earlier_mounts(origin, options).find(|mount| !is_accounted_for(mount)) {
        bail!("nothing is mounted at {source}/{} any more, so {ADVICE}", printable(mount));
    }
    let before = before.unwrap_or(0);
    let lost = before.saturating_sub(report.files);
    ensure!(
        lost < FEWEST_LOST || lost as f64 <= before as f64 * options.max_shrink,
        "the source {source} has shrunk from {before} files to {}, by more than max-shrink, so {ADVICE}",
        report.files
    );
    Ok(())
}
