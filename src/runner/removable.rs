//! Whether the disk of a `removable` repository is there.
//!
//! An unplugged disk takes the folder's parent with it, or leaves an empty mount point on another disk. That looks
//! like a place for a new repository, and a repository made there would be a backup that nobody takes away.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::Task;
use crate::manifest::{Place, resolved};
use crate::platform::{self, process};
use crate::repository::state::is_known_folder;

/// Mounts of the system itself, below which disks are mounted.
const SYSTEM_MOUNTS: [&str; 10] =
    ["/", "/home", "/media", "/opt", "/run", "/run/media", "/srv", "/tmp", "/usr", "/var"];

pub(super) enum Disk {
    Ready,
    /// The job is skipped.
    Absent {
        reason: String,
    },
}

impl Disk {
    fn absent(folder: &Path, advice: &str) -> Self {
        Self::Absent { reason: format!("the removable repository {} is absent{advice}", folder.display()) }
    }
}

/// Fails where going on would make a first repository on the wrong disk.
pub(super) fn find_disk(task: &Task<'_>) -> Result<Disk> {
    let Place::Folder { path, removable: true } = &task.job.repository.place else { return Ok(Disk::Ready) };
    let mount_point = separate_disk(task, path);
    tracing::debug!(?mount_point, "looked for the removable disk");
    if is_missing(path) || is_empty(path) {
        return find_disk_for_new_repository(task, path, mount_point);
    }
    if mount_point.is_none() && is_unplugged(task, path) {
        let advice = ": what lies there is not on its disk; if it has moved for good, remove `removable`";
        return Ok(Disk::absent(path, advice));
    }
    Ok(Disk::Ready)
}

/// Decides whether a folder with nothing in it is the place for a new repository, or the sign of an absent disk.
fn find_disk_for_new_repository(task: &Task<'_>, path: &Path, mount_point: Option<PathBuf>) -> Result<Disk> {
    let parent = path.parent().unwrap_or(path);
    if is_unplugged(task, path) || (is_missing(parent) && mount_point.is_none()) {
        return Ok(Disk::absent(path, ""));
    }
    if task.allow.new_repository {
        if !task.dry_run {
            fs::create_dir_all(parent).with_context(|| format!("cannot create {}", parent.display()))?;
        }
        return Ok(Disk::Ready);
    }
    if is_missing(parent) || is_known_folder(&task.manifest.state_dir, path) {
        let Some(point) = mount_point else { return Ok(Disk::absent(path, "")) };
        let advice =
            format!("; to make one on the disk at {}, archive once with --allow-new-repository", point.display());
        return Ok(Disk::absent(path, &advice));
    }
    if mount_point.is_none() {
        bail!(
            "the removable repository {} would be made on the disk of the system, the source or the state folder; \
             mount its own disk, or archive once with --allow-new-repository",
            path.display()
        );
    }
    Ok(Disk::Ready)
}

/// Notes where the disk is mounted, after a run has used it. If that fails, only `is_unplugged` knows less.
pub(super) fn remember_disk(task: &Task<'_>) {
    let Place::Folder { path, removable: true } = &task.job.repository.place else { return };
    let Some(point) = separate_disk(task, path) else { return };
    let note = mount_note(task, path);
    let text = point.as_os_str().as_encoded_bytes();
    if fs::read(&note).is_ok_and(|known| known == text) {
        return;
    }
    if platform::create_private_folders(note.parent().unwrap_or(&note)).is_ok() {
        let _ = fs::write(&note, text);
    }
}

/// Whether the folder was on a disk before, and nothing is mounted in that disk's place now.
fn is_unplugged(task: &Task<'_>, folder: &Path) -> bool {
    let Ok(known) = fs::read_to_string(mount_note(task, folder)) else { return false };
    let known = Path::new(&known);
    let current = process::mount_point_of(&resolved(folder));
    known != current && known.starts_with(&current)
}

/// The file in the state folder that says where the folder's disk was last mounted.
fn mount_note(task: &Task<'_>, folder: &Path) -> PathBuf {
    let hash = xxhash_rust::xxh3::xxh3_64(folder.as_os_str().as_encoded_bytes());
    task.manifest.state_dir.join("mount-points").join(format!("{hash:016x}"))
}

/// The mount point of the folder's disk, unless the system, the source or the state folder is on that disk too.
fn separate_disk(task: &Task<'_>, folder: &Path) -> Option<PathBuf> {
    let point = process::mount_point_of(&resolved(folder));
    if SYSTEM_MOUNTS.iter().any(|system| point == Path::new(system)) {
        return None;
    }
    // A container's volume is a mount point even while the host has no disk in that place.
    let device = process::device_of(&point);
    let fixed = [Path::new("/"), &task.job.source, &task.manifest.state_dir];
    if fixed.iter().any(|path| process::device_of(path) == device) {
        return None;
    }
    Some(point)
}

fn is_missing(path: &Path) -> bool {
    path.try_exists().is_ok_and(|exists| !exists)
}

fn is_empty(folder: &Path) -> bool {
    folder.read_dir().is_ok_and(|mut entries| entries.next().is_none())
}
