//! A validated `[repository.NAME]` table.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use jiff::civil::Time;

use super::azure::{self, Azure, SignIn};
use super::diagnostics::{Fault, require};
use super::paths::{Base, resolved};
use super::values::{FromText, ShortOr, Text};
use super::{SecretSource, document};
use crate::clock::Stop;
use crate::cost::Tier;
use crate::repository::{Options, Policy};
use crate::store::{AzureLocation, Credential, Location, StoreOptions};
use crate::timetable::Timetable;

const MIB: u64 = 1 << 20;

#[derive(Clone, Debug)]
pub struct Repository {
    pub name: String,
    pub place: Place,
    /// `None` where `encrypt = false`.
    pub passphrase: Option<SecretSource>,
    pub policy: Policy,
    pub upload_limit: Timetable,
    pub download_limit: Timetable,
}

#[derive(Clone, Debug)]
pub enum Place {
    Folder { path: PathBuf, removable: bool },
    Azure(Box<Azure>),
}

impl Repository {
    pub(super) fn validate(name: String, mut table: document::Repository, base: &Base) -> Result<Self, Fault> {
        let place = match base.optional("path", table.path.take())? {
            Some(path) => folder(path, &table)?,
            None => Place::Azure(Box::new(azure::validate(&mut table, base)?)),
        };
        let passphrase = SecretSource::validate("passphrase", table.passphrase, base)?;
        match (&passphrase, table.encrypt.unwrap_or(true)) {
            (None, true) => return Err(Fault::new("set `passphrase`, or `encrypt = false` to store in the clear")),
            (Some(_), false) => return Err(Fault::at("encrypt", "false contradicts `passphrase`; remove one of them")),
            _ => {}
        }
        let level_is_valid = table.compression.is_none_or(|level| (1..=19).contains(&level));
        require(level_is_valid, "compression", "expected a zstd level from 1 to 19")?;
        let bundle_below = table.bundle_below.map(|Text(size)| size.as_u64());
        require(bundle_below.is_none_or(|size| size <= 64 * MIB), "bundle-below", "it is at most \"64MiB\"")?;
        if table.shared_with_arius == Some(true) {
            require(table.thin_chunks != Some(false), "thin-chunks", "`shared-with-arius` needs thin chunks")?;
            let as_arius = bundle_below.is_none_or(|size| size == MIB);
            require(as_arius, "bundle-below", "`shared-with-arius` fixes it at \"1MiB\"")?;
        }
        Ok(Self {
            name,
            place,
            passphrase,
            policy: Policy {
                compression: table.compression,
                bundle_below,
                thin_chunks: table.thin_chunks,
                shared_with_arius: table.shared_with_arius,
                trash_for: table.trash_for.map_or(Duration::from_hours(14 * 24), |Text(time)| time),
                lock_wait: table.lock_wait.map_or(Duration::from_mins(1), |Text(time)| time),
            },
            upload_limit: timetable(table.upload_limit).map_err(|fault| fault.under("upload-limit"))?,
            download_limit: timetable(table.download_limit).map_err(|fault| fault.under("download-limit"))?,
        })
    }

