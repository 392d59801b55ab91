//! A validated `[repository.NAME]` table.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use jiff::civil::Time;
use url::Url;

use super::diagnostics::{Fault, require};
use super::paths::{Base, resolved};
use super::values::{FromText, ShortOr, Text};
use super::{SecretSource, document, suggestion};
use crate::clock::Stop;
use crate::cost::{Prices, REGIONS, Tier, TierPrices};
use crate::repository::Options;
use crate::store::{AzureLocation, Credential, Location, Login, StoreOptions};
use crate::timetable::Timetable;

const MIB: u64 = 1 << 20;

#[derive(Clone, Debug)]
pub struct Repository {
    pub name: String,
    pub place: Place,
    /// `None` where `encrypt = false`.
    pub passphrase: Option<SecretSource>,
    pub compression: Option<i32>,
    pub bundle_below: Option<u64>,
    pub thin_chunks: Option<bool>,
    pub shared_with_arius: Option<bool>,
    pub trash_for: Duration,
    pub lock_wait: Duration,
    pub upload_limit: Timetable,
    pub download_limit: Timetable,
}

#[derive(Clone, Debug)]
pub enum Place {
    Folder { path: PathBuf, removable: bool },
    Azure(Box<Azure>),
}

#[derive(Clone, Debug)]
pub struct Azure {
    pub account: Option<String>,
    pub container: String,
    pub endpoint: Option<Url>,
    pub sign_in: SignIn,
    pub tier: Tier,
    pub rehydrate_to: Tier,
    pub prices: Prices,
}

#[derive(Clone, Debug)]
pub enum SignIn {
    Key(SecretSource),
    Sas(SecretSource),
    ConnectionString(SecretSource),
    Login(Login),
}

impl Repository {
    pub(super) fn validate(name: String, mut table: document::Repository, base: &Base) -> Result<Self, Fault> {
        let place = match base.optional("path", table.path.take())? {
            Some(path) => folder(path, &table)?,
            None => Place::Azure(Box::new(azure(&mut table, base)?)),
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
            compression: table.compression,
            bundle_below,
            thin_chunks: table.thin_chunks,
            shared_with_arius: table.shared_with_arius,
            trash_for: table.trash_for.map_or(Duration::from_hours(14 * 24), |Text(time)| time),
            lock_wait: table.lock_wait.map_or(Duration::from_mins(1), |Text(time)| time),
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
            compression: self.compression,
            bundle_below: self.bundle_below,
            thin_chunks: self.thin_chunks,
            shared_with_arius: self.shared_with_arius,
            trash_for: self.trash_for,
            lock_wait: self.lock_wait,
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

impl Azure {
    pub fn check_account(name: &str) -> Result<(), &'static str> {
        let is_valid = (3..=24).contains(&name.len()) && is_plain(name);
        is_valid.then_some(()).ok_or("an account's name is 3 to 24 letters and digits; a URL goes in `endpoint`")
    }

    pub fn check_container(name: &str) -> Result<(), &'static str> {
        let is_valid = (3..=63).contains(&name.len()) && name.split('-').all(is_plain);
        is_valid.then_some(()).ok_or("a container's name is 3 to 63 lower-case letters, digits and single hyphens")
    }
}

fn is_plain(word: &str) -> bool {
    !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit())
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

fn azure(table: &mut document::Repository, base: &Base) -> Result<Azure, Fault> {
    let container = table.container.take().ok_or(Fault::new("set `path` for a folder, or `container` for Azure"))?;
    let container = container.to_ascii_lowercase();
    Azure::check_container(&container).map_err(|rule| Fault::at("container", rule))?;
    require(table.removable.is_none(), "removable", "this key is for a folder, not for Azure")?;

    let mut ways = [
        SecretSource::validate("key", table.key.take(), base)?.map(SignIn::Key),
        SecretSource::validate("sas", table.sas.take(), base)?.map(SignIn::Sas),
        SecretSource::validate("connection-string", table.connection_string.take(), base)?
            .map(SignIn::ConnectionString),
        table.login.map(|Text(login)| SignIn::Login(login)),
    ]
    .into_iter()
    .flatten();
    let (Some(sign_in), None) = (ways.next(), ways.next()) else {
        return Err(Fault::new("set exactly one of `key`, `sas`, `connection-string` and `login`"));
    };

    let account = table.account.take().map(|name| name.to_ascii_lowercase());
    if account.is_none() && !matches!(sign_in, SignIn::ConnectionString(_)) {
        return Err(Fault::new("the key `account` is missing"));
    }
    account.as_deref().map(Azure::check_account).transpose().map_err(|rule| Fault::at("account", rule))?;

    let rehydrate_to = table.rehydrate_to.map_or(Tier::Hot, |Text(tier)| tier);
    require(rehydrate_to.is_online(), "rehydrate-to", "expected an online tier: hot, cool or cold")?;
    Ok(Azure {
        account,
        container,
        endpoint: table.endpoint.as_deref().map(endpoint).transpose()?,
        sign_in,
        tier: table.tier.map_or(Tier::Archive, |Text(tier)| tier),
        rehydrate_to,
        prices: prices(table.region.as_deref().unwrap_or(REGIONS[0]), table.prices.take().unwrap_or_default())?,
    })
}

fn endpoint(text: &str) -> Result<Url, Fault> {
    let url = Url::from_text(text).map_err(|message| Fault::at("endpoint", message))?;
    let is_bare = url.query().is_none() && url.fragment().is_none() && !url.authority().contains('@');
    require(is_bare, "endpoint", "the URL must hold no query or password; a token goes in `sas`")?;
    Ok(url)
}

fn prices(region: &str, written: document::Prices) -> Result<Prices, Fault> {
    // The portal shows "West Europe".
    let built_in = Prices::for_region(&region.replace(' ', ""));
    let price = |key: &str, written: Option<f64>, built_in: Option<f64>| match written.or(built_in) {
        Some(price) if price.is_finite() && price >= 0.0 => Ok(price),
        Some(_) => Err(Fault::at("prices", format!("`{key}` must be zero or more"))),
        None => Err(Fault::at(
            "region",
            format!(
                "there are no built-in prices for this region, and `prices.{key}` is not set. \
                 Set every price, or name another region{}",
                suggestion(region, REGIONS)
            ),
        )),
    };
    let tier = |tier: Tier, written: Option<document::TierPrices>| {
        let (written, known) = (written.unwrap_or_default(), built_in.as_ref().map(|all| all.tiers[tier as usize]));
        Ok(TierPrices {
            storage: price(&format!("{tier}.storage"), written.storage, known.map(|known| known.storage))?,
            write: price(&format!("{tier}.write"), written.write, known.map(|known| known.write))?,
            read: price(&format!("{tier}.read"), written.read, known.map(|known| known.read))?,
            retrieval: price(&format!("{tier}.retrieval"), written.retrieval, known.map(|known| known.retrieval))?,
        })
    };
    let known = built_in.as_ref();
    Ok(Prices {
        tiers: [
            tier(Tier::Hot, written.hot)?,
            tier(Tier::Cool, written.cool)?,
            tier(Tier::Cold, written.cold)?,
            tier(Tier::Archive, written.archive)?,
        ],
        high_priority_read: price(
            "high-priority-read",
            written.high_priority_read,
            known.map(|known| known.high_priority_read),
        )?,
        high_priority_retrieval: price(
            "high-priority-retrieval",
            written.high_priority_retrieval,
            known.map(|known| known.high_priority_retrieval),
        )?,
        egress: price("egress", written.egress, known.map(|known| known.egress))?,
    })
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
