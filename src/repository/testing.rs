//! A real repository in a temporary folder, for tests that call the library and need no process.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use tempfile::TempDir;

use super::{Options, Policy, Repository};
use crate::cost::Tier;
use crate::store::{Location, Secret, StoreOptions};

/// A folder with room for a `source`, a `vault` and a `state` folder.
pub(crate) struct Fixture {
    folder: TempDir,
}

impl Fixture {
    pub(crate) fn new() -> Self {
        Self { folder: tempfile::tempdir().unwrap() }
    }

    pub(crate) fn path(&self, relative: &str) -> PathBuf {
        self.folder.path().join(relative)
    }

    pub(crate) fn write(&self, relative: &str, bytes: impl AsRef<[u8]>) {
        let path = self.path(relative);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }

    /// The files in a folder, sorted. A folder that does not exist has none.
    pub(crate) fn files_in(&self, relative: &str) -> Vec<PathBuf> {
        let Ok(entries) = fs::read_dir(self.path(relative)) else { return Vec::new() };
        let mut files: Vec<_> = entries.map(|entry| entry.unwrap().path()).filter(|path| path.is_file()).collect();
        files.sort();
        files
    }

    /// For a repository without encryption, which waits for no lock and keeps nothing in the trash.
    pub(crate) fn options(&self) -> Options {
        let location = Location::Folder(self.path("vault"));
        Options {
            store: StoreOptions { location, upload_limit: Default::default(), download_limit: Default::default() },
            passphrase: None,
            state_dir: self.path("state"),
            tier: Tier::Hot,
            rehydrate_to: Tier::Hot,
            prices: None,
            policy: Policy {
                compression: Default::default(),
                bundle_below: None,
                split_above: None,
                thin_chunks: None,
                shared_with_arius: None,
                trash_for: Duration::ZERO,
                lock_wait: Duration::ZERO,
            },
        }
    }

    pub(crate) fn repository(&self) -> Repository {
        Repository::new(self.options()).unwrap()
    }

    pub(crate) fn encrypted_repository(&self, passphrase: &str) -> Repository {
        Repository::new(Options { passphrase: Some(Secret::new(passphrase)), ..self.options() }).unwrap()
    }
}
