//! Whether the disk of a `removable` repository is there.
//!
//! An unplugged disk takes the folder's parent with it, or leaves an empty mount point on another disk. That looks
//! like a place for a new repository, and a repository made there would be a backup that nobody takes away.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::JobRun;
use crate::manifest::{Job, Manifest, Place, RepositorySpec, resolved};
use crate::platform::{self, owner, process};
use crate::repository::state::is_known_folder;

/// Mounts of the system itself, below which disks are mounted.
const SYSTEM_MOUNTS: [&str; 10] =
    ["/", "/home", "/media", "/opt", "/run", "/run/media", "/srv", "/tmp", "/usr", "/var"];

pub(super) enum Disk {
    Ready,
    /// The user allows a new repository. This folder above it must be created first, unless it exists.
    NeedsFolder(PathBuf),
    /// The repository is skipped.
    Absent {
        reason: String,
        /// A disk is mounted in its place, and lacks it. That may be the very disk, wiped.
        is_blank: bool,
    },
}

impl Disk {
    fn absent(folder: &Path, advice: &str) -> Self {
        let reason = format!("the removable repository {} is absent{advice}", folder.display());
        Self::Absent { reason, is_blank: false }
    }
}

/// Looks for the disks of one job's repositories, or of those of a copy.
#[derive(Clone, Copy)]
pub(super) struct Disks<'a> {
    pub(super) manifest: &'a Manifest,
    pub(super) job: Option<&'a Job>,
    pub(super) allow_new_repository: bool,
}

impl<'a> Disks<'a> {
    pub(super) fn of(job_run: &JobRun<'a>) -> Self {
        Self { manifest: job_run.manifest, job: Some(job_run.job), allow_new_repository: job_run.allow.new_repository }
    }

    /// Fails where going on would make a first repository on the wrong disk.
    pub(super) fn find(self, repository: &RepositorySpec) -> Result<Disk> {
        let Some(path) = removable_folder(repository) else { return Ok(Disk::Ready) };
        let mount_point = self.separate_disk(path);
        tracing::debug!(?mount_point, "looked for the removable disk");
        if is_missing(path) || is_empty(path) {
            return self.find_for_new_repository(path, mount_point);
        }
        if mount_point.is_none() && self.is_unplugged(path)? {
            let advice = ": what lies there is not on its disk; if it has moved for good, remove `removable`";
            return Ok(Disk::absent(path, advice));
        }
        Ok(Disk::Ready)
    }

    /// Notes where the disk is mounted, after a run has used it.
    pub(super) fn remember(self, repository: &RepositorySpec) {
        let Some(path) = removable_folder(repository) else { return };
        let Some(point) = self.separate_disk(path) else { return };
        let note = self.mount_note(path);
        if read_note(&note).is_ok_and(|known| known.as_ref() == Some(&point)) {
            return;
        }
        if let Err(error) = write_note(&note, &point) {
            // The backup is made. Without the note, later runs have only the other signs of an absent disk.
            tracing::warn!(%error, "cannot note where the removable disk is mounted");
        }
    }

    /// Decides whether a folder with nothing in it is the place for a new repository, or the sign of an absent disk.
    fn find_for_new_repository(self, path: &Path, mount_point: Option<PathBuf>) -> Result<Disk> {
        let parent = path.parent().unwrap_or(path);
        if self.is_unplugged(path)? || (is_missing(parent) && mount_point.is_none()) {
            return Ok(Disk::absent(path, ""));
        }
        // Where a sibling is on a disk of its own, the flag is meant for that, and not for a disk that is away.
        if self.allow_new_repository && (mount_point.is_some() || !self.has_mounted_sibling()) {
            return Ok(Disk::NeedsFolder(parent.to_owned()));
        }
        if is_missing(parent) || is_known_folder(&self.manifest.state_dir, path) {
            let Some(point) = mount_point else { return Ok(Disk::absent(path, "")) };
            let reason = format!(
                "the removable repository {} is absent; \
                 to make one on the disk at {}, archive once with --allow-new-repository",
                path.display(),
                point.display()
            );
            return Ok(Disk::Absent { reason, is_blank: true });
        }
        if mount_point.is_some() {
            return Ok(Disk::Ready);
        }
        let advice = "would be made on the disk of the system, the source or the state folder; \
                      mount its own disk, or archive once with --allow-new-repository";
        // Of two disks in rotation, one is away when the job first runs.
        if self.job.is_some_and(Job::has_siblings) {
            return Ok(Disk::absent(path, &format!(", and {advice}")));
        }
        bail!("the removable repository {} {advice}", path.display())
    }

    fn has_mounted_sibling(self) -> bool {
        let repositories = self.job.iter().flat_map(|job| &job.repositories);
        repositories.filter_map(removable_folder).any(|folder| self.separate_disk(folder).is_some())
    }

    /// Whether the folder was on a disk before, and nothing is mounted in that disk's place now.
    fn is_unplugged(self, folder: &Path) -> Result<bool> {
        let note = self.mount_note(folder);
        let known = read_note(&note).with_context(|| {
            format!("cannot tell whether the removable disk is mounted: cannot read {}", note.display())
        })?;
        let Some(known) = known else { return Ok(false) };
        let current = process::mount_point_of(&resolved(folder));
        Ok(known != current && known.starts_with(&current))
    }

    /// The file in the state folder that says where the folder's disk was last mounted.
    fn mount_note(self, folder: &Path) -> PathBuf {
        let hash = xxhash_rust::xxh3::xxh3_64(folder.as_os_str().as_encoded_bytes());
        self.manifest.state_dir.join("mount-points").join(format!("{hash:016x}"))
    }

    /// The mount point of the folder's disk, unless the system, the source or the state folder is on that disk too.
    fn separate_disk(self, folder: &Path) -> Option<PathBuf> {
        let point = process::mount_point_of(&resolved(folder));
        if SYSTEM_MOUNTS.iter().any(|system| point == Path::new(system)) {
            return None;
        }
        // A container's volume is a mount point even while the host has no disk in that place.
        let device = process::device_of(&point);
        let sources = self.job.iter().flat_map(|job| job.sources.paths());
        let mut fixed = sources.chain([Path::new("/"), &self.manifest.state_dir]);
        if fixed.any(|path| process::device_of(path) == device) {
            return None;
        }
        Some(point)
    }
}

pub(super) fn removable_folder(repository: &RepositorySpec) -> Option<&Path> {
    match &repository.place {
        Place::Folder { path, removable: true } => Some(path),
        _ => None,
    }
}

pub(super) fn create_parent(parent: &Path) -> Result<()> {
    fs::create_dir_all(parent).with_context(|| format!("cannot create {}", parent.display()))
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
    platform::persist(file, note)?;
    Ok(())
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
