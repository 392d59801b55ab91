//! Chooses the repository, and perhaps the job, that a request is about.

use std::collections::BTreeMap;
use std::path::Path;

use super::WorkError;
use super::repositories::open_anew;
use crate::clock::Stop;
use crate::manifest::{InvalidManifest, Job, Manifest, RepositorySpec, SecretSource, resolved};
use crate::repository::Repository;
use crate::steps::browse::diff::SourceOptions;
use crate::steps::cleanup::RetentionPolicy;
use crate::store::Secret;

pub(crate) struct Target {
    manifest: Manifest,
    repository: RepositorySpec,
    /// The job that the request named. It need not be in the manifest, since another machine may have written it.
    named_job: Option<String>,
    /// The repository, if choosing it among its siblings has opened it already.
    opened: Option<Repository>,
}

#[derive(Debug)]
pub(crate) enum TargetError {
    UnknownRepository(InvalidManifest),
    /// The manifest has several repositories, and lacks the job that would have chosen among them.
    UnknownJob(InvalidManifest),
    /// The job has these repositories, and the request is for exactly one.
    Siblings {
        repositories: Vec<String>,
    },
    /// The manifest has these repositories, and nothing chooses among them.
    Ambiguous {
        repositories: Vec<String>,
    },
}

impl Target {
    pub(crate) fn choose(manifest: Manifest, job: Option<&str>, repository: Option<&str>) -> Result<Self, TargetError> {
        let repository = choose_repository(&manifest, job, repository)?.clone();
        Ok(Self { manifest, repository, named_job: job.map(str::to_owned), opened: None })
    }

    /// The job that a request without a repository is about, if that job has several.
    pub(crate) fn job_with_siblings<'m>(manifest: &'m Manifest, job: Option<&str>) -> Option<&'m Job> {
        let job = match (job, manifest.jobs.as_slice()) {
            (Some(name), _) => manifest.job(name).ok()?,
            (None, [only]) => only,
            (None, _) => return None,
        };
        Some(job).filter(|job| job.has_siblings())
    }

    pub(crate) fn of(manifest: &Manifest, repository: &RepositorySpec, job: Option<&str>) -> Self {
        Self {
            manifest: manifest.clone(),
            repository: repository.clone(),
            named_job: job.map(str::to_owned),
            opened: None,
        }
    }

    pub(crate) fn opened_as(self, repository: Repository) -> Self {
        Self { opened: Some(repository), ..self }
    }

    /// The job that was named, or else the manifest's only job in this repository.
    pub(crate) fn job_name(&self) -> Option<String> {
        if self.named_job.is_some() {
            return self.named_job.clone();
        }
        match self.jobs().as_slice() {
            [only] => Some(only.name.clone()),
            _ => None,
        }
    }

    /// The job of that name, if the manifest has it in this repository.
    pub(crate) fn job(&self) -> Option<&Job> {
        let name = self.job_name()?;
        self.jobs().into_iter().find(|job| job.name == name)
    }

    /// The `keep` of the job that was named, or else of every job in this repository, by the job's name.
    pub(crate) fn retention(&self) -> BTreeMap<String, RetentionPolicy> {
        let mut retention = BTreeMap::new();
        for job in self.jobs() {
            if let Some(keep) = job.keep
                && self.named_job.as_ref().is_none_or(|name| *name == job.name)
            {
                retention.insert(job.name.clone(), keep);
            }
        }
        retention
    }

    /// What [`Self::job`] archives.
    pub(crate) fn source_options(&self) -> Option<SourceOptions> {
        let job = self.job()?;
        let own_folders = self.manifest.own_folders(job);
        Some(SourceOptions { sources: job.sources.clone(), excludes: job.excludes.clone(), own_folders })
    }

    /// The name of the repository, if the manifest leaves out its passphrase.
    pub(crate) fn lacks_passphrase(&self) -> Option<&str> {
        matches!(self.repository.passphrase, Some(SecretSource::Omitted)).then_some(&self.repository.name)
    }

    pub(crate) fn set_passphrase(&mut self, passphrase: Secret) {
        self.repository.passphrase = Some(SecretSource::Literal(passphrase));
    }

    /// A job of the manifest that would enter a file system that is mounted at this absolute path.
    #[cfg_attr(not(target_os = "linux"), allow(dead_code, reason = "only `mount` uses it"))]
    pub(crate) fn job_that_archives(&self, mount_point: &Path) -> Option<&Job> {
        let mount_point = resolved(mount_point);
        self.manifest.jobs.iter().find(|job| {
            let place = job.sources.snapshot_path(&mount_point);
            !job.excludes.one_file_system && place.is_some_and(|place| !job.excludes.excludes_folder_or_above(&place))
        })
    }

    /// This fetches the repository's secrets, and makes no request to its store.
    pub(crate) fn repository(&self, stop: &Stop) -> Result<Repository, WorkError> {
        if let Some(opened) = &self.opened {
            return Ok(opened.clone());
        }
        open_anew(&self.manifest, &self.repository, stop)
    }

    /// The manifest's jobs in this repository.
    fn jobs(&self) -> Vec<&Job> {
        self.manifest
            .jobs
            .iter()
            .filter(|job| job.repositories.iter().any(|listed| listed.name == self.repository.name))
            .collect()
    }
}

