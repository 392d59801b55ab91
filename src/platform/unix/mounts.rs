//! Which mount a path lies on, and which mounts lie under it.

use std::path::{Path, PathBuf};

use crate::platform::{FileId, os_path};

/// The mount points at or below `folder`, whose path holds no symlink. Without `/proc` there are none.
pub(crate) fn mount_points_under(folder: &Path) -> Vec<PathBuf> {
    let table = std::fs::read("/proc/self/mounts").unwrap_or_default();
    let mut points = Vec::new();
    for line in table.split(|&byte| byte == b'\n') {
        let Some(field) = line.split(|&byte| byte == b' ').nth(1) else { continue };
        let point = unescape_octal(field);
        if point.starts_with(folder) {
            points.push(point);
        }
    }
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

/// The kernel writes a space as `\040`, and a backslash likewise.
fn unescape_octal(field: &[u8]) -> PathBuf {
    let mut parts = field.split(|&byte| byte == b'\\');
    let mut bytes = parts.next().unwrap_or_default().to_vec();
    for part in parts {
        if let [high, middle, low, rest @ ..] = part {
            bytes.push((high & 7) << 6 | (middle & 7) << 3 | (low & 7));
            bytes.extend_from_slice(rest);
        }
    }
    os_path(&bytes).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mount_points_are_listed_with_their_real_names() {
        assert_eq!(unescape_octal(br"/mnt/My\040Disk\134x"), Path::new(r"/mnt/My Disk\x"));
        assert!(mount_points_under(Path::new("/proc")).contains(&PathBuf::from("/proc")));
    }
}
