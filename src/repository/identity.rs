//! Finding out which repository a store holds, and proving the secret, without writing anything.

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::blobs::{Codec, archived_metadata};
use super::state::{self, Sightings};
use super::{Damaged, Options, passphrase, survive};
use crate::format::config::{self, Config, FORMAT, SecretKind};
use crate::format::envelope::is_envelope;
use crate::format::key::{RecoveryKey, WrappedKey};
use crate::format::{Malformed, layout};
use crate::platform::random;
use crate::store::{Blob, ErrorKind, Secret, Store};

const LONGEST_SHARED_PASSPHRASE: usize = 64;
/// How many blobs may fail to decrypt before the passphrase is called wrong.
const PROOF_TRIES: usize = 5;

pub(super) struct Identity {
    pub config: Config,
    /// `P`. It is empty in a repository without encryption.
    pub secret: Secret,
    /// The copy that the passphrase opened.
    pub wrapped: Option<WrappedKey>,
    pub standing: Standing,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Standing {
    /// The config is in the store.
    Stored,
    /// The config is missing or damaged, and this is a copy of it.
    Recovered,
    /// The store has data and never had a config. This one is made up, until a writer stores it.
    Unadopted,
    /// Nothing is stored yet.
    New,
}

pub(super) struct Inquiry<'a> {
    pub store: &'a dyn Store,
    pub options: &'a Options,
    pub sightings: &'a Sightings,
}

