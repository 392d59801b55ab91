//! Finds out which repository a store holds, and proves the passphrase, without writing anything.

use super::key_cache::KeyCache;
use super::{SiblingKey, passphrase, stored_keys};
use crate::format::config::{Config, SecretKind};
use crate::format::envelope::is_envelope;
use crate::format::key::{RecoveryKey, WrappedKey};
use crate::format::layout;
use crate::parallel::join;
use crate::platform::random;
use crate::repository::blobs::{Codec, ReadOnlyStore};
use crate::repository::state::{self, KnownRepositories};
use crate::repository::{BlobId, Damage, Error, Options, Result, refuse};
use crate::store::{self, Blob, ErrorKind, Secret};

const MAX_SHARED_PASSPHRASE_BYTES: usize = 64;
/// How many blobs may fail to decrypt before the passphrase is called wrong.
const PROOF_TRIES: usize = 5;
/// Arius writes this blob to see whether it may write, and can leave it behind.
const ARIUS_PROBE: &str = ".arius-preflight-probe";
/// Where Arius 5 kept its history.
const ARIUS_5_STATES: &str = "states/";

/// Which repository this is, and the secret that opens it.
#[derive(Clone)]
pub(in crate::repository) struct Identity {
    pub config: Config,
    /// What keys and hashes are derived from. It is empty in a repository without encryption.
    pub secret: Secret,
    /// The copy of the wrapped key that the passphrase opened.
    pub wrapped_key: Option<WrappedKey>,
    pub source: ConfigSource,
}

/// Where an identity's config came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::repository) enum ConfigSource {
    /// The store has it.
    Stored,
    /// The stored one is missing or corrupt, and this is a copy of it.
    Recovered,
    /// The store has data and never had a config, as after Arius. This one is made up until a writer stores it.
    Unadopted,
    /// The repository is about to be created.
    New,
}

pub(super) struct Identifier<'a> {
    pub store: ReadOnlyStore,
    pub options: &'a Options,
    pub keys: &'a KeyCache,
    pub known: &'a KnownRepositories,
}

