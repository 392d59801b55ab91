//! Checks that refuse a snapshot into the wrong repository.

use super::Options;
use crate::repository::snapshots::{History, StoredSnapshot};
use crate::repository::{CacheMode, Probe, Reader, Result, refuse};
use crate::source::Source;
use crate::source::scan::ScanEntry;

/// Pointers in the source lead into one repository. Starting afresh in another would leave them leading nowhere.
/// A sibling of that one can take their contents from it.
pub(super) fn same_repository(
    probe: &Probe<'_>,
    source: &Source,
    leads_to_sibling: impl Fn() -> bool,
    options: &Options,
) -> Result<()> {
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
    for (location, entry) in source.scan(None)? {
        if let ScanEntry::LonePointer(_) = entry {
            if leads_to_sibling() {
                break;
            }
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
