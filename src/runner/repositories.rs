//! Keeps a manifest's repositories open from one step, job and run to the next.
//!
//! Opening one derives its key with Argon2, which takes longer than a whole run that finds no change.

use std::collections::HashMap;

use super::WorkError;
use crate::clock::Stop;
use crate::manifest::{Manifest, RepositorySpec};
use crate::repository::{Options, Repository};

/// All come from one manifest, so only the secrets can differ between two uses of a repository's name.
#[derive(Default)]
pub(super) struct OpenRepositories {
    by_name: HashMap<String, Repository>,
}

impl OpenRepositories {
    /// The secrets are fetched every time, and if one has changed, it is opened anew.
    pub(super) fn open(
        &mut self,
        manifest: &Manifest,
        spec: &RepositorySpec,
        stop: &Stop,
    ) -> Result<Repository, WorkError> {
        let options = spec.options(&manifest.state_dir, stop)?;
        let is_open = self.by_name.get(&spec.name).is_some_and(|open| has_same_secrets(open.options(), &options));
        if !is_open {
            tracing::debug!(repository = spec.name, "opening the repository");
            self.by_name.insert(spec.name.clone(), Repository::new(options)?);
        }
        Ok(self.by_name[&spec.name].clone())
    }
}

/// Fetches the repository's secrets, and makes no request to its store.
pub(super) fn open_anew(manifest: &Manifest, spec: &RepositorySpec, stop: &Stop) -> Result<Repository, WorkError> {
    let options = spec.options(&manifest.state_dir, stop)?;
    Ok(Repository::new(options)?)
}

fn has_same_secrets(old: &Options, new: &Options) -> bool {
    old.passphrase == new.passphrase && old.store.location.secrets() == new.store.location.secrets()
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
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
        let spec = &manifest.repositories[0];
        let mut repositories = OpenRepositories::default();
        for passphrase in ["old", "old", "new"] {
            fs::write(folder.path().join("passphrase"), passphrase).unwrap();
            let repository = repositories.open(&manifest, spec, &Stop::default()).unwrap();
            assert_eq!(repository.options().passphrase, Some(Secret::new(passphrase)));
        }
        fs::remove_file(folder.path().join("passphrase")).unwrap();
        assert!(repositories.open(&manifest, spec, &Stop::default()).is_err());
    }
}
