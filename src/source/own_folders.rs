//! Recognises repositories and state folders inside a source.
//!
//! A path proves nothing, since a mount can show a folder anywhere. Nor does an inode number, since FUSE has its own.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use crate::platform::{self, Dir, Kind, Stat};

/// A folder that has all the names of one row is a repository or a state folder.
const TELLTALE_NAMES: [[&str; 2]; 3] =
    [["arius-run", ".arius-run"], ["filetrees", "snapshots"], ["journal.sqlite", "running"]];
/// No folder of ours lies deeper than this in its repository or state folder.
const DEEPEST_PART: usize = 4;
/// A folder with more children than this holds blobs, and no folder that matters.
const CHILDREN_SAMPLED: usize = 32;

/// Whether a folder is some repository or state folder, be it this manifest's or not.
pub fn is_repository_or_state(has_child: impl Fn(&str) -> bool) -> bool {
    TELLTALE_NAMES.iter().any(|names| names.iter().all(|name| has_child(name)))
}

/// The manifest's own repositories and state folder.
pub struct OwnFolders {
    paths: Vec<PathBuf>,
    identities: Vec<(u64, u64)>,
    /// One file under each folder inside them.
    samples: OnceLock<Vec<Sample>>,
}

#[derive(Clone)]
struct Sample {
    /// From the folder that it stands for.
    path: PathBuf,
    size: u64,
    modified: i64,
}

impl OwnFolders {
    pub fn new(paths: &[PathBuf]) -> Self {
        let stats = paths.iter().filter_map(|path| Dir::open(path).and_then(Stat::of).ok());
        let identities = stats.map(|stat| stat.identity()).collect();
        Self { paths: paths.to_vec(), identities, samples: OnceLock::new() }
    }

    pub fn has_identity(&self, stat: &Stat) -> bool {
        self.identities.contains(&stat.identity())
    }

    /// Tells a view of one of them from a copy: a file that is made in the original shows only in a view.
    pub fn has_view(&self, dir: &Dir) -> bool {
        let name = platform::temporary_name(&platform::random::<16>());
        self.paths.iter().filter_map(|path| Dir::open(path).ok()).any(|own| {
            let shows = own.create_file(&name).is_ok() && dir.stat(&name).is_ok();
            let _ = own.remove_file(&name);
            shows
        })
    }

    /// Whether a mount may show some folder inside them, such as `chunks`. A copy of that folder passes too.
    pub fn may_have_part(&self, dir: &Dir) -> bool {
        let samples = self.samples.get_or_init(|| {
            let mut samples = Vec::new();
            for path in &self.paths {
                sample_folders(path, 0, &mut samples);
            }
            samples
        });
        samples.iter().any(|sample| {
            let found = dir.stat(sample.path.as_os_str().as_encoded_bytes());
            found.is_ok_and(|stat| stat.size == sample.size && stat.mtime.seconds == sample.modified)
        })
    }
}

/// Adds a sample for `folder` and for each folder under it, and returns the first.
fn sample_folders(folder: &Path, depth: usize, samples: &mut Vec<Sample>) -> Option<Sample> {
    let dir = Dir::open(folder).ok()?;
    let mut own: Option<Sample> = None;
    for child in fs::read_dir(folder).ok()?.flatten().take(CHILDREN_SAMPLED) {
        let name = child.file_name();
        let Ok(stat) = dir.stat(name.as_encoded_bytes()) else { continue };
        let sample = match stat.kind {
            Kind::File => Some(Sample { path: name.into(), size: stat.size, modified: stat.mtime.seconds }),
            Kind::Folder if depth < DEEPEST_PART => {
                let inner = sample_folders(&child.path(), depth + 1, samples);
                inner.map(|inner| Sample { path: Path::new(&name).join(&inner.path), ..inner })
            }
            _ => None,
        };
        // The oldest file is the least likely to change during the run.
        own = own.into_iter().chain(sample).min_by_key(|sample| sample.modified);
    }
    samples.extend(own.clone());
    own
}
