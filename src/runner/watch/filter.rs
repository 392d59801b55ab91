//! Which events in a source are changes, and which are excluded or our own doing.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use notify::EventKind;
use notify::event::{CreateKind, ModifyKind, RemoveKind, RenameMode};

use crate::clock::Stop;
use crate::format::pointer;
use crate::manifest::{Job, Manifest, resolved};
use crate::platform::{self, Kind, Stat};
use crate::runner::metrics;
use crate::source::{self, SourceFolder};

pub(super) struct Filter {
    /// The source, with no symlink in it.
    pub(super) root: PathBuf,
    folder: SourceFolder,
    job: Job,
    /// What this program writes to: the state folder, the folder repositories and the metrics file.
    own_paths: Vec<PathBuf>,
}

pub(super) enum EventClass<'p> {
    /// The event calls for no run.
    Ignored,
    /// Something changed at this path below the source.
    Change(&'p Path),
    /// A pointer appeared while the archive step ran. Even a job that writes none upgrades those of Arius 5.
    PointerWritten,
}

impl Filter {
    pub(super) fn new(manifest: &Manifest, job: &Job, folder: &SourceFolder) -> Self {
        let mut own_paths = manifest.own_folders(job);
        own_paths.extend(manifest.metrics_file.clone());
        let own_paths = own_paths.iter().map(|path| resolved(path)).collect();
        Self { root: resolved(&folder.path), folder: folder.clone(), job: job.clone(), own_paths }
    }

    pub(super) fn classify<'p>(&self, kind: EventKind, path: &'p Path, is_archiving: bool) -> EventClass<'p> {
        let Ok(relative) = path.strip_prefix(&self.root) else { return EventClass::Ignored };
        let is_dir = match kind {
            EventKind::Create(CreateKind::Folder) | EventKind::Remove(RemoveKind::Folder) => true,
            EventKind::Modify(ModifyKind::Name(_) | ModifyKind::Metadata(_)) => path.is_dir(),
            _ => false,
        };
        if self.ignores(path, is_dir) {
            return EventClass::Ignored;
        }
        if is_archiving {
            let is_pointer = source::is_pointer_name(name_of(path));
            let is_gone = matches!(kind, EventKind::Remove(_) | EventKind::Modify(ModifyKind::Name(RenameMode::From)));
            if is_pointer && !is_gone {
                return EventClass::PointerWritten;
            }
            if is_gone && !is_pointer && self.archive_step_may_remove(path) {
                return EventClass::Ignored;
            }
        }
        EventClass::Change(relative)
    }

    fn ignores(&self, path: &Path, is_dir: bool) -> bool {
        let name = name_of(path);
        self.own_paths.iter().any(|own| path.starts_with(own))
            || platform::is_temporary_name(name)
            || name.starts_with(metrics::TEMPORARY_PREFIX.as_bytes())
            || path
                .strip_prefix(&self.root)
                .is_ok_and(|relative| self.job.leaves_out(&self.folder.place_of(relative), is_dir))
    }

    /// The archive step removes only files that have a pointer.
    fn archive_step_may_remove(&self, path: &Path) -> bool {
        let mut pointer_path = path.as_os_str().to_owned();
        pointer_path.push(platform::os_name(pointer::SUFFIX));
        self.job.removes_files() && Path::new(&pointer_path).exists()
    }

    /// A number that changes when anything in the source does. Computing it opens no file.
    pub(super) fn fingerprint(self: &Arc<Self>, stop: &Stop) -> u64 {
        let filter = self.clone();
        let mut walk = ignore::WalkBuilder::new(&self.root);
        walk.standard_filters(false);
        walk.filter_entry(move |entry| {
            let is_dir = entry.file_type().is_some_and(|kind| kind.is_dir());
            !filter.ignores(entry.path(), is_dir)
        });
        let mut fingerprint = 0u64;
        for entry in walk.build() {
            if stop.check().is_err() {
                break;
            }
            let Ok(entry) = entry else { continue };
            // A sum does not depend on the order in which a folder lists its entries.
            fingerprint = fingerprint.wrapping_add(hash_entry(entry.path()));
        }
        fingerprint
    }
}

fn hash_entry(path: &Path) -> u64 {
    let mut hasher = DefaultHasher::new();
    path.hash(&mut hasher);
    if let Ok(stat) = Stat::of_path(path) {
        (stat.kind, stat.mode, stat.uid, stat.gid).hash(&mut hasher);
        // A folder's times are left out, since they also move with the entries that we ignore.
        if stat.kind != Kind::Folder {
            (stat.size, stat.mtime.seconds, stat.mtime.nanos, stat.ctime.seconds, stat.ctime.nanos).hash(&mut hasher);
        }
    }
    hasher.finish()
}

fn name_of(path: &Path) -> &[u8] {
    path.file_name().unwrap_or_default().as_encoded_bytes()
}
