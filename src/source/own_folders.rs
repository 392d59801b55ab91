//! Recognises repositories and state folders inside a source.
//!
//! A path proves nothing, since a mount can show a folder anywhere. Nor does an inode number, since FUSE has its own.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use crate::platform::{self, Dir, FileId, Kind, Stat};

/// A folder that has both names of one pair is a repository or a state folder.
const IDENTIFYING_NAMES: [[&str; 2]; 3] =
    [["arius-run", ".arius-run"], ["filetrees", "snapshots"], ["journal.sqlite", "running"]];
/// No folder of ours lies deeper than this in its repository or state folder.
const MAX_SAMPLE_DEPTH: usize = 4;
/// A folder with more children than this holds blobs, and no folder that matters.
const MAX_CHILDREN_SAMPLED: usize = 32;

/// Whether a folder is a repository or a state folder, of this manifest or of any other.
pub(super) fn is_repository_or_state(has_child: impl Fn(&str) -> bool) -> bool {
    IDENTIFYING_NAMES.iter().any(|[first, second]| has_child(first) && has_child(second))
}

/// The manifest's own repositories and state folder.
pub(super) struct OwnFolders {
    paths: Vec<PathBuf>,
    ids: Vec<FileId>,
    /// One file for each folder inside them. They are collected on first use.
    samples: OnceLock<Vec<SampleFile>>,
}

/// A file by which a folder above it can be recognised.
#[derive(Clone)]
struct SampleFile {
    /// Relative to that folder.
    path: PathBuf,
    size: u64,
    mtime_seconds: i64,
}

impl OwnFolders {
    pub(crate) fn new(paths: &[PathBuf]) -> Self {
        let mut ids = Vec::new();
        for path in paths {
            if let Ok(stat) = Dir::open(path).and_then(Stat::of) {
                ids.push(stat.id());
            }
        }
        Self { paths: paths.to_vec(), ids, samples: OnceLock::new() }
    }

    pub(crate) fn contains(&self, folder: FileId) -> bool {
        self.ids.contains(&folder)
    }

    /// Whether `dir` is a mounted view of one of the folders. It writes a file there, which only a view shows.
    pub(crate) fn is_mounted_at(&self, dir: &Dir) -> bool {
        let probe = platform::partial_name(&platform::random::<16>());
        for path in &self.paths {
            let Ok(own) = Dir::open(path) else { continue };
            let is_visible = own.create_file(&probe).is_ok() && dir.stat(&probe).is_ok();
            let _ = own.remove_file(&probe);
            if is_visible {
                return true;
            }
        }
        false
    }

    /// Guesses what [`Self::is_mounted_at`] would say, without a write. A view shows the folder's own change time,
    /// and a copy has a later one. A file system's snapshot passes too, so no stored snapshot may depend on this.
    pub(crate) fn seems_mounted_at(&self, folder: &Stat) -> bool {
        for path in &self.paths {
            if let Ok(own) = Dir::open(path).and_then(Stat::of)
                && own.ctime == folder.ctime
                && own.mtime == folder.mtime
            {
                return true;
            }
        }
        false
    }

    /// Whether `dir` may be a view of some folder inside them, such as `chunks`. A copy of that folder passes too.
    pub(crate) fn subfolder_may_be_mounted_at(&self, dir: &Dir) -> bool {
        let samples = self.samples.get_or_init(|| self.collect_samples());
        samples.iter().any(|sample| sample.is_in(dir))
    }

    fn collect_samples(&self) -> Vec<SampleFile> {
        let mut samples = Vec::new();
        for path in &self.paths {
            sample_folder(path, 0, &mut samples);
        }
        samples
    }
}

impl SampleFile {
    fn is_in(&self, dir: &Dir) -> bool {
        let found = dir.stat(&platform::path_bytes(&self.path));
        found.is_ok_and(|stat| stat.size == self.size && stat.mtime.seconds == self.mtime_seconds)
    }
}

/// Adds a sample for each folder under `folder`, and then for `folder` itself. Returns that last one.
fn sample_folder(folder: &Path, depth: usize, samples: &mut Vec<SampleFile>) -> Option<SampleFile> {
    let dir = Dir::open(folder).ok()?;
    let children = fs::read_dir(folder).ok()?;
    // The oldest file is the least likely to change during the run.
    let mut oldest: Option<SampleFile> = None;
    for child in children.flatten().take(MAX_CHILDREN_SAMPLED) {
        let name = PathBuf::from(child.file_name());
        let Ok(stat) = dir.stat(&platform::path_bytes(&name)) else { continue };
        let sample = match stat.kind {
            Kind::File => SampleFile { path: name, size: stat.size, mtime_seconds: stat.mtime.seconds },
            Kind::Folder if depth < MAX_SAMPLE_DEPTH => {
                let Some(inner) = sample_folder(&child.path(), depth + 1, samples) else { continue };
                SampleFile { path: name.join(&inner.path), ..inner }
            }
            _ => continue,
        };
        if oldest.as_ref().is_none_or(|oldest| sample.mtime_seconds < oldest.mtime_seconds) {
            oldest = Some(sample);
        }
    }
    let oldest = oldest?;
    samples.push(oldest.clone());
    Some(oldest)
}
