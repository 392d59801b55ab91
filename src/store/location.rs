//! Where a store is, and how to sign in to it.

use std::fmt;
use std::path::{Path, PathBuf};

use strum::{Display, EnumString, VariantNames};
use zeroize::Zeroizing;

use crate::timetable::Timetable;

/// Text that no formatting shows, and that is wiped when dropped.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(Zeroizing<String>);

impl Secret {
    pub fn new(text: impl Into<String>) -> Self {
        Self(Zeroizing::new(text.into()))
    }

    pub(crate) fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("<secret>")
    }
}

#[derive(Clone, Debug)]
pub struct StoreOptions {
    pub location: Location,
    pub upload_limit: Timetable,
    pub download_limit: Timetable,
}

#[derive(Clone, Debug)]
pub enum Location {
    /// An absolute path.
    Folder(PathBuf),
    Azure(AzureLocation),
    S3(S3Location),
}

impl Location {
    /// The path, if it is a folder.
    pub(crate) fn folder(&self) -> Option<&Path> {
        match self {
            Self::Folder(path) => Some(path),
            _ => None,
        }
    }

    /// What signs in to the store.
    pub(crate) fn secrets(&self) -> Vec<&Secret> {
        match self {
            Self::Folder(_) => Vec::new(),
            Self::Azure(azure) => match &azure.credential {
                Credential::Key(secret) | Credential::Sas(secret) | Credential::ConnectionString(secret) => {
                    vec![secret]
                }
                Credential::Login(_) => Vec::new(),
            },
            Self::S3(s3) => [&s3.access_key, &s3.secret_key].into_iter().chain(&s3.session_token).collect(),
        }
    }
}

#[derive(Clone, Debug)]
pub struct AzureLocation {
    /// It may be `None` if a connection string names the account.
    pub account: Option<String>,
    pub container: String,
    /// The account's URL, in place of `https://ACCOUNT.blob.core.windows.net`.
    pub endpoint: Option<url::Url>,
    pub credential: Credential,
}

#[derive(Clone, Debug)]
pub struct S3Location {
    pub bucket: String,
    /// It is empty, or ends with a slash.
    pub prefix: String,
    pub region: String,
    /// The server's URL, without the bucket. `None` for AWS.
    pub endpoint: Option<url::Url>,
    pub access_key: Secret,
    pub secret_key: Secret,
    pub session_token: Option<Secret>,
}

#[derive(Clone, Debug)]
pub enum Credential {
    Key(Secret),
    Sas(Secret),
    ConnectionString(Secret),
    Login(Login),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumString, VariantNames)]
#[strum(serialize_all = "kebab-case", ascii_case_insensitive)]
pub enum Login {
    AzureCli,
    ServicePrincipal,
    WorkloadIdentity,
    ManagedIdentity,
}
