//! A validated `[repository.NAME]` table.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::civil::Time;

use super::azure::{Azure, SignIn};
use super::error::{FieldError, forbid, require};
use super::paths::{BaseFolder, resolved};
use super::s3::S3;
use super::values::FromText;
use super::wrappers::{Quoted, ShortOr};
use super::{OmittedPassphrase, SecretError, SecretSource, document};
use crate::clock::Stop;
use crate::cost::{Prices, Tier};
use crate::repository::{Options, Policy};
use crate::store::{AzureLocation, Credential, Location, Login, S3Location, Secret, StoreOptions};
use crate::timetable::Timetable;

const MIB: u64 = 1 << 20;
const DEFAULT_TRASH_FOR: Duration = Duration::from_hours(14 * 24);
const DEFAULT_STALE_AFTER: Duration = Duration::from_hours(30 * 24);
const DEFAULT_LOCK_WAIT: Duration = Duration::from_mins(1);

/// Where a repository is, and how to open and write it. Its secrets are named, but not yet fetched.
#[derive(Clone, Debug)]
pub struct RepositorySpec {
    pub(crate) name: String,
    pub(crate) place: Place,
    /// `None` where `encrypt = false`.
    pub(crate) passphrase: Option<SecretSource>,
    pub(super) policy: Policy,
    /// `None` unless it is removable.
    pub(crate) stale_after: Option<Duration>,
    upload_limit: Timetable,
    download_limit: Timetable,
}

#[derive(Clone, Debug)]
pub(crate) enum Place {
    Folder { path: PathBuf, removable: bool },
    Azure(Box<Azure>),
    S3(Box<S3>),
}

impl RepositorySpec {
    pub(super) fn validate(
        name: String,
        mut table: document::Repository,
        base: &BaseFolder,
        omitted: OmittedPassphrase,
    ) -> Result<Self, FieldError> {
        let place = if let Some(path) = base.optional_path("path", table.path.take())? {
            folder(path, &table)?
        } else if let Some(bucket) = table.bucket.take() {
            Place::S3(Box::new(S3::validate(bucket, &mut table, base)?))
        } else {
            Place::Azure(Box::new(Azure::validate(&mut table, base)?))
        };
        let mut passphrase = SecretSource::validate("passphrase", table.passphrase.take(), base)?;
        let encrypt = table.encrypt.unwrap_or(true);
        if encrypt && passphrase.is_none() {
            if omitted == OmittedPassphrase::Refuse {
                return Err(FieldError::new(
                    "set `passphrase`, or `encrypt = false` to store in the clear; \
                     only the commands that read ask for a passphrase, and only on a terminal",
                ));
            }
            passphrase = Some(SecretSource::Omitted);
        }
        require(encrypt || passphrase.is_none(), "encrypt", "false contradicts `passphrase`; remove one of them")?;
        let policy = policy(&table)?;
        let stale_after = stale_after(&table)?;
        let upload_limit = timetable(table.upload_limit).map_err(|error| error.under("upload-limit"))?;
        let download_limit = timetable(table.download_limit).map_err(|error| error.under("download-limit"))?;
        Ok(Self { name, place, passphrase, policy, stale_after, upload_limit, download_limit })
    }

    /// Fetches the secrets, and returns all that the repository layer needs.
    pub(crate) fn options(&self, state_dir: &Path, stop: &Stop) -> Result<Options, SecretError> {
        let store = StoreOptions {
            location: self.location(stop)?,
            upload_limit: self.upload_limit.clone(),
            download_limit: self.download_limit.clone(),
        };
        let passphrase = match &self.passphrase {
            Some(source) => Some(self.fetch("passphrase", source, stop)?),
            None => None,
        };
        Ok(Options {
            store,
            passphrase,
            state_dir: state_dir.into(),
            tier: self.tier(),
            rehydrate_to: self.azure().map_or(self.tier().provider().warmest_tier(), |azure| azure.rehydrate_to),
            prices: self.prices().cloned(),
            policy: self.policy,
        })
    }

    fn location(&self, stop: &Stop) -> Result<Location, SecretError> {
        match &self.place {
            Place::Folder { path, .. } => Ok(Location::Folder(path.clone())),
            Place::Azure(azure) => self.azure_location(azure, stop),
            Place::S3(s3) => self.s3_location(s3, stop),
        }
    }

