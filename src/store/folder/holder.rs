//! Who holds a folder's lock, and when it is certain that they are dead.

use std::fmt;
use std::time::Duration;

use crate::platform::{self, FileId, process};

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
    pub(super) fn this_process(flocked: Option<FileId>) -> Self {
        let machine_id = process::machine_id().unwrap_or_default();
        Self {
            machine: fingerprint(Some(format!("{machine_id} {}", platform::host_name()))),
            boot: fingerprint(process::boot_id()),
            pid_namespace: fingerprint(process::pid_namespace()),
            pid: std::process::id().into(),
            flocked: fingerprint(flocked.map(|file| format!("{} {}", file.device, file.inode))),
        }
    }

    pub(super) fn parse(text: &str) -> Option<Self> {
        let mut numbers = Vec::new();
        for part in text.split('-') {
            numbers.push(u64::from_str_radix(part, 16).ok()?);
        }
        let [machine, boot, pid_namespace, pid, flocked] = numbers.try_into().ok()?;
        Some(Self { machine, boot, pid_namespace, pid, flocked })
    }

    /// Whether this process can be sure that `other`, which has been `silent` for so long, is dead.
    pub(super) fn has_outlived(&self, other: &Self, silent: Duration) -> bool {
        if other.boot != self.boot {
            // This machine has restarted, unless the holder was heard from since our boot. Then it is a clone, with
            // the same id and name.
            return other.machine == self.machine && silent >= platform::since_boot();
        }
        // We hold the very flock that it held. This also works from one container to the next.
        if other.flocked == self.flocked {
            return true;
        }
        other.pid_namespace == self.pid_namespace && process::is_gone(other.pid)
    }
}

impl fmt::Display for Holder {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { machine, boot, pid_namespace, pid, flocked } = self;
        write!(formatter, "{machine:x}-{boot:x}-{pid_namespace:x}-{pid:x}-{flocked:x}")
    }
}

/// An unknown value gets a random fingerprint, so that it equals no other.
fn fingerprint(text: Option<String>) -> u64 {
    match text {
        Some(text) => xxhash_rust::xxh3::xxh3_64(text.as_bytes()),
        None => u64::from_le_bytes(platform::random()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NO_PROCESS: u64 = i32::MAX as u64;

    #[test]
    fn only_proof_counts_as_death() {
        let own = Holder::this_process(Some(FileId { device: 1, inode: 1 }));
        let other_view =
            Holder::parse(&Holder::this_process(Some(FileId { device: 2, inode: 1 })).to_string()).unwrap();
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
