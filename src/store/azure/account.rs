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
    pub container_url: Url,
    pub sign_in: SignIn,
}

impl Account {
    pub fn resolve(location: &AzureLocation) -> Result<Self, String> {
        let settings = match &location.credential {
            Credential::ConnectionString(text) => Settings::parse(text.expose())?,
            _ => Settings::default(),
        };
        if let (Some(named), Some(implied)) = (&location.account, settings.get("accountname"))
            && !named.eq_ignore_ascii_case(implied)
        {
            return Err(format!("the connection string is not for the account {named:?}"));
        }
        let name = location.account.as_deref().or(settings.get("accountname")).map(str::to_ascii_lowercase);
        let name = || match name.as_deref() {
            Some(name) if (3..=24).contains(&name.len()) && name.bytes().all(|b| b.is_ascii_alphanumeric()) => Ok(name),
            Some(_) => Err("a storage account's name is 3 to 24 letters and digits"),
            None => Err("the storage account is not named; set `account`"),
        };

        let sign_in = match &location.credential {
            Credential::Key(key) => SignIn::Key(SharedKey::new(name()?, key.expose())?),
            Credential::Sas(sas) => SignIn::Sas(sas_query(sas.expose())?),
            Credential::Login(login) => SignIn::Login(*login),
            Credential::ConnectionString(_) => {
                match (settings.get("accountkey"), settings.get("sharedaccesssignature")) {
                    (Some(key), _) => SignIn::Key(SharedKey::new(name()?, key)?),
                    (None, Some(sas)) => SignIn::Sas(sas_query(sas)?),
                    (None, None) => {
                        return Err("the connection string has no AccountKey or SharedAccessSignature".into());
                    }
                }
            }
        };
        let endpoint = match (&location.endpoint, settings.get("blobendpoint")) {
            (Some(endpoint), _) => Ok(endpoint.clone()),
            (None, Some(endpoint)) => Url::parse(endpoint),
            (None, None) => {
                let scheme = settings.get("defaultendpointsprotocol").unwrap_or("https");
                let suffix = settings.get("endpointsuffix").unwrap_or("core.windows.net");
                Url::parse(&format!("{scheme}://{}.blob.{suffix}", name()?))
            }
        };
        let endpoint = endpoint.map_err(|error| format!("the connection string's endpoint is not a URL: {error}"))?;
        Ok(Self { container_url: container_url(endpoint, &location.container)?, sign_in })
    }
}

fn container_url(mut url: Url, container: &str) -> Result<Url, String> {
    let is_word = |word: &str| !word.is_empty() && word.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit());
    if !(3..=63).contains(&container.len()) || !container.split('-').all(is_word) {
        return Err(format!("the container name {container:?} is not 3 to 63 small letters, digits and inner hyphens"));
    }
    let has_extras = url.query().or(url.fragment()).or(url.password()).is_some() || !url.username().is_empty();
    if has_extras || !matches!(url.scheme(), "http" | "https") {
        return Err("the endpoint must be a plain http or https URL; a signature belongs in `sas`".into());
    }
    url.set_path(&format!("{}/{container}", url.path().trim_end_matches('/')));
    Ok(url)
}

/// The portal offers a SAS bare, after a question mark, and as a whole URL.
fn sas_query(text: &str) -> Result<Secret, &'static str> {
    let query = text.split_once('?').map_or(text, |(_, query)| query).trim();
    if query.split('&').any(|pair| pair.starts_with("sig=")) {
        Ok(Secret::new(query))
    } else {
        Err("the SAS has no `sig=` part; copy the whole token")
    }
}

/// A connection string's values, by their names in lower case.
#[derive(Default)]
struct Settings<'a>(HashMap<String, &'a str>);

impl<'a> Settings<'a> {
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
