//! Notices that one of a job's removable disks has been plugged in.

use std::time::{Duration, Instant};

use crate::manifest::{Job, Manifest, RepositorySpec, Step};
use crate::runner::removable::{Disk, Disks, removable_folder};

/// Looking costs a few calls that the kernel answers from its caches, so it wakes no disk.
const LOOK_INTERVAL: Duration = Duration::from_secs(1);

/// It watches nothing for a job with one repository, whose skipped runs are tried again instead.
pub(super) struct Plugs<'a> {
    disks: Disks<'a>,
    plugs: Vec<Plug<'a>>,
    last_look: Instant,
    has_arrival: bool,
}

struct Plug<'a> {
    repository: &'a RepositorySpec,
    is_present: bool,
}

impl<'a> Plugs<'a> {
    pub(super) fn start(manifest: &'a Manifest, job: &'a Job) -> Self {
        let disks = Disks { manifest, job: Some(job), allow_new_repository: false };
        let mut plugs = Vec::new();
        if job.has_siblings() && job.steps.contains(&Step::Archive) {
            for repository in job.repositories.iter().filter(|repository| removable_folder(repository).is_some()) {
                plugs.push(Plug { repository, is_present: is_present(disks, repository) });
            }
        }
        Self { disks, plugs, last_look: Instant::now(), has_arrival: false }
    }

    /// Whether a disk has come since the last run began.
    pub(super) fn has_arrival(&mut self) -> bool {
        if self.last_look.elapsed() >= LOOK_INTERVAL {
            self.look();
        }
        self.has_arrival
    }

    /// A run that begins now takes every disk that is there.
    pub(super) fn begin_run(&mut self) {
        self.look();
        self.has_arrival = false;
    }

    fn look(&mut self) {
        for plug in &mut self.plugs {
            let is_present = is_present(self.disks, plug.repository);
            self.has_arrival |= is_present && !plug.is_present;
            plug.is_present = is_present;
        }
        self.last_look = Instant::now();
    }
}

fn is_present(disks: Disks<'_>, repository: &RepositorySpec) -> bool {
    matches!(disks.find(repository), Ok(Disk::Ready))
}
