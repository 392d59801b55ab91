//! Turns a location into a container's URL and a way to sign in. No message here quotes a secret.

use std::collections::HashMap;

use url::Url;

use super::signing::SharedKey;
use crate::store::{AzureLocation, Credential, Login, Secret};

/// The emulator's account, which Microsoft publishes.
const DEVELOPMENT_ACCOUNT: &str = "devstoreaccount1";
const DEVELOPMENT_KEY: &str =
    "Eby8vdM02xNOcqFlqUwJPLlmEtlCDXJ1OUzFT50uSRZ6IFsuFq2UVErCz4I6tq/K1SZFPTOtr/KBHBeksoGMGw==";
const DEVELOPMENT_ENDPOINT: &str = "http://127.0.0.1:10000/devstoreaccount1";

pub(super) enum SignIn {
    Key(SharedKey),
    /// A query string.
    Sas(Secret),
    Login(Login),
}

pub(super) struct Account {
    /// It has no query.
    pub(super) container_url: Url,
    pub(super) sign_in: SignIn,
}

impl Account {
    pub(super) fn resolve(location: &AzureLocation) -> Result<Self, String> {
        let settings = match &location.credential {
            Credential::ConnectionString(text) => ConnectionString::parse(text.expose())?,
            _ => ConnectionString::default(),
        };
        if let Some(named) = &location.account
            && let Some(implied) = settings.get("accountname")
            && !named.eq_ignore_ascii_case(implied)
        {
            return Err(format!("the connection string is not for the account {named:?}"));
        }
        let sign_in = sign_in(location, &settings)?;
        let endpoint = endpoint(location, &settings)?;
        Ok(Self { container_url: container_url(endpoint, &location.container)?, sign_in })
    }
}

/// Only a key and the default endpoint need the name, so it is checked only for them.
fn account_name(location: &AzureLocation, settings: &ConnectionString<'_>) -> Result<String, &'static str> {
    let Some(name) = location.account.as_deref().or(settings.get("accountname")) else {
        return Err("the storage account is not named; set `account`");
    };
    if !(3..=24).contains(&name.len()) || !name.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
        return Err("a storage account's name is 3 to 24 letters and digits");
    }
    Ok(name.to_ascii_lowercase())
}

fn sign_in(location: &AzureLocation, settings: &ConnectionString<'_>) -> Result<SignIn, &'static str> {
    let with_key = |key: &str| {
        let account = account_name(location, settings)?;
        Ok(SignIn::Key(SharedKey::new(&account, key)?))
    };
    match &location.credential {
        Credential::Key(key) => with_key(key.expose()),
        Credential::Sas(sas) => Ok(SignIn::Sas(sas_query(sas.expose())?)),
        Credential::Login(login) => Ok(SignIn::Login(*login)),
        Credential::ConnectionString(_) => {
            if let Some(key) = settings.get("accountkey") {
                with_key(key)
            } else if let Some(sas) = settings.get("sharedaccesssignature") {
                Ok(SignIn::Sas(sas_query(sas)?))
            } else {
                Err("the connection string has no AccountKey or SharedAccessSignature")
            }
        }
    }
}

fn endpoint(location: &AzureLocation, settings: &ConnectionString<'_>) -> Result<Url, String> {
    if let Some(endpoint) = &location.endpoint {
        return Ok(endpoint.clone());
    }
    let text = match settings.get("blobendpoint") {
        Some(endpoint) => endpoint.to_owned(),
        None => {
            let scheme = settings.get("defaultendpointsprotocol").unwrap_or("https");
            let suffix = settings.get("endpointsuffix").unwrap_or("core.windows.net");
            format!("{scheme}://{}.blob.{suffix}", account_name(location, settings)?)
        }
    };
    Url::parse(&text).map_err(|error| format!("the connection string's endpoint is not a URL: {error}"))
}

fn container_url(mut url: Url, container: &str) -> Result<Url, String> {
    if !is_container_name(container) {
        return Err(format!("the container name {container:?} is not 3 to 63 small letters, digits and inner hyphens"));
    }
    let has_user = !url.username().is_empty() || url.password().is_some();
    let has_suffix = url.query().is_some() || url.fragment().is_some();
    if has_user || has_suffix || !matches!(url.scheme(), "http" | "https") {
        return Err("the endpoint must be a plain http or https URL; a signature belongs in `sas`".into());
    }
    let path = format!("{}/{container}", url.path().trim_end_matches('/'));
    url.set_path(&path);
    Ok(url)
}

fn is_container_name(name: &str) -> bool {
    let is_word = |word: &str| !word.is_empty() && word.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit());
    (3..=63).contains(&name.len()) && name.split('-').all(is_word)
}

/// The portal offers a SAS bare, after a question mark, and as a whole URL.
fn sas_query(text: &str) -> Result<Secret, &'static str> {
    let query = match text.split_once('?') {
        Some((_, query)) => query.trim(),
        None => text.trim(),
    };
    if query.split('&').any(|pair| pair.starts_with("sig=")) {
        Ok(Secret::new(query))
    } else {
        Err("the SAS has no `sig=` part; copy the whole token")
    }
}

/// A connection string's values, by their names in lower case.
#[derive(Default)]
struct ConnectionString<'a>(HashMap<String, &'a str>);

impl<'a> ConnectionString<'a> {
    fn parse(text: &'a str) -> Result<Self, &'static str> {
        let mut settings = Self::default();
        for part in text.split(';').map(str::trim).filter(|part| !part.is_empty()) {
            let (name, value) = part.split_once('=').ok_or("the connection string is not a list of Name=value;")?;
            settings.0.insert(name.trim().to_ascii_lowercase(), value.trim());
        }
        if settings.get("usedevelopmentstorage").is_some_and(|value| value.eq_ignore_ascii_case("true")) {
            let defaults = [
                ("accountname", DEVELOPMENT_ACCOUNT),
                ("accountkey", DEVELOPMENT_KEY),
                ("blobendpoint", DEVELOPMENT_ENDPOINT),
            ];
            for (name, value) in defaults {
                settings.0.entry(name.to_owned()).or_insert(value);
            }
        }
        Ok(settings)
    }

    fn get(&self, name: &str) -> Option<&'a str> {
        self.0.get(name).copied()
    }
}
