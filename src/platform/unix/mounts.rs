//! Which mount a path lies on, and which mounts lie under it.

use std::path::{Path, PathBuf};

use super::os;
use crate::platform::FileId;

/// The mount points at or below `folder`, whose path holds no symlink.
pub(crate) fn mount_points_under(folder: &Path) -> Vec<PathBuf> {
    let mut points = os::mounts::all_mount_points();
    points.retain(|point| point.starts_with(folder));
    points
}

/// The innermost mount point at or above `path`, which holds no symlink and need not exist.
pub(crate) fn mount_point_of(path: &Path) -> PathBuf {
    let root = Path::new("/");
    let points = mount_points_under(root);
    for folder in path.ancestors() {
        if points.iter().any(|point| point == folder) {
            return folder.to_owned();
        }
    }
    root.to_owned()
}

/// The number of the file system that holds `path`, or would hold it if it were made.
pub(crate) fn device_of(path: &Path) -> Option<u64> {
    let nearest = path.ancestors().find_map(|folder| folder.metadata().ok())?;
    Some(FileId::from_metadata(&nearest).device)
}