impl Identifier<'_> {
    /// `None` if the store is empty or does not exist.
    pub(super) fn identify(&self) -> Result<Option<Identity>> {
        let config_is_corrupt = match stored_keys::read_config(&self.store) {
            Ok(config) => return Ok(Some(self.open(config, ConfigSource::Stored)?)),
            Err(Error::Store(error)) if error.kind == ErrorKind::NoContainer => return Ok(None),
            Err(Error::Damage(Damage::Missing(_))) => false,
            Err(Error::Damage(Damage::Corrupt { .. })) => true,
            Err(error) => return Err(error),
        };
        let (key_copies, is_empty) = join(|| stored_keys::read_key_copies(&self.store), || is_empty(&self.store));
        if let Some(wrapped) = key_copies?.into_iter().flatten().next() {
            return Ok(Some(self.open(wrapped.config, ConfigSource::Recovered)?));
        }
        if !config_is_corrupt && is_empty? {
            return Ok(None);
        }
        // Arius writes neither a config nor attribute segments.
        let had_config = config_is_corrupt || self.store.has_any(layout::SEGMENTS)?;
        if had_config && let Some(identity) = self.recover_from_state_folder()? {
            return Ok(Some(identity));
        }
        if !has_data(&self.store)? {
            self.require_empty()?;
            return Ok(None);
        }
        Ok(Some(self.identify_by_data(had_config)?))
    }

    /// The identity of a repository that is about to be created. It has the key of its `sibling`, if it can.
    pub(super) fn generate(&self, sibling: Option<&SiblingKey>) -> Result<Identity> {
        let source = ConfigSource::New;
        let Some(passphrase) = &self.options.passphrase else {
            let config = Config::new(random(), SecretKind::None, false, b"");
            return Ok(Identity { config, secret: Secret::new(""), wrapped_key: None, source });
        };
        passphrase::check_new(passphrase)?;
        let is_shared = self.options.policy.shared_with_arius == Some(true);
        if is_shared || sibling.is_some_and(|key| key.is_passphrase(passphrase)) {
            if is_shared && passphrase.expose().len() > MAX_SHARED_PASSPHRASE_BYTES {
                refuse!(
                    "with shared-with-arius the passphrase may have at most {MAX_SHARED_PASSPHRASE_BYTES} bytes: \
                     in Arius's format, a longer one can be worked out from a blob's name"
                );
            }
            let config = Config::new(random(), SecretKind::Passphrase, false, passphrase.expose().as_bytes());
            return Ok(Identity { config, secret: passphrase.clone(), wrapped_key: None, source });
        }
        let key = sibling.and_then(SiblingKey::as_recovery_key).unwrap_or_else(RecoveryKey::generate);
        let secret = Secret::new(key.as_str());
        let config = Config::new(random(), SecretKind::Random, false, secret.expose().as_bytes());
        let wrapped = WrappedKey::new(&key, passphrase.expose(), config.clone(), 1)?;
        self.keys.insert(&wrapped, &secret);
        Ok(Identity { config, secret, wrapped_key: Some(wrapped), source })
    }

    /// Empty if the manifest says that the repository is not encrypted.
    fn passphrase(&self) -> &str {
        self.options.passphrase.as_ref().map_or("", Secret::expose)
    }

    /// Gets the secret of a repository whose config is known.
    fn open(&self, config: Config, source: ConfigSource) -> Result<Identity> {
        let passphrase = self.passphrase();
        self.require_matching_encryption(config.secret != SecretKind::None)?;
        if let Some(key) = RecoveryKey::parse(passphrase)
            && config.accepts(key.as_str().as_bytes())
        {
            return Ok(Identity { config, secret: Secret::new(key.as_str()), wrapped_key: None, source });
        }
        let mut identity = Identity { config, secret: Secret::new(passphrase), wrapped_key: None, source };
        if identity.config.secret == SecretKind::Random {
            let (wrapped, secret) = self.unwrap_key(&identity.config)?;
            identity.wrapped_key = Some(wrapped);
            identity.secret = secret;
        }
        if identity.config.accepts(identity.secret.expose().as_bytes()) {
            return Ok(identity);
        }
        if identity.config.secret == SecretKind::Passphrase {
            return Err(self.wrong_passphrase());
        }
        refuse!("{}: {} has been altered", self.store.location(), layout::CONFIG)
    }

    fn require_matching_encryption(&self, is_encrypted: bool) -> Result<()> {
        let location = self.store.location();
        let has_passphrase = !self.passphrase().is_empty();
        if is_encrypted && !has_passphrase {
            let message =
                format!("{location} is encrypted, yet the manifest says encrypt = false; give its passphrase");
            return Err(Error::Passphrase(message));
        }
        if has_passphrase && !is_encrypted {
            return Err(Error::Passphrase(format!("{location} is not encrypted, yet the manifest gives a passphrase")));
        }
        Ok(())
    }

    /// The copy of the wrapped key that the passphrase opens, and the secret inside it.
    fn unwrap_key(&self, config: &Config) -> Result<(WrappedKey, Secret)> {
        let mut tried: Option<WrappedKey> = None;
        for name in layout::KEYS {
            let Ok(copy) = stored_keys::read_key_copy(&self.store, name)? else { continue };
            if copy.config.id != config.id || tried.as_ref() == Some(&copy) {
                continue;
            }
            if let Some(secret) = self.keys.open(&copy, self.passphrase())? {
                return Ok((copy, secret));
            }
            tried = Some(copy);
        }
        if tried.is_some() {
            return Err(self.wrong_passphrase());
        }
        // This machine's copy may be under a passphrase that has since been changed, so it is the last resort.
        let Some(local_copy) = state::saved_wrapped_key(&self.options.state_dir, config) else {
            let location = self.store.location();
            refuse!("every copy of the key of {location} is lost or damaged; give the recovery key as the passphrase");
        };
        match self.keys.open(&local_copy, self.passphrase())? {
            Some(secret) => Ok((local_copy, secret)),
            None => Err(self.wrong_passphrase()),
        }
    }

    /// Tries this machine's copies of the configs that it has seen at this location.
    fn recover_from_state_folder(&self) -> Result<Option<Identity>> {
        for config in self.known.saved_configs() {
            match self.open_and_prove(config) {
                Ok(identity) => return Ok(Some(identity)),
                // This config is that of another repository, or no blob is online to tell.
                Err(Error::Passphrase(_) | Error::Refused(_) | Error::Offline(_)) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(None)
    }

    fn open_and_prove(&self, config: Config) -> Result<Identity> {
        let identity = self.open(config, ConfigSource::Recovered)?;
        self.prove_by_data(&identity.secret)?;
        Ok(identity)
    }

    /// A new repository must not be mixed with somebody's files.
    fn require_empty(&self) -> Result<()> {
        if let Some(name) = first_name(&self.store)? {
            refuse!("{} is neither a repository nor empty: it holds {name}", self.store.location());
        }
        Ok(())
    }

    /// Makes up a config for a store that has data and no config.
    fn identify_by_data(&self, had_config: bool) -> Result<Identity> {
        if !self.store.has_any(layout::SNAPSHOTS)? && self.store.has_any(ARIUS_5_STATES)? {
            refuse!("{} is a repository of Arius 5; migrate it with Arius 7 first", self.store.location());
        }
        let passphrase = self.passphrase();
        let (kind, secret) = match RecoveryKey::parse(passphrase) {
            Some(key) => (SecretKind::Random, Secret::new(key.as_str())),
            None if passphrase.is_empty() => (SecretKind::None, Secret::new("")),
            None => (SecretKind::Passphrase, Secret::new(passphrase)),
        };
        match self.prove_by_data(&secret) {
            Err(Error::Passphrase(reason) | Error::Refused(reason)) if had_config => {
                let advice = "the repository's config and keys are lost; if it has a recovery key, give that";
                return Err(Error::Passphrase(format!("{advice}: {reason}")));
            }
            outcome => outcome?,
        }
        // Arius has no recovery keys, so a repository that opens with one is ours.
        let is_from_arius = kind != SecretKind::Random;
        let config = Config::new(random(), kind, is_from_arius, secret.expose().as_bytes());
        Ok(Identity { config, secret, wrapped_key: None, source: ConfigSource::Unadopted })
    }

    /// With no config to check it against, the secret must open a blob that is there.
    fn prove_by_data(&self, secret: &Secret) -> Result<()> {
        let codec = Codec::new(secret.expose().as_bytes());
        let mut unopened = Vec::new();
        for blob in data_blobs(&self.store) {
            let blob = blob?;
            if blob.size == 0 || !blob.is_readable() {
                continue;
            }
            // Opening decrypts the first block, and finds the magic number of its compression.
            match codec.open(&self.store, &BlobId::parse(&blob.name)) {
                Ok(_) => return Ok(()),
                Err(Error::Damage(_)) => unopened.push(blob.name),
                Err(error) => return Err(error),
            }
            if unopened.len() == PROOF_TRIES {
                break;
            }
        }
        let location = self.store.location();
        let Some(sample) = unopened.last() else {
            return Err(Error::offline_metadata(format!("{location}: no online blob can prove the passphrase")));
        };
        // A blob that is too short to read from counts as not encrypted.
        let mut start = [0; 8];
        let _ = self.store.read(sample)?.body.read_exact(&mut start);
        let is_encrypted = is_envelope(&start);
        self.require_matching_encryption(is_encrypted)?;
        if is_encrypted {
            return Err(self.wrong_passphrase());
        }
        refuse!("{location} holds no blob that can be read")
    }

    fn wrong_passphrase(&self) -> Error {
        let hint = if RecoveryKey::is_mistyped(self.passphrase()) {
            ": it looks like a mistyped recovery key".to_owned()
        } else if let Some(what) = passphrase::invisible_part(self.passphrase()) {
            format!(": it {what}")
        } else {
            String::new()
        };
        Error::Passphrase(format!("wrong passphrase for {}{hint}", self.store.location()))
    }
}

pub(super) fn holds_repository(store: &ReadOnlyStore) -> Result<bool> {
    match has_config_or_data(store) {
        Err(error) if error.kind == ErrorKind::NoContainer => Ok(false),
        outcome => Ok(outcome?),
    }
}

/// The snapshots are asked for first, since a listing of everything is slow in a big repository.
fn is_empty(store: &ReadOnlyStore) -> store::Result<bool> {
    Ok(!store.has_any(layout::SNAPSHOTS)? && first_name(store)?.is_none())
}

/// The name of some blob that is neither litter nor left over from an attempt to create a repository.
fn first_name(store: &ReadOnlyStore) -> store::Result<Option<String>> {
    for blob in store.list("") {
        let name = blob?.name;
        let is_leftover = [layout::LOCK, layout::CONFIG, ARIUS_PROBE].contains(&name.as_str());
        if !is_leftover && !layout::is_litter(&name) {
            return Ok(Some(name));
        }
    }
    Ok(None)
}

fn has_config_or_data(store: &ReadOnlyStore) -> store::Result<bool> {
    for name in [layout::CONFIG, layout::KEYS[0], layout::KEYS[1]] {
        if store.head(name)?.is_some() {
            return Ok(true);
        }
    }
    has_data(store)
}

fn has_data(store: &ReadOnlyStore) -> store::Result<bool> {
    let first = data_blobs(store).next().transpose()?;
    Ok(first.is_some())
}

/// Leaves out other people's files, which would neither prove a passphrase nor make a repository.
fn data_blobs(store: &ReadOnlyStore) -> impl Iterator<Item = store::Result<Blob>> {
    let prefixes = [layout::SNAPSHOTS, layout::TREES, layout::SHARDS, layout::CHUNKS];
    let listed = prefixes.into_iter().flat_map(|prefix| store.list(prefix));
    listed.filter(|listed| match listed {
        Ok(blob) => layout::is_data(&blob.name),
        Err(_) => true,
    })
}