fn choose_repository<'m>(
    manifest: &'m Manifest,
    job: Option<&str>,
    repository: Option<&str>,
) -> Result<&'m RepositorySpec, TargetError> {
    if let Some(name) = repository {
        return manifest.repository(name).map_err(TargetError::UnknownRepository);
    }
    if let [only] = manifest.repositories.as_slice() {
        return Ok(only);
    }
    if let Some(job) = Target::job_with_siblings(manifest, job) {
        let repositories = job.repositories.iter().map(|repository| repository.name.clone()).collect();
        return Err(TargetError::Siblings { repositories });
    }
    if let Some(name) = job {
        let job = manifest.job(name).map_err(TargetError::UnknownJob)?;
        return Ok(&job.repositories[0]);
    }
    let repositories = manifest.repositories.iter().map(|repository| repository.name.clone()).collect();
    Err(TargetError::Ambiguous { repositories })
}

#[cfg(test)]
mod tests {
    use super::*;

    const MANIFEST: &str = "
        state-dir = 'state'
        repository.usb = { path = 'usb', encrypt = false }
        repository.nas = { path = 'nas', encrypt = false }
        job.photos = { source = 'photos', repository = 'usb' }
        job.mail = { source = 'mail', repository = 'nas', keep = { last = 1 } }
        job.notes = { source = 'notes', repository = 'nas', keep = { last = 2 } }
    ";

    fn choose(job: Option<&str>, repository: Option<&str>) -> Result<Target, TargetError> {
        let folder = tempfile::tempdir().unwrap();
        let manifest = Manifest::parse(MANIFEST, &folder.path().join("plan.toml")).unwrap();
        Target::choose(manifest, job, repository)
    }

    #[test]
    fn a_job_implies_its_repository_and_a_repository_its_only_job() {
        assert_eq!(choose(Some("mail"), None).unwrap().repository.name, "nas");
        assert_eq!(choose(None, Some("usb")).unwrap().job_name().as_deref(), Some("photos"));
        assert_eq!(choose(None, Some("nas")).unwrap().job_name(), None);
        assert!(matches!(choose(None, None), Err(TargetError::Ambiguous { .. })));
    }

    #[test]
    fn a_job_that_the_manifest_lacks_needs_a_repository() {
        assert!(matches!(choose(Some("old"), None), Err(TargetError::UnknownJob(_))));
        let target = choose(Some("old"), Some("usb")).unwrap();
        assert_eq!(target.job_name().as_deref(), Some("old"));
        assert!(target.job().is_none());
    }

    #[test]
    fn naming_a_job_keeps_the_retention_of_others_from_applying() {
        assert_eq!(choose(None, Some("nas")).unwrap().retention().len(), 2);
        assert_eq!(Vec::from_iter(choose(Some("mail"), None).unwrap().retention().into_keys()), ["mail"]);
        assert!(choose(Some("mail"), Some("usb")).unwrap().retention().is_empty());
    }
}
