//! What this machine knows of a repository without asking its store, as it must while a disk is away.

use super::{Repository, SiblingKey};
use crate::format::config::Config;
use crate::format::key::RecoveryKey;
use crate::monitor::Monitor;
use crate::repository::Result;
use crate::repository::state::{self, KnownRepositories, State};
use crate::store::Secret;

/// The repository that was last written to at some place.
pub(crate) struct Remembered<'a> {
    repository: &'a Repository,
    location: String,
    pub config: Config,
}

impl Repository {
    /// `None` if this machine has never written here.
    pub(crate) fn remembered(&self) -> Result<Option<Remembered<'_>>> {
        let location = self.connection.store(&Monitor::default()).location().to_owned();
        let config = KnownRepositories::load(&self.options.state_dir, &location)?.latest_config();
        Ok(config.map(|config| Remembered { repository: self, location, config }))
    }

    /// Makes the repository count for nothing while it is out of reach, until a run has seen it whole again.
    pub(crate) fn forget_holdings(&self) -> Result<()> {
        let Some(Remembered { config, location, .. }) = self.remembered()? else { return Ok(()) };
        State::create(&self.options.state_dir, &config, &location)?.forget_holdings()
    }

    /// Leaves word, for the job's next archive here, that a file in the source seems damaged.
    pub(crate) fn note_silent_change(&self, job: &str) -> Result<()> {
        let Some(Remembered { config, location, .. }) = self.remembered()? else { return Ok(()) };
        State::create(&self.options.state_dir, &config, &location)?.note_silent_change(job)
    }
}

impl Remembered<'_> {
    pub(crate) fn has_key(&self, key: &SiblingKey) -> bool {
        self.config.accepts(key.0.expose().as_bytes())
    }

    /// `None` unless the passphrase opens this machine's copy of the key, or is the key.
    pub(crate) fn key(&self) -> Result<Option<SiblingKey>> {
        let options = &self.repository.options;
        let passphrase = options.passphrase.as_ref().map_or("", Secret::expose);
        let typed = match RecoveryKey::parse(passphrase) {
            Some(key) => SiblingKey(Secret::new(key.as_str())),
            None => SiblingKey(Secret::new(passphrase)),
        };
        if self.has_key(&typed) {
            return Ok(Some(typed));
        }
        let Some(wrapped) = state::saved_wrapped_key(&options.state_dir, &self.config) else { return Ok(None) };
        let opened = self.repository.keys.open(&wrapped, passphrase)?;
        Ok(opened.map(SiblingKey).filter(|key| self.has_key(key)))
    }

    /// Its changes are discarded.
    pub(crate) fn state(&self) -> State {
        State::read_only(&self.repository.options.state_dir, &self.config, &self.location)
    }
}