    fn s3_location(&self, s3: &S3, stop: &Stop) -> Result<Location, SecretError> {
        Ok(Location::S3(S3Location {
            bucket: s3.bucket.clone(),
            prefix: s3.prefix.clone(),
            region: s3.region.clone(),
            endpoint: s3.endpoint.clone(),
            access_key: self.fetch("access key", &s3.access_key, stop)?,
            secret_key: self.fetch("secret key", &s3.secret_key, stop)?,
            session_token: match &s3.session_token {
                Some(source) => Some(self.fetch("session token", source, stop)?),
                None => None,
            },
        }))
    }

    fn azure_location(&self, azure: &Azure, stop: &Stop) -> Result<Location, SecretError> {
        let credential = match &azure.sign_in {
            SignIn::Key(source) => Credential::Key(self.fetch("key", source, stop)?),
            SignIn::Sas(source) => Credential::Sas(self.fetch("SAS", source, stop)?),
            SignIn::ConnectionString(source) => {
                Credential::ConnectionString(self.fetch("connection string", source, stop)?)
            }
            SignIn::Login(login) => Credential::Login(*login),
        };
        Ok(Location::Azure(AzureLocation {
            account: azure.account.clone(),
            container: azure.container.clone(),
            endpoint: azure.endpoint.clone(),
            credential,
        }))
    }

    fn fetch(&self, what: &str, source: &SecretSource, stop: &Stop) -> Result<Secret, SecretError> {
        tracing::debug!(repository = self.name, "fetching the {what}");
        source.fetch(stop).map_err(|error| error.about(format!("cannot get the {what} of repository {}", self.name)))
    }

    fn azure(&self) -> Option<&Azure> {
        match &self.place {
            Place::Folder { .. } | Place::S3(_) => None,
            Place::Azure(azure) => Some(azure),
        }
    }

    /// The tier of new chunks. A folder has no tiers, and counts as Hot.
    pub(super) fn tier(&self) -> Tier {
        match &self.place {
            Place::Folder { .. } => Tier::Hot,
            Place::Azure(azure) => azure.tier,
            Place::S3(s3) => s3.tier,
        }
    }

    fn prices(&self) -> Option<&Prices> {
        match &self.place {
            Place::Folder { .. } => None,
            Place::Azure(azure) => Some(&azure.prices),
            Place::S3(s3) => s3.prices.as_ref(),
        }
    }

    pub(crate) fn has_upload_limit(&self) -> bool {
        !self.upload_limit.0.is_empty()
    }

    /// The kind of Microsoft Entra sign-in, if the repository uses one.
    pub(crate) fn login(&self) -> Option<Login> {
        match self.azure()?.sign_in {
            SignIn::Login(login) => Some(login),
            _ => None,
        }
    }

    pub(crate) fn folder(&self) -> Option<&Path> {
        match &self.place {
            Place::Folder { path, .. } => Some(path),
            Place::Azure(_) | Place::S3(_) => None,
        }
    }

    pub(super) fn secrets(&self) -> impl Iterator<Item = &SecretSource> {
        let sign_in = match &self.place {
            Place::Folder { .. } => Vec::new(),
            Place::Azure(azure) => Vec::from_iter(azure.sign_in.secret()),
            Place::S3(s3) => s3.secrets().collect(),
        };
        self.passphrase.iter().chain(sign_in)
    }

    /// Whether two tables surely name the same storage.
    pub(crate) fn is_same_as(&self, other: &Self) -> bool {
        if self.name == other.name {
            return true;
        }
        match (&self.place, &other.place) {
            (Place::Folder { path: ours, .. }, Place::Folder { path: theirs, .. }) => {
                resolved(ours) == resolved(theirs)
            }
            (Place::Azure(ours), Place::Azure(theirs)) => ours.is_same_as(theirs),
            (Place::S3(ours), Place::S3(theirs)) => ours.is_same_as(theirs),
            _ => false,
        }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Folder { path, .. } => path.display().fmt(formatter),
            Self::Azure(azure) => {
                let account = azure.account.as_ref().map_or(String::new(), |account| format!("{account}/"));
                write!(formatter, "Azure container {account}{}, {} tier", azure.container, azure.tier)
            }
            Self::S3(s3) => {
                let path = format!("{}/{}", s3.bucket, s3.prefix);
                write!(formatter, "S3 bucket {}, {} tier", path.trim_end_matches('/'), s3.tier)
            }
        }
    }
}

