//! What all operations on one container share: its address, its credential and the HTTP connections.

use std::sync::Arc;

use azure_storage_blob::{BlobContainerClient, BlobContainerClientOptions};
use url::Url;

use super::AzureStore;
use super::account::{Account, SignIn};
use super::caller::Caller;
use super::failure::ErrorMapper;
use super::login::TokenSource;
use super::signing::SharedKey;
use super::transport::sdk_options;
use crate::clock::Stop;
use crate::store::http::{ConnectionMode, Pool, Transport};
use crate::store::retry::ServerAnswered;
use crate::store::throttle::Limit;
use crate::store::{AzureLocation, Error, ErrorKind, Result, Secret, Timeouts};

/// This is the newest version that Azurite 3.35 accepts, and it has all that we use.
const SERVICE_VERSION: &str = "2025-11-05";

pub(in crate::store) struct AzureClient {
    /// It has no query, and so no secret.
    container_url: Url,
    authorization: Authorization,
    pool: Arc<Pool>,
    timeouts: Timeouts,
}

enum Authorization {
    Key(Arc<SharedKey>),
    /// A query string.
    Sas(Secret),
    Token(Arc<TokenSource>),
}

impl AzureClient {
    pub(in crate::store) fn new(location: &AzureLocation, timeouts: Timeouts) -> Result<Self> {
        Self::configure(location, timeouts).map_err(|message| Error { kind: ErrorKind::Other, message })
    }

    fn configure(location: &AzureLocation, timeouts: Timeouts) -> Result<Self, String> {
        let Account { container_url, sign_in } = Account::resolve(location)?;
        let is_https = container_url.scheme() == "https";
        let mode = if is_https { ConnectionMode::Https } else { ConnectionMode::PlainHttp };
        let pool = Arc::new(Pool::new(mode)?);
        let authorization = match sign_in {
            SignIn::Key(key) => Authorization::Key(Arc::new(key)),
            SignIn::Sas(query) => Authorization::Sas(query),
            SignIn::Login(_) if !is_https => return Err("`login` needs an https endpoint".into()),
            SignIn::Login(login) => Authorization::Token(Arc::new(TokenSource::new(login, timeouts)?)),
        };
        let client = Self { container_url, authorization, pool, timeouts };
        if client.sdk_client(ServerAnswered::default(), Limit::default()).is_none() {
            return Err("the endpoint is not usable".into());
        }
        Ok(client)
    }

    /// The backend for one operation.
    pub(in crate::store) fn store(
        &self,
        stop: &Stop,
        server_answered: ServerAnswered,
        upload_limit: Limit,
    ) -> AzureStore {
        let container =
            self.sdk_client(server_answered, upload_limit).expect("the SDK accepted this endpoint in `new`");
        let caller = Caller { error_mapper: self.error_mapper(), stop: stop.clone() };
        AzureStore::new(container, caller, self.timeouts.lease_renewal(), self.may_delete_versions())
    }

    /// What a login's roles allow cannot be read from here.
    fn may_delete_versions(&self) -> bool {
        match &self.authorization {
            Authorization::Key(_) => true,
            Authorization::Sas(query) => url::form_urlencoded::parse(query.expose().as_bytes())
                .any(|(name, permissions)| name == "sp" && permissions.contains(['x', 'y'])),
            Authorization::Token(_) => false,
        }
    }

    /// `None` if the SDK refuses the URL. Its error is dropped, since it would quote the SAS.
    fn sdk_client(&self, server_answered: ServerAnswered, upload_limit: Limit) -> Option<BlobContainerClient> {
        let transport = Transport { pool: self.pool.clone(), timeouts: self.timeouts, server_answered, upload_limit };
        let mut client_options = sdk_options(transport);
        let mut url = self.container_url.clone();
        let mut credential = None;
        match &self.authorization {
            Authorization::Key(key) => client_options.per_try_policies.push(key.clone()),
            Authorization::Sas(query) => url.set_query(Some(query.expose())),
            Authorization::Token(source) => credential = Some(source.credential()),
        }
        let options = BlobContainerClientOptions { client_options, version: SERVICE_VERSION.to_owned() };
        BlobContainerClient::new(url, credential, Some(options)).ok()
    }

    fn error_mapper(&self) -> ErrorMapper {
        let location = self.container_url.to_string();
        match self.authorization {
            Authorization::Key(_) => ErrorMapper {
                location,
                credential: "the account key",
                advice: "that it is a current key of this account",
            },
            Authorization::Sas(_) => ErrorMapper {
                location,
                credential: "the SAS",
                advice: "its expiry, its container and its permissions (read, write, delete and list)",
            },
            Authorization::Token(_) => ErrorMapper {
                location,
                credential: "the login",
                advice: "that it has the role Storage Blob Data Contributor",
            },
        }
    }
}
