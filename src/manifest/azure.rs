//! The keys of a `[repository.NAME]` table that are for Azure.

use url::Url;

use super::diagnostics::{Fault, require};
use super::paths::Base;
use super::values::{FromText, Text};
use super::{SecretSource, document, prices};
use crate::cost::{Prices, REGIONS, Tier};
use crate::store::Login;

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

pub(super) fn validate(table: &mut document::Repository, base: &Base) -> Result<Azure, Fault> {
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
        prices: prices::validate(
            table.region.as_deref().unwrap_or(REGIONS[0]),
            table.prices.take().unwrap_or_default(),
        )?,
    })
}

fn endpoint(text: &str) -> Result<Url, Fault> {
    let url = Url::from_text(text).map_err(|message| Fault::at("endpoint", message))?;
    let is_bare = url.query().is_none() && url.fragment().is_none() && !url.authority().contains('@');
    require(is_bare, "endpoint", "the URL must hold no query or password; a token goes in `sas`")?;
    Ok(url)
}
