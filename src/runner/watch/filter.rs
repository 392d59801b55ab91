//! Which happenings in a source are changes, and which are excluded or our own doing.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use notify::EventKind;
use notify::event::{CreateKind, ModifyKind, RemoveKind, RenameMode};

use crate::clock::Stop;
use crate::manifest::{Job, Manifest, resolved};
use crate::runner::metrics;
use crate::{platform, source};

/// Past this many, changed paths go unnamed. The run still finds them by their sizes and times.
pub(super) const MAX_PATHS: usize = 100_000;

pub(super) struct Filter {
    /// The source, with no symlink in it.
    pub root: PathBuf,
    job: Job,
    ours: Vec<PathBuf>,
}

pub(super) enum Happening<'p> {
    /// At this path below the source.
    Change(&'p Path),
    /// A pointer appeared while the archive step ran. Even a job that writes none upgrades those of Arius 5.
    PointerArrived,
}

impl Filter {
    pub fn new(manifest: &Manifest, job: &Job) -> Self {
        let ours = manifest.leave_out(job).iter().chain(&manifest.metrics_file).map(|path| resolved(path)).collect();
        Self { root: resolved(&job.source), job: job.clone(), ours }
    }

    /// `None` if an event of this kind at this path calls for no run.
    pub fn judge<'p>(&self, kind: EventKind, path: &'p Path, archiving: bool) -> Option<Happening<'p>> {
        let relative = path.strip_prefix(&self.root).ok()?;
        let is_dir = || match kind {
            EventKind::Create(CreateKind::Folder) | EventKind::Remove(RemoveKind::Folder) => true,
            EventKind::Modify(ModifyKind::Name(_) | ModifyKind::Metadata(_)) => path.is_dir(),
            _ => false,
        };
        let is_departure = matches!(kind, EventKind::Remove(_) | EventKind::Modify(ModifyKind::Name(RenameMode::From)));
        match (source::is_pointer_name(name_of(path)), is_departure) {
            _ if self.ignores(path, is_dir()) => None,
            (true, false) if archiving => Some(Happening::PointerArrived),
            (false, true) if archiving && self.is_for_removal(path) => None,
            _ => Some(Happening::Change(relative)),
        }
    }

    fn ignores(&self, path: &Path, is_dir: bool) -> bool {
        let name = name_of(path);
        self.ours.iter().any(|ours| path.starts_with(ours))
            || platform::is_temporary_name(name)
            || name.starts_with(metrics::TEMPORARY_PREFIX.as_bytes())
            || path.strip_prefix(&self.root).is_ok_and(|relative| self.job.leaves_out(relative, is_dir))
    }

    /// The archive step removes only files that have a pointer.
    fn is_for_removal(&self, path: &Path) -> bool {
        let mut pointer = path.as_os_str().to_owned();
        pointer.push(std::ffi::OsStr::from_bytes(crate::format::pointer::SUFFIX));
        self.job.removes_files() && Path::new(&pointer).exists()
    }

    /// A number that moves when anything in the source does. It opens no file.
    pub fn fingerprint(self: &Arc<Self>, stop: &Stop) -> u64 {
        let filter = self.clone();
        let mut walk = ignore::WalkBuilder::new(&self.root);
        walk.standard_filters(false).filter_entry(move |entry| {
            !filter.ignores(entry.path(), entry.file_type().is_some_and(|kind| kind.is_dir()))
        });
        let hashes = walk.build().take_while(|_| stop.check().is_ok()).flatten().map(|entry| {
            let mut hasher = DefaultHasher::new();
            entry.path().hash(&mut hasher);
            if let Ok(stat) = entry.metadata() {
                (stat.mode(), stat.uid(), stat.gid()).hash(&mut hasher);
                // A folder's times move with the entries that we ignore.
                if !stat.is_dir() {
                    (stat.size(), stat.mtime(), stat.mtime_nsec(), stat.ctime(), stat.ctime_nsec()).hash(&mut hasher);
                }
            }
            hasher.finish()
        });
        hashes.fold(0, u64::wrapping_add)
    }
}

fn name_of(path: &Path) -> &[u8] {
    path.file_name().unwrap_or_default().as_encoded_bytes()
}