    /// What the repository layer needs. This fetches the secrets.
    pub fn options(&self, state_dir: &Path, stop: &Stop) -> Result<Options> {
        let fetch = |key: &str, source: &SecretSource| {
            source.fetch(stop).with_context(|| format!("cannot get the {key} of repository {}", self.name))
        };
        let (location, tier, rehydrate_to, prices) = match &self.place {
            Place::Folder { path, .. } => (Location::Folder(path.clone()), Tier::Hot, Tier::Hot, None),
            Place::Azure(azure) => {
                let Azure { account, container, endpoint, sign_in, tier, rehydrate_to, prices } = *azure.clone();
                let credential = match &sign_in {
                    SignIn::Key(source) => Credential::Key(fetch("key", source)?),
                    SignIn::Sas(source) => Credential::Sas(fetch("SAS", source)?),
                    SignIn::ConnectionString(source) => {
                        Credential::ConnectionString(fetch("connection string", source)?)
                    }
                    SignIn::Login(login) => Credential::Login(*login),
                };
                let location = Location::Azure(AzureLocation { account, container, endpoint, credential });
                (location, tier, rehydrate_to, Some(prices))
            }
        };
        let (upload_limit, download_limit) = (self.upload_limit.clone(), self.download_limit.clone());
        Ok(Options {
            store: StoreOptions { location, upload_limit, download_limit },
            passphrase: self.passphrase.as_ref().map(|source| fetch("passphrase", source)).transpose()?,
            state_dir: state_dir.into(),
            tier,
            rehydrate_to,
            prices,
            policy: self.policy,
        })
    }

    pub fn folder(&self) -> Option<&Path> {
        match &self.place {
            Place::Folder { path, .. } => Some(path),
            Place::Azure(_) => None,
        }
    }

    pub fn secrets(&self) -> impl Iterator<Item = &SecretSource> {
        let sign_in = match &self.place {
            Place::Azure(azure) => match &azure.sign_in {
                SignIn::Key(source) | SignIn::Sas(source) | SignIn::ConnectionString(source) => Some(source),
                SignIn::Login(_) => None,
            },
            Place::Folder { .. } => None,
        };
        self.passphrase.iter().chain(sign_in)
    }

    /// Whether two tables surely name the same storage.
    pub(super) fn is_same_as(&self, other: &Self) -> bool {
        match (&self.place, &other.place) {
            _ if self.name == other.name => true,
            (Place::Folder { path: ours, .. }, Place::Folder { path: theirs, .. }) => {
                resolved(ours) == resolved(theirs)
            }
            (Place::Azure(ours), Place::Azure(theirs)) => {
                ours.account.is_some()
                    && (&ours.account, &ours.container, &ours.endpoint)
                        == (&theirs.account, &theirs.container, &theirs.endpoint)
            }
            _ => false,
        }
    }
}

impl std::fmt::Display for Place {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Folder { path, .. } => path.display().fmt(formatter),
            Self::Azure(azure) => {
                let account = azure.account.as_ref().map_or(String::new(), |account| format!("{account}/"));
                write!(formatter, "Azure container {account}{}, {} tier", azure.container, azure.tier)
            }
        }
    }
}

fn folder(path: PathBuf, table: &document::Repository) -> Result<Place, Fault> {
    let azure_keys = [
        ("account", table.account.is_some()),
        ("container", table.container.is_some()),
        ("endpoint", table.endpoint.is_some()),
        ("key", table.key.is_some()),
        ("sas", table.sas.is_some()),
        ("connection-string", table.connection_string.is_some()),
        ("login", table.login.is_some()),
        ("tier", table.tier.is_some()),
        ("rehydrate-to", table.rehydrate_to.is_some()),
        ("region", table.region.is_some()),
        ("prices", table.prices.is_some()),
    ];
    for (key, present) in azure_keys {
        require(!present, key, "this key is for Azure, but `path` makes the repository a folder")?;
    }
    Ok(Place::Folder { path, removable: table.removable.unwrap_or(false) })
}

fn timetable(written: Option<ShortOr<document::Timetable>>) -> Result<Timetable, Fault> {
    let mut rates = BTreeMap::new();
    match written {
        None => {}
        Some(ShortOr::Short(Text(rate))) => drop(rates.insert(Time::midnight(), rate.0)),
        Some(ShortOr::Table(table)) => {
            for (key, Text(rate)) in table.0 {
                let time = Time::from_text(key.trim()).map_err(|message| Fault::at(&key, message))?;
                require(rates.insert(time, rate.0).is_none(), &key, "this time is given twice")?;
            }
        }
    }
    Ok(Timetable(rates))
}
