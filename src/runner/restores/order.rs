//! What a person has asked to have restored, and where that may be written.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::cost::Priority;
use crate::format::path::TreePathBuf;
use crate::format::pointer;
use crate::format::unicode::composed_text;
use crate::manifest::{Job, Manifest, resolved};
use crate::monitor::printable;
use crate::platform;
use crate::repository::{Context, Result, refuse};

const MAX_NAME_BYTES: usize = 255;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Order {
    pub(crate) job: String,
    pub(crate) repository: String,
    /// A whole name, so that a restore that takes hours stays with one snapshot.
    pub(crate) snapshot: String,
    pub(crate) paths: Vec<TreePathBuf>,
    pub(crate) destination: Destination,
    pub(crate) priority: Priority,
}

/// It holds no path, so no order leads outside the job's source or the manifest's `restore-to`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Destination {
    /// In the source, where nothing is in the way.
    InPlace,
    /// In the source, in place of files that differ.
    Replacing,
    NewFolder {
        name: String,
    },
}

impl Order {
    /// Such an order carries on where the other left off, and may use the folder that the other made.
    pub(super) fn has_same_files_and_place(&self, other: &Self) -> bool {
        *self == Self { priority: self.priority, ..other.clone() }
    }
}

/// Where a job's new folders are made. `None` if there is no such place.
pub(crate) fn new_folder_parent<'a>(manifest: &'a Manifest, job: &'a Job) -> Option<&'a Path> {
    if let Some(folder) = manifest.restore_to() {
        return Some(folder);
    }
    // In the source of a job that removes files, the next run would take them away again.
    job.sources.single_path().filter(|_| !job.removes_files())
}

/// The path of a new folder, which may exist by now.
pub(super) fn new_folder(manifest: &Manifest, job: &Job, name: &str) -> Result<PathBuf> {
    let Some(parent) = new_folder_parent(manifest, job) else {
        refuse!("this backup has no place for new folders; set `restore-to` in the manifest's [web] table");
    };
    let is_one_name = !["", ".", ".."].contains(&name) && !name.contains('/') && printable(name) == name;
    if !is_one_name || name.len() > MAX_NAME_BYTES {
        refuse!("a folder's name is 1 to {MAX_NAME_BYTES} bytes long, and has no slash or control character");
    }
    let folder = parent.join(name);
    if folder.is_symlink() {
        refuse!("{} is a link to another place; choose another name", folder.display());
    }
    Ok(folder)
}

/// Fails if the name is taken. The source is never created, since its disk may not be mounted.
pub(super) fn create_new_folder(manifest: &Manifest, job: &Job, name: &str) -> Result<()> {
    let folder = new_folder(manifest, job, name)?;
    if let Some(parent) = manifest.restore_to()
        && !parent.exists()
    {
        fs::create_dir(parent).with_context(|| format!("cannot create {}", parent.display()))?;
    }
    match platform::create_folder_with_mode(&folder, 0o777) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
            refuse!("{} exists already; choose another name", folder.display())
        }
        created => created.with_context(|| format!("cannot create {}", folder.display())),
    }
}

/// An older version of the manifest, a secret or a hook would change what this program runs.
pub(super) fn refuse_replacing_own_files(manifest: &Manifest, job: &Job, paths: &[TreePathBuf]) -> Result<()> {
    let mut chosen = Vec::new();
    for path in paths {
        // The restore would tidy such a path, or take it for one on the disk.
        if !path.is_root() && path.split(|byte| *byte == b'/').any(|name| matches!(name, b"" | b"." | b"..")) {
            refuse!("{} is not a path as a backup has it", path.display());
        }
        chosen.push(folded(path));
        // To a restore, the name of a pointer stands for its file.
        chosen.extend(pointer::target_name(path).map(folded));
    }
    for own in manifest.own_files().into_iter().chain(manifest.own_folders(job)) {
        for spelling in [resolved(&own), own] {
            let Some(place) = job.sources.snapshot_path(&spelling) else { continue };
            let place = folded(&place);
            if chosen.iter().any(|path| place.starts_with(path) || path.starts_with(&place)) {
                refuse!(
                    "{} belongs to the backup program, and cannot be replaced from here; leave it out of your choice",
                    spelling.display()
                );
            }
        }
    }
    Ok(())
}

/// The same for every spelling that a restore or a file system may take for this path.
fn folded(path: &[u8]) -> TreePathBuf {
    composed_text(&String::from_utf8_lossy(path)).to_lowercase().into_bytes().into()
}
