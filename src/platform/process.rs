//! Other programs, and what this process can see of the system.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::process::{Child, ExitStatus};
use std::time::{Duration, Instant};

use anyhow::Result;
use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use crate::clock::Stopped;

const LONGEST_POLL: Duration = Duration::from_millis(50);
const TIME_TO_EXIT: Duration = Duration::from_secs(2);

/// Waits for `child` while `go_on` allows, then ends it, along with its process group if it leads one.
pub fn wait_for_child(mut child: Child, go_on: impl Fn() -> Result<(), Stopped>) -> Result<ExitStatus> {
    let mut pause = Duration::from_millis(1);
    let stopped = loop {
        if let Some(status) = child.try_wait()? {
            return Ok(status);
        }
        if let Err(stopped) = go_on() {
            break stopped;
        }
        std::thread::sleep(pause);
        pause = LONGEST_POLL.min(pause * 2);
    };
    signal(&child, Signal::TERM);
    let asked = Instant::now();
    while child.try_wait()?.is_none() {
        if asked.elapsed() > TIME_TO_EXIT {
            signal(&child, Signal::KILL);
            break;
        }
        std::thread::sleep(LONGEST_POLL);
    }
    Err(stopped.into())
}

fn signal(child: &Child, signal: Signal) {
    let pid = Pid::from_child(child);
    // Both fail only if it has just ended by itself.
    let _ = kill_process_group(pid, signal).or_else(|_| kill_process(pid, signal));
}

pub fn user_id() -> u32 {
    rustix::process::geteuid().as_raw()
}

/// The mount points at or below `folder`, which holds no symlink. Without `/proc` there are none.
pub fn mount_points_under(folder: &Path) -> Vec<PathBuf> {
    let table = std::fs::read("/proc/self/mounts").unwrap_or_default();
    let points = table.split(|byte| *byte == b'\n').filter_map(|line| line.split(|byte| *byte == b' ').nth(1));
    points.map(unescape_octal).filter(|point| point.starts_with(folder)).collect()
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
