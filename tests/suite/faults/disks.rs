//! Small disks that only the calling thread, and the processes that it starts, can see.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::mounts::enter_private_namespace;
use crate::support::sandbox::RunOutput;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Disk {
    Repository,
    State,
    Target,
}

impl Disk {
    pub const ALL: [Self; 3] = [Self::Repository, Self::State, Self::Target];

    pub fn folder(self) -> &'static str {
        match self {
            Self::Repository => "repository-disk",
            Self::State => "state-disk",
            Self::Target => "target-disk",
        }
    }
}

pub struct Tmpfs(PathBuf);

impl Tmpfs {
    pub fn mount(path: &Path) -> Self {
        enter_private_namespace();
        RunOutput::of(Command::new("mount").args(["-t", "tmpfs", "-o", "size=256m", "tmpfs"]).arg(path)).ok();
        Self(path.into())
    }

    pub fn leave_free(&self, pages: u64) {
        let usage = rustix::fs::statvfs(&self.0).unwrap();
        // A size of zero would mean no limit.
        let size = (usage.f_blocks - usage.f_bfree + pages).max(1) * usage.f_frsize;
        RunOutput::of(Command::new("mount").args(["-o", &format!("remount,size={size}")]).arg(&self.0)).ok();
    }

    pub fn make_room(&self) {
        self.leave_free(1 << 16);
    }
}

impl Drop for Tmpfs {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg(&self.0).status();
    }
}
