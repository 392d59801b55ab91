//! Bringing files back in place: which job some paths on disk belong to, and the restore that does it.

use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::cost::Priority;
use crate::format::path::TreePathBuf;
use crate::manifest::{Job, resolved};
use crate::platform;
use crate::repository::snapshots::SnapshotChoice;
use crate::steps::restore::{self, Target};

/// How long a file stays before `remove-local` takes it again.
pub(crate) const DEFAULT_KEEP: &str = "30d";

#[derive(Debug, thiserror::Error)]
pub(crate) enum PlaceError {
    #[error("{} lies in no source of {jobs}; give a path as it is on disk", path.display())]
    OutsideSources { path: PathBuf, jobs: String },
    #[error("the paths lie in the sources of different jobs; get those of one job at a time")]
    DifferentJobs,
    #[error("several jobs archive this; pick one with --job: {0}")]
    Ambiguous(String),
}

/// Paths on disk as one job's snapshots have them.
pub(crate) struct Places<'m> {
    pub job: &'m Job,
    pub paths: Vec<PathBuf>,
}

/// Finds the job among `jobs` whose sources hold all these absolute paths.
///
/// Of several, one that does not exclude them goes first, then one that removes files, then one that writes pointers,
/// and then the one whose source is the innermost.
pub(crate) fn find_job<'m>(jobs: &[&'m Job], paths: &[PathBuf]) -> Result<Places<'m>, PlaceError> {
    if let Some(path) = paths.iter().find(|path| jobs.iter().all(|job| place_in(job, path).is_none())) {
        let jobs = if let [only] = jobs { format!("job {}", only.name) } else { "any job".to_owned() };
        return Err(PlaceError::OutsideSources { path: path.clone(), jobs });
    }
    let mut candidates = Vec::new();
    for &job in jobs {
        if let Some(places) = paths.iter().map(|path| place_in(job, path)).collect::<Option<Vec<_>>>() {
            candidates.push(Candidate { rank: Rank::of(job, &places), job, places });
        }
    }
    let best = candidates.iter().map(|candidate| candidate.rank).max().ok_or(PlaceError::DifferentJobs)?;
    candidates.retain(|candidate| candidate.rank == best);
    let [Candidate { job, places, .. }] = candidates.as_slice() else {
        let names: Vec<_> = candidates.iter().map(|candidate| candidate.job.name.as_str()).collect();
        return Err(PlaceError::Ambiguous(names.join(", ")));
    };
    Ok(Places { job, paths: places.iter().map(|place| platform::os_path(place).into_owned()).collect() })
}

/// The options for a restore into the job's own sources. `paths` are as its snapshots have them.
pub(crate) fn options(job: &Job, snapshot: SnapshotChoice, paths: Vec<PathBuf>, keep: Duration) -> restore::Options {
    restore::Options {
        job: Some(job.name.clone()),
        snapshot,
        paths,
        excludes: Vec::new(),
        target: Target::InPlace { sources: job.sources.clone(), keep: job.removes_files().then_some(keep) },
        overwrite: false,
        overwrite_agreed_at: None,
        write_pointers: job.writes_pointers(),
        dry_run: false,
        priority: Priority::Standard,
        wait: false,
    }
}

struct Candidate<'m> {
    job: &'m Job,
    places: Vec<TreePathBuf>,
    rank: Rank,
}

/// The fields count in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    includes_all: bool,
    removes_files: bool,
    writes_pointers: bool,
    source_depth: usize,
}

impl Rank {
    fn of(job: &Job, places: &[TreePathBuf]) -> Self {
        let is_excluded = |place: &TreePathBuf| job.excludes.excludes_folder_or_above(place);
        let source = places.first().and_then(|place| job.sources.folder_holding(place));
        Self {
            includes_all: !places.iter().any(is_excluded),
            removes_files: job.removes_files(),
            writes_pointers: job.writes_pointers(),
            source_depth: source.map_or(0, |folder| resolved(&folder.path).components().count()),
        }
    }
}

/// Symlinks are followed on the way to the path. The path itself may be a symlink that was archived.
fn place_in(job: &Job, path: &Path) -> Option<TreePathBuf> {
    let beside = path.parent().zip(path.file_name()).map(|(folder, name)| resolved(folder).join(name));
    let as_archived = beside.and_then(|path| job.sources.snapshot_path(&path));
    as_archived.or_else(|| job.sources.snapshot_path(&resolved(path)))
}