impl Inquiry<'_> {
    /// `None` if the store is empty or does not exist.
    pub fn identify(&self) -> Result<Option<Identity>> {
        let stored = match read_config(self.store) {
            Err(error) if ErrorKind::of(&error) == Some(ErrorKind::NoContainer) => return Ok(None),
            other => survive(other)?,
        };
        let damage = match stored {
            Ok(config) => return self.unlock(config, Standing::Stored).map(Some),
            Err(damage) => damage,
        };
        if let Some(wrapped) = read_keys(self.store)?.into_iter().flatten().next() {
            return self.unlock(wrapped.config, Standing::Recovered).map(Some);
        }
        let was_ours = damage.cause.is_some() || self.any_under(layout::SEGMENTS)?;
        for config in self.sightings.configs().filter(|_| was_ours) {
            if let Ok(identity) = self.unlock(config, Standing::Recovered)
                && self.prove(identity.secret.expose()).is_ok()
            {
                return Ok(Some(identity));
            }
        }
        self.without_config(was_ours)
    }

    /// The identity of a repository that is about to be created.
    pub fn invent(&self) -> Result<Identity> {
        if let Some(passphrase) = &self.options.passphrase {
            passphrase::check_new(passphrase)?;
        }
        let (kind, key) = match &self.options.passphrase {
            None => (SecretKind::None, None),
            Some(passphrase) if self.options.policy.shared_with_arius == Some(true) => {
                ensure!(
                    passphrase.expose().len() <= LONGEST_SHARED_PASSPHRASE,
                    "with shared-with-arius the passphrase may have at most {LONGEST_SHARED_PASSPHRASE} bytes: \
                     in Arius's format, a longer one can be worked out from a blob's name"
                );
                (SecretKind::Passphrase, None)
            }
            Some(_) => (SecretKind::Random, Some(RecoveryKey::generate())),
        };
        let secret = Secret::new(key.as_ref().map_or(self.passphrase(), RecoveryKey::as_str));
        let config = Config::new(random(), kind, false, secret.expose().as_bytes());
        let wrapped = key.map(|key| WrappedKey::new(&key, self.passphrase(), config.clone(), 1)).transpose()?;
        Ok(Identity { config, secret, wrapped, standing: Standing::New })
    }

    fn passphrase(&self) -> &str {
        self.options.passphrase.as_ref().map_or("", Secret::expose)
    }

    fn unlock(&self, config: Config, standing: Standing) -> Result<Identity> {
        let (location, passphrase) = (self.store.location(), self.passphrase());
        match (config.secret, passphrase) {
            (SecretKind::None, "") => {}
            (SecretKind::None, _) => bail!("{location} is not encrypted, yet the manifest gives a passphrase"),
            (_, "") => bail!("{location} is encrypted, yet the manifest says encrypt = false; give its passphrase"),
            _ => {}
        }
        let typed = RecoveryKey::parse(passphrase).filter(|key| config.accepts(key.as_str().as_bytes()));
        let (secret, wrapped) = match typed {
            Some(key) => (Secret::new(key.as_str()), None),
            None if config.secret == SecretKind::Random => self.unwrap(&config)?,
            None => (Secret::new(passphrase), None),
        };
        if !config.accepts(secret.expose().as_bytes()) {
            ensure!(config.secret == SecretKind::Passphrase, "{location}: {} has been altered", layout::CONFIG);
            return Err(self.wrong_passphrase());
        }
        Ok(Identity { config, secret, wrapped, standing })
    }

    fn unwrap(&self, config: &Config) -> Result<(Secret, Option<WrappedKey>)> {
        let mut tried = None;
        for name in layout::KEYS {
            let copy = read_key(self.store, name)?.ok().filter(|copy| copy.config.id == config.id);
            if let Some(copy) = copy.filter(|copy| tried.as_ref() != Some(copy))
                && let Some(key) = tried.insert(copy).open(self.passphrase())?
            {
                return Ok((Secret::new(key.as_str()), tried));
            }
        }
        ensure!(tried.is_none(), self.wrong_passphrase());
        // Our own copy may be under a passphrase that has since been changed, so it is the last resort.
        let location = self.store.location();
        let own = state::wrapped_key(&self.options.state_dir, config).with_context(|| {
            format!("every copy of the key of {location} is lost or damaged; give the recovery key as the passphrase")
        })?;
        let key = own.open(self.passphrase())?.ok_or_else(|| self.wrong_passphrase())?;
        Ok((Secret::new(key.as_str()), Some(own)))
    }

    fn without_config(&self, was_ours: bool) -> Result<Option<Identity>> {
        let location = self.store.location();
        let is_leftover = |name: &str| {
            [layout::LOCK, layout::CONFIG, ".arius-preflight-probe"].contains(&name) || layout::is_litter(name)
        };
        if !has_data(self.store)? {
            return match self.store.list("").find(|blob| !blob.as_ref().is_ok_and(|blob| is_leftover(&blob.name))) {
                None => Ok(None),
                Some(blob) => bail!("{location} is neither a repository nor empty: it holds {}", blob?.name),
            };
        }
        ensure!(
            self.any_under(layout::SNAPSHOTS)? || !self.any_under("states/")?,
            "{location} is a repository of Arius 5; migrate it with Arius 7 first"
        );
        let key = RecoveryKey::parse(self.passphrase());
        let secret = Secret::new(key.as_ref().map_or(self.passphrase(), RecoveryKey::as_str));
        self.prove(secret.expose()).map_err(|error| match was_ours && ErrorKind::of(&error).is_none() {
            true => error.context("the repository's config and keys are lost; if it has a recovery key, give that"),
            false => error,
        })?;
        let kind = match key {
            Some(_) => SecretKind::Random,
            None if secret.expose().is_empty() => SecretKind::None,
            None => SecretKind::Passphrase,
        };
        let config = Config::new(random(), kind, kind != SecretKind::Random, secret.expose().as_bytes());
        Ok(Some(Identity { config, secret, wrapped: None, standing: Standing::Unadopted }))
    }

    /// With no config to ask, the secret must open a blob that is there.
    fn prove(&self, secret: &str) -> Result<()> {
        let (codec, location) = (Codec::new(secret.as_bytes()), self.store.location());
        let blobs = data_blobs(self.store);
        let readable = blobs.filter(|blob| blob.as_ref().map_or(true, |blob| blob.size > 0 && blob.tier.is_online()));
        let mut sample = None;
        for blob in readable.take(PROOF_TRIES) {
            let name = blob?.name;
            // Opening decrypts the first block, and finds the magic number of its compression.
            if survive(codec.open(self.store, &name))?.is_ok() {
                return Ok(());
            }
            sample = Some(name);
        }
        let Some(sample) = sample else {
            let error =
                crate::store::Error::new(ErrorKind::Archived, location, "no online blob can prove the passphrase");
            return Err(archived_metadata(error));
        };
        let mut start = [0; 8];
        let _ = self.store.read(&sample, 0, None)?.body.read_exact(&mut start);
        match (is_envelope(&start), secret) {
            (true, "") => bail!("{location} is encrypted, yet the manifest says encrypt = false; give its passphrase"),
            (false, "") => bail!("{location} holds no blob that can be read"),
            (true, _) => Err(self.wrong_passphrase()),
            (false, _) => bail!("{location} is not encrypted, yet the manifest gives a passphrase"),
        }
    }

    fn any_under(&self, prefix: &str) -> Result<bool> {
        Ok(self.store.list(prefix).next().transpose()?.is_some())
    }

    fn wrong_passphrase(&self) -> anyhow::Error {
        let hint = if RecoveryKey::is_mistyped(self.passphrase()) {
            ": it looks like a mistyped recovery key".into()
        } else if let Some(what) = passphrase::invisible_part(self.passphrase()) {
            format!(": it {what}")
        } else {
            String::new()
        };
        anyhow!("wrong passphrase for {}{hint}", self.store.location())
    }
}

