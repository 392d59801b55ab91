//! The keys of a `[repository.NAME]` table that are for Azure.

use url::Url;

use super::error::{FieldError, forbid, require};
use super::paths::BaseFolder;
use super::values::endpoint;
use super::wrappers::Quoted;
use super::{SecretSource, document, prices};
use crate::cost::{Prices, Provider, REGIONS, Tier};
use crate::store::Login;

#[derive(Clone, Debug)]
pub(crate) struct Azure {
    /// `None` only beside a connection string, which names the account itself.
    pub(super) account: Option<String>,
    pub(super) container: String,
    pub(super) endpoint: Option<Url>,
    pub(crate) sign_in: SignIn,
    pub(super) tier: Tier,
    pub(super) rehydrate_to: Tier,
    pub(super) prices: Prices,
}

#[derive(Clone, Debug)]
pub(crate) enum SignIn {
    Key(SecretSource),
    Sas(SecretSource),
    ConnectionString(SecretSource),
    Login(Login),
}

impl Azure {
    /// Takes the keys for Azure out of `table`.
    pub(super) fn validate(table: &mut document::Repository, base: &BaseFolder) -> Result<Self, FieldError> {
        let Some(container) = table.container.take() else {
            return Err(FieldError::new("set `path` for a folder, `container` for Azure, or `bucket` for S3"));
        };
        let container = container.to_ascii_lowercase();
        Self::check_container(&container).map_err(|rule| FieldError::at("container", rule))?;
        forbid(&table.s3_keys(), "this key is for S3, but `container` puts the repository on Azure")?;
        require(table.removable.is_none(), "removable", "this key is for a folder, not for Azure")?;

        let sign_in = sign_in(table, base)?;
        let account = table.account.take().map(|name| name.to_ascii_lowercase());
        if let Some(account) = &account {
            Self::check_account(account).map_err(|rule| FieldError::at("account", rule))?;
        } else if !matches!(sign_in, SignIn::ConnectionString(_)) {
            return Err(FieldError::new("the key `account` is missing"));
        }

        let tier = table.tier.map_or(Tier::Archive, |Quoted(tier)| tier);
        let rehydrate_to = table.rehydrate_to.map_or(Tier::Hot, |Quoted(tier)| tier);
        require(tier.provider() == Provider::Azure, "tier", "Azure's tiers are hot, cool, cold and archive")?;
        let is_online = rehydrate_to.is_online() && rehydrate_to.provider() == Provider::Azure;
        require(is_online, "rehydrate-to", "expected an online tier: hot, cool or cold")?;
        let endpoint = match &table.endpoint {
            Some(text) => Some(endpoint(text, "a token goes in `sas`")?),
            None => None,
        };
        let region = table.region.as_deref().unwrap_or(REGIONS[0]);
        let prices = prices::for_azure(region, table.prices.take().unwrap_or_default())?;
        Ok(Self { account, container, endpoint, sign_in, tier, rehydrate_to, prices })
    }

    pub(crate) fn check_account(name: &str) -> Result<(), &'static str> {
        if (3..=24).contains(&name.len()) && is_lower_case_word(name) {
            Ok(())
        } else {
            Err("an account's name is 3 to 24 letters and digits; a URL goes in `endpoint`")
        }
    }

    pub(crate) fn check_container(name: &str) -> Result<(), &'static str> {
        if (3..=63).contains(&name.len()) && name.split('-').all(is_lower_case_word) {
            Ok(())
        } else {
            Err("a container's name is 3 to 63 lower-case letters, digits and single hyphens")
        }
    }

    /// Whether both surely name one container. Without the account's name, that cannot be known.
    pub(super) fn is_same_as(&self, other: &Self) -> bool {
        self.account.is_some()
            && self.account == other.account
            && self.container == other.container
            && self.endpoint == other.endpoint
    }
}

impl SignIn {
    pub(super) fn secret(&self) -> Option<&SecretSource> {
        match self {
            Self::Key(source) | Self::Sas(source) | Self::ConnectionString(source) => Some(source),
            Self::Login(_) => None,
        }
    }
}

fn is_lower_case_word(word: &str) -> bool {
    !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit())
}

fn sign_in(table: &mut document::Repository, base: &BaseFolder) -> Result<SignIn, FieldError> {
    let key = SecretSource::validate("key", table.key.take(), base)?;
    let sas = SecretSource::validate("sas", table.sas.take(), base)?;
    let connection_string = SecretSource::validate("connection-string", table.connection_string.take(), base)?;
    match (key, sas, connection_string, table.login) {
        (Some(key), None, None, None) => Ok(SignIn::Key(key)),
        (None, Some(sas), None, None) => Ok(SignIn::Sas(sas)),
        (None, None, Some(connection_string), None) => Ok(SignIn::ConnectionString(connection_string)),
        (None, None, None, Some(Quoted(login))) => Ok(SignIn::Login(login)),
        _ => Err(FieldError::new("set exactly one of `key`, `sas`, `connection-string` and `login`")),
    }
}
