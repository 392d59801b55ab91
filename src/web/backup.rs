//! The job, the repository and the snapshot that a request is about.

use super::error::{PageError, Result};
use super::links;
use super::request::Request;
use crate::format::path::{TreePath, escape};
use crate::manifest::{Job, RepositorySpec};
use crate::repository::Repository;
use crate::runner::cheapest;
use crate::steps::browse::snapshots;

/// One snapshot of a job, in one of its repositories.
#[derive(Clone)]
pub(super) struct Backup {
    pub(super) job: String,
    pub(super) repository: String,
    pub(super) snapshot: String,
}

/// A backup with the job's other snapshots in the same repository.
pub(super) struct Timeline {
    pub(super) backup: Backup,
    /// Oldest first.
    pub(super) snapshots: Vec<snapshots::Row>,
    /// Where `backup` is among those.
    pub(super) position: usize,
}

impl Backup {
    /// For a request that names the job, the repository and the snapshot, as every link from the pages of files does.
    pub(super) fn of(request: &Request) -> Result<Self> {
        let backup = Self {
            job: request.job()?.name.clone(),
            repository: request.required("repository")?.to_owned(),
            snapshot: request.required("snapshot")?.to_owned(),
        };
        backup.spec(request)?;
        Ok(backup)
    }

    pub(super) fn spec<'a>(&self, request: &'a Request) -> Result<&'a RepositorySpec> {
        copy_named(request.open.manifest.job(&self.job)?, &self.repository)
    }

    pub(super) fn open(&self, request: &Request) -> Result<Repository> {
        let job = request.open.manifest.job(&self.job)?;
        Ok(request.open.repository_with_fallbacks(job, self.spec(request)?, &request.monitor.stop)?)
    }

    pub(super) fn at(&self, snapshot: &str) -> Self {
        Self { snapshot: snapshot.to_owned(), ..self.clone() }
    }

    pub(super) fn fields(&self) -> [(&'static str, &str); 3] {
        [("job", &self.job), ("repository", &self.repository), ("snapshot", &self.snapshot)]
    }

    pub(super) fn link(&self, page: &str, path: &TreePath) -> String {
        self.link_with(page, path, &[])
    }

    pub(super) fn link_with(&self, page: &str, path: &TreePath, more: &[(&str, &str)]) -> String {
        links::to(page, &[&self.fields()[..], &[("path", &escape(path))], more].concat())
    }
}

impl Timeline {
    /// Where the request names no repository, the job's cheapest that has the snapshot is taken.
    /// `None` if that repository has no snapshot of the job.
    pub(super) fn of(request: &Request, job: &Job) -> Result<Option<Self>> {
        let spec = match (request.optional("repository"), job.repositories.as_slice()) {
            (Some(name), _) => copy_named(job, name)?,
            (None, [only]) => only,
            (None, _) => {
                let wanted = request.optional("snapshot").unwrap_or("latest").into();
                let open = |spec: &RepositorySpec| request.open.repository(spec, &request.monitor.stop);
                cheapest::choose(&request.open.manifest, job, &wanted, open, &request.monitor)?.spec
            }
        };
        Self::in_repository(request, job, spec)
    }

    pub(super) fn required(request: &Request) -> Result<Self> {
        Self::of(request, request.job()?)?.ok_or_else(|| PageError::not_found("there is no backup here"))
    }

    fn in_repository(request: &Request, job: &Job, spec: &RepositorySpec) -> Result<Option<Self>> {
        let monitor = &request.monitor;
        let repository = request.open.repository(spec, &monitor.stop)?;
        if !repository.exists(monitor)? {
            return Ok(None);
        }
        let snapshots = snapshots::run(&repository, Some(&job.name), monitor)?.snapshots;
        let position = match request.optional("snapshot") {
            Some(name) => snapshots.iter().position(|row| row.name == name),
            None if snapshots.is_empty() => return Ok(None),
            None => snapshots.iter().position(|row| row.latest).or(Some(snapshots.len() - 1)),
        };
        let position = position.ok_or_else(|| PageError::not_found("the backup of that moment is no longer kept"))?;
        let backup =
            Backup { job: job.name.clone(), repository: spec.name.clone(), snapshot: snapshots[position].name.clone() };
        Ok(Some(Self { backup, snapshots, position }))
    }

    pub(super) fn current(&self) -> &snapshots::Row {
        &self.snapshots[self.position]
    }
}

fn copy_named<'a>(job: &'a Job, name: &str) -> Result<&'a RepositorySpec> {
    let spec = job.repositories.iter().find(|spec| spec.name == name);
    spec.ok_or_else(|| PageError::not_found("this backup has no such copy"))
}
