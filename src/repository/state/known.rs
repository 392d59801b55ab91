//! Which repositories this machine has written to at a location, so that it notices when one is gone or replaced.

use std::path::{Path, PathBuf};

use super::{files, saved_config, short_hash};
use crate::format::config::Config;
use crate::repository::Result;
use crate::store::Store;
use crate::store::folder::FolderStore;

pub(in crate::repository) struct KnownRepositories {
    state_dir: PathBuf,
    file: PathBuf,
    /// Oldest first.
    ids: Vec<String>,
}

impl KnownRepositories {
    pub(crate) fn load(state_dir: &Path, location: &str) -> Result<Self> {
        let file = state_dir.join("locations").join(short_hash(location));
        let text = files::read_text(&file)?.unwrap_or_default();
        let ids = text.lines().filter(|id| hex::decode(id).is_ok()).map(str::to_owned).collect();
        Ok(Self { state_dir: state_dir.to_owned(), file, ids })
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.ids.is_empty()
    }

    pub(crate) fn contains(&self, config: &Config) -> bool {
        self.ids.contains(&config.id())
    }

    /// Makes this the latest repository at the location.
    pub(crate) fn add(&mut self, config: &Config) -> Result<()> {
        let id = config.id();
        if self.ids.last() == Some(&id) {
            return Ok(());
        }
        self.ids.retain(|known| *known != id);
        self.ids.push(id);
        files::write_durably(&self.file, self.ids.join("\n").as_bytes())
    }

    /// This machine's copy of the config of the repository that it last wrote to here.
    pub(crate) fn latest_config(&self) -> Option<Config> {
        saved_config(&self.state_dir, self.ids.last()?)
    }

    /// This machine's copies of their configs, the latest first.
    pub(crate) fn saved_configs(&self) -> impl Iterator<Item = Config> {
        self.ids.iter().rev().filter_map(|id| saved_config(&self.state_dir, id))
    }
}

/// Whether a run has written to a repository in this folder before. If that cannot be read, it is taken to have,
/// so that nobody creates a new one on a guess.
pub(crate) fn is_known_folder(state_dir: &Path, folder: &Path) -> bool {
    let store = FolderStore::new(folder.to_owned());
    match KnownRepositories::load(state_dir, store.location()) {
        Ok(known) => !known.is_empty(),
        Err(_) => true,
    }
}
