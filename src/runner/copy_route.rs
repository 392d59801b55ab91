//! The two repositories of a copy.

use super::WorkError;
use super::removable::{self, Disk, Disks};
use super::repositories::open_anew;
use crate::clock::Stop;
use crate::manifest::{Manifest, RepositorySpec};
use crate::monitor::Monitor;
use crate::repository::{self, Repository};
use crate::steps::copy::{self, Options, Report};
use crate::steps::restore::Consent;

pub(crate) struct CopyRoute<'a> {
    from: Repository,
    to: Repository,
    to_spec: &'a RepositorySpec,
    disks: Disks<'a>,
    options: &'a Options,
}

impl<'a> CopyRoute<'a> {
    /// Fetches the secrets. A copy is asked for by name, so a target whose disk is absent is a failure.
    pub(crate) fn open(
        manifest: &'a Manifest,
        from: &RepositorySpec,
        to: &'a RepositorySpec,
        options: &'a Options,
        stop: &Stop,
    ) -> Result<Self, WorkError> {
        let disks = Disks { manifest, job: None, allow_new_repository: options.allow_new_repository };
        match disks.find(to).map_err(WorkError::failed)? {
            Disk::Absent { reason, .. } => return Err(WorkError::Failed(reason)),
            Disk::NeedsFolder(parent) if !options.dry_run => {
                removable::create_parent(&parent).map_err(WorkError::failed)?;
            }
            Disk::NeedsFolder(_) | Disk::Ready => {}
        }
        Ok(Self {
            from: open_anew(manifest, from, stop)?,
            to: open_anew(manifest, to, stop)?,
            to_spec: to,
            disks,
            options,
        })
    }

    pub(crate) fn copy(&self, consent: Consent<'_>, monitor: &Monitor) -> repository::Result<Report> {
        let report = copy::run(&self.from, &self.to, self.options, consent, monitor)?;
        if !self.options.dry_run {
            self.disks.remember(self.to_spec);
        }
        Ok(report)
    }
}