pub(super) fn holds_repository(store: &dyn Store) -> Result<bool> {
    for name in [layout::CONFIG, layout::KEYS[0], layout::KEYS[1]] {
        match store.head(name) {
            Ok(Some(_)) => return Ok(true),
            Ok(None) => {}
            Err(error) if error.kind == ErrorKind::NoContainer => return Ok(false),
            Err(error) => return Err(error.into()),
        }
    }
    match has_data(store) {
        Err(error) if ErrorKind::of(&error) == Some(ErrorKind::NoContainer) => Ok(false),
        other => other,
    }
}

fn has_data(store: &dyn Store) -> Result<bool> {
    Ok(data_blobs(store).next().transpose()?.is_some())
}

/// Leaves out strangers' files, which would neither prove a passphrase nor make a repository.
fn data_blobs(store: &dyn Store) -> impl Iterator<Item = crate::store::Result<Blob>> {
    let prefixes = [layout::SNAPSHOTS, layout::TREES, layout::SHARDS, layout::CHUNKS];
    let blobs = prefixes.into_iter().flat_map(|prefix| store.list(prefix));
    blobs.filter(|blob| blob.as_ref().map_or(true, |blob| layout::is_data(&blob.name)))
}

pub(super) fn read_config(store: &dyn Store) -> Result<Config> {
    let bytes = read_clear(store, layout::CONFIG)?;
    if let Some(format) = Config::format_of(&bytes).filter(|format| *format > FORMAT.into()) {
        bail!(
            "{} has repository format {format}, and this version reads format {FORMAT}; upgrade arius-run",
            store.location()
        );
    }
    blamed(layout::CONFIG, Config::parse(&bytes))
}

pub(super) fn read_keys(store: &dyn Store) -> Result<[Result<WrappedKey, Damaged>; 2]> {
    Ok([read_key(store, layout::KEYS[0])?, read_key(store, layout::KEYS[1])?])
}

fn read_key(store: &dyn Store, name: &str) -> Result<Result<WrappedKey, Damaged>> {
    survive(read_clear(store, name).and_then(|bytes| blamed(name, WrappedKey::parse(&bytes))))
}

fn blamed<T>(name: &str, parsed: Result<T, Malformed>) -> Result<T> {
    parsed.map_err(|error| Damaged::new(name, error).into())
}

fn read_clear(store: &dyn Store, name: &str) -> Result<Vec<u8>> {
    store.get(name, config::LIMIT).map(|(bytes, _)| bytes).map_err(|error| match error.kind {
        ErrorKind::NotFound => Damaged::missing(name).into(),
        ErrorKind::TooLarge => Damaged::new(name, "it is too long").into(),
        ErrorKind::BadMedium => Damaged::new(name, error).into(),
        ErrorKind::Archived => archived_metadata(error),
        _ => error.into(),
    })
}
