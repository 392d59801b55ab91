//! Who holds a folder's lock, and when it is certain that they are dead.

use std::fmt;
use std::fs;
use std::time::Duration;

use rustix::process::{Pid, test_kill_process};

use crate::platform;

/// Each part but the process id is a hash, so that it fits a file name and tells a stranger nothing.
#[derive(Clone, Copy, Debug)]
pub(super) struct Holder {
    machine: u64,
    boot: u64,
    pid_namespace: u64,
    pid: u64,
    /// The file on which it holds an `flock`, as its own kernel numbers it.
    flocked: u64,
}

impl Holder {
    /// `flocked` is a device and an inode.
    pub fn this_process(flocked: Option<(u64, u64)>) -> Self {
        let machine_id = fs::read_to_string("/etc/machine-id").unwrap_or_default();
        let pid_namespace = fs::read_link("/proc/self/ns/pid").ok();
        Self {
            machine: fingerprint(Some(format!("{machine_id} {}", platform::host_name()))),
            boot: fingerprint(fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()),
            pid_namespace: fingerprint(pid_namespace.map(|link| link.display().to_string())),
            pid: std::process::id().into(),
            flocked: fingerprint(flocked.map(|(device, inode)| format!("{device} {inode}"))),
        }
    }

    pub fn parse(text: &str) -> Option<Self> {
        let parts: Option<Vec<u64>> = text.split('-').map(|part| u64::from_str_radix(part, 16).ok()).collect();
        let [machine, boot, pid_namespace, pid, flocked] = parts?.try_into().ok()?;
        Some(Self { machine, boot, pid_namespace, pid, flocked })
    }

    /// Whether this process can be sure that `other`, which has been `silent` for so long, is dead.
    pub fn has_outlived(&self, other: &Self, silent: Duration) -> bool {
        if other.boot != self.boot {
            // A clone of this machine has the same id and name, but has been heard from since we started.
            return other.machine == self.machine && silent >= platform::since_boot();
        }
        // We hold the very flock that it held. This also works from one container to the next.
        if other.flocked == self.flocked {
            return true;
        }
        other.pid_namespace == self.pid_namespace && is_gone(other.pid)
    }
}

impl fmt::Display for Holder {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { machine, boot, pid_namespace, pid, flocked } = self;
        write!(formatter, "{machine:x}-{boot:x}-{pid_namespace:x}-{pid:x}-{flocked:x}")
    }
}

/// What is unknown equals nothing else.
fn fingerprint(text: Option<String>) -> u64 {
    match text {
        Some(text) => xxhash_rust::xxh3::xxh3_64(text.as_bytes()),
        None => u64::from_le_bytes(platform::random()),
    }
}

fn is_gone(pid: u64) -> bool {
    let pid = i32::try_from(pid).ok().and_then(Pid::from_raw);
    pid.is_some_and(|pid| test_kill_process(pid) == Err(rustix::io::Errno::SRCH))
}

#[cfg(test)]
mod tests {
    use super::*;

    const NO_PROCESS: u64 = i32::MAX as u64;

    #[test]
    fn only_proof_counts_as_death() {
        let own = Holder::this_process(Some((1, 1)));
        let other_view = Holder::parse(&Holder::this_process(Some((2, 1))).to_string()).unwrap();
        let just_now = Duration::ZERO;
        let before_boot = platform::since_boot() + Duration::from_secs(3600);

        assert!(!own.has_outlived(&other_view, before_boot));
        assert!(own.has_outlived(&Holder { pid: NO_PROCESS, ..other_view }, just_now));

        assert!(own.has_outlived(&Holder { pid_namespace: 0, ..own }, just_now));
        assert!(!own.has_outlived(&Holder { pid_namespace: 0, pid: NO_PROCESS, ..other_view }, just_now));

        let other_boot = Holder { boot: 0, pid: NO_PROCESS, ..own };
        assert!(own.has_outlived(&other_boot, before_boot));
        assert!(!own.has_outlived(&other_boot, just_now));
        assert!(!own.has_outlived(&Holder { machine: 0, ..other_boot }, before_boot));
    }
}
