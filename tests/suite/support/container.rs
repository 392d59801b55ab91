//! A container of one test's own, on Azurite or on the mock server, or a bucket on an S3 server.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use arius_run::monitor::Monitor;
use arius_run::store::{self, AzureLocation, Credential, Location, Secret, Store, StoreOptions};
use data_encoding::BASE64;
use hmac::{Hmac, KeyInit, Mac};
use reqwest::Method;

use super::azurite::{self, ACCOUNT, KEY};
use super::mock_azure::MockAzure;
use super::proxy::Proxy;
use super::s3_servers::{self, ACCESS_KEY, SECRET_KEY};

pub const LOCK_BLOB: &str = "arius-run/lock";
/// The folder of the lock's entries on S3.
pub const S3_LOCK_FOLDER: &str = ".arius-run/";
/// Every repository on S3 is under this, which needs escaping in a URL.
pub const S3_PREFIX: &str = "my nas+é/";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Protocol {
    Azure,
    S3,
}

/// A handle to a container, which does not exist until the program or `created` makes it.
#[derive(Clone)]
pub struct Container {
    pub protocol: Protocol,
    /// The account's URL, or the S3 server's.
    pub endpoint: String,
    pub name: String,
    /// Keeps the server running for as long as the container is in use.
    _server: Option<MockAzure>,
    client: reqwest::Client,
}

impl Container {
    pub fn on_azurite() -> Self {
        Self::at(azurite::endpoint().to_owned(), None)
    }

    /// A container on a mock server of its own, with no latency.
    pub fn in_memory() -> Self {
        Self::on(&MockAzure::start())
    }

    pub fn on(mock: &MockAzure) -> Self {
        Self::at(mock.endpoint(), Some(mock.clone()))
    }

    pub fn on_moto() -> Self {
        Self { protocol: Protocol::S3, ..Self::at(s3_servers::moto().to_owned(), None) }
    }

    pub fn on_seaweedfs() -> Self {
        Self { protocol: Protocol::S3, ..Self::at(s3_servers::seaweedfs().to_owned(), None) }
    }

    fn at(endpoint: String, mock: Option<MockAzure>) -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let client = store::http_client().tls_certs_only([]).no_proxy().build().unwrap();
        Self {
            protocol: Protocol::Azure,
            endpoint,
            name: format!("test-{}", COUNT.fetch_add(1, Relaxed)),
            _server: mock,
            client,
        }
    }

    pub fn created(self) -> Self {
        self.store().create().unwrap();
        self
    }

    /// Starts a proxy in front of it. This handle still goes direct.
    pub fn proxy(&self) -> Proxy {
        Proxy::start(self)
    }

    /// The same container at another address.
    pub fn via(&self, origin: &str) -> Self {
        Self { endpoint: self.endpoint.replace(&self.origin(), origin), ..self.clone() }
    }

    /// Such as `http://127.0.0.1:40000`.
    pub fn origin(&self) -> String {
        url::Url::parse(&self.endpoint).unwrap().origin().ascii_serialization()
    }

    /// Lines for a manifest's `[repository.NAME]` table.
    pub fn toml(&self) -> String {
        let Self { endpoint, name, .. } = self;
        if self.protocol == Protocol::S3 {
            return format!(
                "bucket = '{name}'\nprefix = '{S3_PREFIX}'\nendpoint = '{endpoint}'\n\
                 access-key = '{ACCESS_KEY}'\nsecret-key = '{SECRET_KEY}'\n"
            );
        }
        format!("account = \"{ACCOUNT}\"\ncontainer = \"{name}\"\nendpoint = \"{endpoint}\"\nkey = \"{KEY}\"\n")
    }

    pub fn options(&self) -> StoreOptions {
        match self.protocol {
            Protocol::Azure => self.options_with(Credential::Key(Secret::new(KEY))),
            Protocol::S3 => s3_servers::options(s3_servers::location(&self.endpoint, &self.name, S3_PREFIX)),
        }
    }

    pub fn options_with(&self, credential: Credential) -> StoreOptions {
        let account = Some(ACCOUNT.to_owned());
        let endpoint = Some(self.endpoint.parse().unwrap());
        let location = Location::Azure(AzureLocation { account, container: self.name.clone(), endpoint, credential });
        StoreOptions { location, upload_limit: Default::default(), download_limit: Default::default() }
    }

    /// A new handle, to inspect or damage the container.
    pub fn store(&self) -> Arc<dyn Store> {
        store::open(&self.options(), &Monitor::default()).unwrap()
    }

    /// A SAS for this container alone, with permissions out of "racwdl".
    pub fn sas(&self, permissions: &str) -> String {
        let expiry = "2099-01-01T00:00:00Z";
        let version = "2019-12-12";
        let text = format!("{permissions}\n\n{expiry}\n/blob/{ACCOUNT}/{}\n\n\n\n{version}\nc\n\n\n\n\n\n", self.name);
        let mac = Hmac::<sha2::Sha256>::new_from_slice(&BASE64.decode(KEY.as_bytes()).unwrap()).unwrap();
        let signature = BASE64.encode(&mac.chain_update(text).finalize().into_bytes());
        let pairs = [("sv", version), ("sr", "c"), ("sp", permissions), ("se", expiry), ("sig", &signature)];
        url::form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish()
    }

    /// Frees the lock at once, as a killed holder's would after 30 s. Does nothing if it is not held.
    pub fn break_lease(&self) {
        match self.protocol {
            Protocol::Azure => store::RUNTIME.block_on(self.send_break()),
            Protocol::S3 => self.delete_lock_entries(),
        }
    }

    /// A store whose prefix is the lock's folder sees the entries as blobs.
    fn delete_lock_entries(&self) {
        let location = s3_servers::location(&self.endpoint, &self.name, &format!("{S3_PREFIX}{S3_LOCK_FOLDER}"));
        let store = store::open(&s3_servers::options(location), &Monitor::default()).unwrap();
        for entry in store.list("").flatten() {
            store.delete(&entry.name).unwrap();
        }
    }

    /// Sets one of a bucket's settings, such as `versioning`. Only moto takes a request that is not signed.
    pub fn configure_bucket(&self, setting: &str, document: &str) {
        let request = self.client.put(format!("{}/{}?{setting}", self.endpoint, self.name)).body(document.to_owned());
        store::RUNTIME.block_on(async { request.send().await?.error_for_status() }).unwrap();
    }

    async fn send_break(&self) {
        let headers = [("x-ms-lease-action", "break"), ("x-ms-lease-break-period", "0")];
        self.send(Method::PUT, LOCK_BLOB, "comp=lease", &headers).await;
    }

    pub(super) fn client(&self) -> &reqwest::Client {
        &self.client
    }

    /// A request with no body, for what the store's interface does not offer.
    pub(super) async fn send(
        &self,
        method: Method,
        blob: &str,
        query: &str,
        headers: &[(&str, &str)],
    ) -> reqwest::Response {
        let url = format!("{}/{}/{blob}?{}&{query}", self.endpoint, self.name, self.sas("racwdl"));
        let mut request = self.client.request(method, url);
        request = request.header("x-ms-version", "2025-11-05").header("content-length", 0);
        for (name, value) in headers {
            request = request.header(*name, *value);
        }
        request.send().await.unwrap()
    }
}
