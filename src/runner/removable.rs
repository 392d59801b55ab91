//! Whether the disk of a `removable` repository is there.
//!
//! An unplugged disk takes the folder's parent with it, or leaves an empty mount point on another disk. That looks
//! like a place for a new repository, and a repository made there would be a backup that nobody takes away.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::JobRun;
use crate::manifest::{Place, resolved};
use crate::platform::{self, owner, process};
use crate::repository::state::is_known_folder;

/// Mounts of the system itself, below which disks are mounted.
const SYSTEM_MOUNTS: [&str; 10] =
    ["/", "/home", "/media", "/opt", "/run", "/run/media", "/srv", "/tmp", "/usr", "/var"];

pub(super) enum Disk {
    Ready,
    /// The user allows a new repository. This folder above it must be created first, unless it exists.
    NeedsFolder(PathBuf),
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
pub(super) fn find_disk(job_run: &JobRun<'_>) -> Result<Disk> {
    let Place::Folder { path, removable: true } = &job_run.job.repositories[0].place else { return Ok(Disk::Ready) };
    let mount_point = separate_disk(job_run, path);
    tracing::debug!(?mount_point, "looked for the removable disk");
    if is_missing(path) || is_empty(path) {
        return find_disk_for_new_repository(job_run, path, mount_point);
    }
    if mount_point.is_none() && is_unplugged(job_run, path)? {
        let advice = ": what lies there is not on its disk; if it has moved for good, remove `removable`";
        return Ok(Disk::absent(path, advice));
    }
    Ok(Disk::Ready)
}

/// Decides whether a folder with nothing in it is the place for a new repository, or the sign of an absent disk.
fn find_disk_for_new_repository(job_run: &JobRun<'_>, path: &Path, mount_point: Option<PathBuf>) -> Result<Disk> {
    let parent = path.parent().unwrap_or(path);
    if is_unplugged(job_run, path)? || (is_missing(parent) && mount_point.is_none()) {
        return Ok(Disk::absent(path, ""));
    }
    if job_run.allow.new_repository {
        return Ok(Disk::NeedsFolder(parent.to_owned()));
    }
    if is_missing(parent) || is_known_folder(&job_run.manifest.state_dir, path) {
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

/// Notes where the disk is mounted, after a run has used it.
pub(super) fn remember_disk(job_run: &JobRun<'_>) -> io::Result<()> {
    let Place::Folder { path, removable: true } = &job_run.job.repositories[0].place else { return Ok(()) };
    let Some(point) = separate_disk(job_run, path) else { return Ok(()) };
    let note = mount_note(job_run, path);
    if read_note(&note).is_ok_and(|known| known.as_ref() == Some(&point)) {
        return Ok(());
    }
    write_note(&note, &point)
}

/// Whether the folder was on a disk before, and nothing is mounted in that disk's place now.
fn is_unplugged(job_run: &JobRun<'_>, folder: &Path) -> Result<bool> {
    let note = mount_note(job_run, folder);
    let known = read_note(&note).with_context(|| {
        format!("cannot tell whether the removable disk is mounted: cannot read {}", note.display())
    })?;
    let Some(known) = known else { return Ok(false) };
    let current = process::mount_point_of(&resolved(folder));
    Ok(known != current && known.starts_with(&current))
}

/// The mount point in the note. `None` means that no run has noted one.
fn read_note(note: &Path) -> io::Result<Option<PathBuf>> {
    match fs::read(note) {
        Ok(bytes) => Ok(Some(platform::os_path(&bytes).into())),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}

/// The note belongs to the state folder's owner even if root writes it, since that user's runs must read it.
fn write_note(note: &Path, mount_point: &Path) -> io::Result<()> {
    let folder = note.parent().unwrap_or(note);
    owner::create_folders(folder)?;
    let mut file = owner::temporary_file(folder)?;
    file.write_all(mount_point.as_os_str().as_encoded_bytes())?;
    file.persist(note)?;
    Ok(())
}

/// The file in the state folder that says where the folder's disk was last mounted.
fn mount_note(job_run: &JobRun<'_>, folder: &Path) -> PathBuf {
    let hash = xxhash_rust::xxh3::xxh3_64(folder.as_os_str().as_encoded_bytes());
    job_run.manifest.state_dir.join("mount-points").join(format!("{hash:016x}"))
}

/// The mount point of the folder's disk, unless the system, the source or the state folder is on that disk too.
fn separate_disk(job_run: &JobRun<'_>, folder: &Path) -> Option<PathBuf> {
    let point = process::mount_point_of(&resolved(folder));
    if SYSTEM_MOUNTS.iter().any(|system| point == Path::new(system)) {
        return None;
    }
    // A container's volume is a mount point even while the host has no disk in that place.
    let device = process::device_of(&point);
    let mut fixed = job_run.job.sources.paths().chain([Path::new("/"), &job_run.manifest.state_dir]);
    if fixed.any(|path| process::device_of(path) == device) {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_missing_note_counts_as_no_note() {
        let state = tempfile::tempdir().unwrap();
        let note = state.path().join("note");
        assert_eq!(read_note(&note).unwrap(), None);
        fs::create_dir(&note).unwrap();
        assert!(read_note(&note).is_err());
    }

    #[test]
    fn a_mount_point_that_is_not_utf_8_is_remembered() {
        let state = tempfile::tempdir().unwrap();
        let note = state.path().join("mount-points/note");
        let mount_point = PathBuf::from(platform::os_path(b"/media/caf\xe9"));
        write_note(&note, &mount_point).unwrap();
        assert_eq!(read_note(&note).unwrap(), Some(mount_point));
    }
}