impl document::Repository {
    /// The keys that only Azure has, each with whether it is present.
    pub(super) fn azure_keys(&self) -> [(&'static str, bool); 7] {
        [
            ("account", self.account.is_some()),
            ("container", self.container.is_some()),
            ("key", self.key.is_some()),
            ("sas", self.sas.is_some()),
            ("connection-string", self.connection_string.is_some()),
            ("login", self.login.is_some()),
            ("rehydrate-to", self.rehydrate_to.is_some()),
        ]
    }

    /// The same for S3.
    pub(super) fn s3_keys(&self) -> [(&'static str, bool); 5] {
        [
            ("bucket", self.bucket.is_some()),
            ("prefix", self.prefix.is_some()),
            ("access-key", self.access_key.is_some()),
            ("secret-key", self.secret_key.is_some()),
            ("session-token", self.session_token.is_some()),
        ]
    }
}

fn folder(path: PathBuf, table: &document::Repository) -> Result<Place, FieldError> {
    let cloud_keys = [
        ("endpoint", table.endpoint.is_some()),
        ("tier", table.tier.is_some()),
        ("region", table.region.is_some()),
        ("prices", table.prices.is_some()),
    ];
    forbid(&table.azure_keys(), "this key is for Azure, but `path` makes the repository a folder")?;
    forbid(&table.s3_keys(), "this key is for S3, but `path` makes the repository a folder")?;
    forbid(&cloud_keys, "this key is for Azure or S3, but `path` makes the repository a folder")?;
    Ok(Place::Folder { path, removable: table.removable.unwrap_or(false) })
}

fn stale_after(table: &document::Repository) -> Result<Option<Duration>, FieldError> {
    if table.removable == Some(true) {
        return Ok(Some(table.stale_after.map_or(DEFAULT_STALE_AFTER, |Quoted(time)| time)));
    }
    require(table.stale_after.is_none(), "stale-after", "this key is for a repository with `removable = true`")?;
    Ok(None)
}

fn policy(table: &document::Repository) -> Result<Policy, FieldError> {
    let split_above = table.split_above.map(|Quoted(size)| size.as_u64());
    require(split_above.is_none_or(|size| size >= 64 << 10), "split-above", "it is at least \"64KiB\"")?;
    let bundle_below = table.bundle_below.map(|Quoted(size)| size.as_u64());
    require(bundle_below.is_none_or(|size| size <= 64 * MIB), "bundle-below", "it is at most \"64MiB\"")?;
    if table.shared_with_arius == Some(true) {
        require(table.thin_chunks != Some(false), "thin-chunks", "`shared-with-arius` needs thin chunks")?;
        require(split_above.is_none(), "split-above", "with `shared-with-arius` no file is split")?;
        let bundles_as_arius = bundle_below.is_none_or(|size| size == MIB);
        require(bundles_as_arius, "bundle-below", "`shared-with-arius` fixes it at \"1MiB\"")?;
    }
    Ok(Policy {
        compression: table.compression.map(|value| value.0).unwrap_or_default(),
        bundle_below,
        split_above,
        thin_chunks: table.thin_chunks,
        shared_with_arius: table.shared_with_arius,
        trash_for: table.trash_for.map_or(DEFAULT_TRASH_FOR, |Quoted(time)| time),
        lock_wait: table.lock_wait.map_or(DEFAULT_LOCK_WAIT, |Quoted(time)| time),
    })
}

fn timetable(written: Option<ShortOr<document::Timetable>>) -> Result<Timetable, FieldError> {
    let mut rates = BTreeMap::new();
    match written {
        None => {}
        Some(ShortOr::Short(Quoted(rate))) => {
            rates.insert(Time::midnight(), rate.0);
        }
        Some(ShortOr::Table(table)) => {
            for (key, Quoted(rate)) in table.0 {
                let time = Time::from_text(key.trim()).map_err(|message| FieldError::at(&key, message))?;
                require(!rates.contains_key(&time), &key, "this time is given twice")?;
                rates.insert(time, rate.0);
            }
        }
    }
    Ok(Timetable(rates))
}
