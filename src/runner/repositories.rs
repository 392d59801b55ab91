//! Keeps a manifest's repositories open from one step, job and run to the next.
//!
//! Opening one derives its key with Argon2, which takes longer than a whole run that finds no change.

use std::collections::HashMap;

use super::{JobRun, WorkError};
use crate::clock::Stop;
use crate::repository::{Options, Repository};

/// All come from one manifest, so only the secrets can differ between two uses of a repository's name.
#[derive(Default)]
pub(super) struct OpenRepositories {
    by_name: HashMap<String, Repository>,
}

impl OpenRepositories {
    /// Returns the job's repository. The secrets are fetched every time, and if one has changed, it is opened anew.
    pub(super) fn open(&mut self, job_run: &JobRun<'_>, stop: &Stop) -> Result<&Repository, WorkError> {
        let spec = &job_run.job.repositories[0];
        let options = spec.options(&job_run.manifest.state_dir, stop)?;
        let is_open = self.by_name.get(&spec.name).is_some_and(|open| has_same_secrets(open.options(), &options));
        if !is_open {
            tracing::debug!(repository = spec.name, "opening the repository");
            self.by_name.insert(spec.name.clone(), Repository::new(options)?);
        }
        Ok(&self.by_name[&spec.name])
    }
}

fn has_same_secrets(old: &Options, new: &Options) -> bool {
    old.passphrase == new.passphrase && old.store.location.secrets() == new.store.location.secrets()
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::journal::Trigger;
    use crate::manifest::Manifest;
    use crate::runner::Allowances;
    use crate::store::Secret;

    #[test]
    fn a_changed_passphrase_is_used_by_the_next_run() {
        let folder = tempfile::tempdir().unwrap();
        let text = "
            state-dir = 'state'
            repository.usb = { path = 'usb', passphrase = { file = 'passphrase' } }
            job.photos = { source = 'photos', repository = 'usb' }
        ";
        let manifest = Manifest::parse(text, &folder.path().join("plan.toml")).unwrap();
        let job = &manifest.jobs[0];
        let job_run = JobRun {
            manifest: &manifest,
            job,
            trigger: Trigger::Command,
            dry_run: false,
            allow: Allowances::default(),
        };
        let mut repositories = OpenRepositories::default();
        for passphrase in ["old", "old", "new"] {
            fs::write(folder.path().join("passphrase"), passphrase).unwrap();
            let repository = repositories.open(&job_run, &Stop::default()).unwrap();
            assert_eq!(repository.options().passphrase, Some(Secret::new(passphrase)));
        }
        fs::remove_file(folder.path().join("passphrase")).unwrap();
        assert!(repositories.open(&job_run, &Stop::default()).is_err());
    }
}
