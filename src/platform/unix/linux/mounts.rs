//! What `/proc` shows of mounts.

use std::fs;
use std::os::fd::{AsFd, AsRawFd};
use std::path::PathBuf;

use crate::platform::os_path;

/// Without `/proc` there are none.
pub(crate) fn all_mount_points() -> Vec<PathBuf> {
    let table = fs::read("/proc/self/mounts").unwrap_or_default();
    let lines = table.split(|&byte| byte == b'\n');
    lines.filter_map(|line| line.split(|&byte| byte == b' ').nth(1)).map(unescape_octal).collect()
}

/// The number of the mount through which we opened a file. Each bind mount has its own.
pub(super) fn mount_id(file: impl AsFd) -> Option<u32> {
    mount_id_in(&format!("/proc/self/fdinfo/{}", file.as_fd().as_raw_fd()))
}

/// Whether another process has opened a file through a mount that waits for no server or FUSE program.
pub(super) fn is_on_local_disk(process: i32, descriptor: &str) -> bool {
    let Some(mount) = mount_id_in(&format!("/proc/{process}/fdinfo/{descriptor}")) else { return false };
    let table = fs::read(format!("/proc/{process}/mountinfo")).unwrap_or_default();
    is_local_disk(&String::from_utf8_lossy(&table), mount)
}

fn mount_id_in(fdinfo: &str) -> Option<u32> {
    let text = fs::read_to_string(fdinfo).ok()?;
    text.lines().find_map(|line| line.strip_prefix("mnt_id:"))?.trim().parse().ok()
}

/// See proc_pid_mountinfo(5). A line starts with the mount's number, and has its type and source after a dash.
fn is_local_disk(mountinfo: &str, mount: u32) -> bool {
    let start = format!("{mount} ");
    let Some(line) = mountinfo.lines().find(|line| line.starts_with(&start)) else { return false };
    let Some((_, after_dash)) = line.split_once(" - ") else { return false };
    let Some((kind, source)) = after_dash.split_once(' ') else { return false };
    source.starts_with("/dev/") && !kind.starts_with("fuse")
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
    use std::path::Path;

    use super::*;

    #[test]
    fn mount_points_are_listed_with_their_real_names() {
        assert_eq!(unescape_octal(br"/mnt/My\040Disk\134x"), Path::new(r"/mnt/My Disk\x"));
        assert!(all_mount_points().contains(&PathBuf::from("/proc")));
    }

    #[test]
    fn only_a_disk_with_a_driver_in_the_kernel_is_local() {
        let table = "2 1 0:30 /@syno /volume1 rw shared:1 - btrfs /dev/md2 rw\n\
                     21 1 8:1 / /usb rw - fuseblk /dev/sda1 rw\n\
                     22 1 0:41 / /remote rw - nfs4 server:/dev/photos rw\n";
        assert_eq!([2, 21, 22, 23].map(|mount| is_local_disk(table, mount)), [true, false, false, false]);
    }
}
