//! Other programs, and what this process can see of the system.

mod child;
mod family;

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

pub use child::{WaitError, prepare_child, wait_for_child, wait_or_end};

pub fn user_id() -> u32 {
    rustix::process::geteuid().as_raw()
}

/// Whether it is certain that no process in our PID namespace has this id.
pub fn is_gone(pid: u64) -> bool {
    let pid = i32::try_from(pid).ok().and_then(rustix::process::Pid::from_raw);
    pid.is_some_and(|pid| rustix::process::test_kill_process(pid) == Err(rustix::io::Errno::SRCH))
}

/// Text that stays the same for as long as this system is installed.
pub fn machine_id() -> Option<String> {
    std::fs::read_to_string("/etc/machine-id").ok()
}

/// Text that is new at each boot.
pub fn boot_id() -> Option<String> {
    std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()
}

/// Text that is the same for processes that see the same process ids.
pub fn pid_namespace() -> Option<String> {
    let link = std::fs::read_link("/proc/self/ns/pid").ok()?;
    Some(link.display().to_string())
}

/// Where systemd 258 looks for the credentials of a user's units.
pub fn user_credential_store() -> Option<PathBuf> {
    let config = match std::env::var_os("XDG_CONFIG_HOME").map(PathBuf::from) {
        Some(folder) if folder.is_absolute() => folder,
        _ => std::env::home_dir()?.join(".config"),
    };
    Some(config.join("credstore"))
}

/// The mount points at or below `folder`, which holds no symlink. Without `/proc` there are none.
pub fn mount_points_under(folder: &Path) -> Vec<PathBuf> {
    let table = std::fs::read("/proc/self/mounts").unwrap_or_default();
    let points = table.split(|byte| *byte == b'\n').filter_map(|line| line.split(|byte| *byte == b' ').nth(1));
    points.map(unescape_octal).filter(|point| point.starts_with(folder)).collect()
}

/// The innermost mount point at or above `path`, which holds no symlink and need not exist.
pub fn mount_point_of(path: &Path) -> PathBuf {
    let points = mount_points_under(Path::new("/"));
    let innermost = path.ancestors().find(|folder| points.iter().any(|point| point == folder));
    innermost.unwrap_or(Path::new("/")).to_path_buf()
}

/// The number of the file system that holds `path`, or would hold it if it were made.
pub fn device_of(path: &Path) -> Option<u64> {
    let nearest = path.ancestors().find_map(|folder| folder.metadata().ok())?;
    Some(nearest.dev())
}

/// The kernel writes a space as `\040`, and a backslash likewise.
fn unescape_octal(field: &[u8]) -> PathBuf {
    let mut parts = field.split(|byte| *byte == b'\\');
    let mut bytes = parts.next().unwrap_or_default().to_vec();
    for (digits, rest) in parts.filter_map(|part| part.split_at_checked(3)) {
        bytes.push(digits.iter().fold(0, |byte, digit| byte << 3 | digit & 7));
        bytes.extend(rest);
    }
    OsString::from_vec(bytes).into()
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
