//! The async runtime and the HTTP client that all network traffic uses.

use std::sync::LazyLock;

use reqwest::{Certificate, Client, ClientBuilder};

use crate::platform;

/// The variables with which a user says which certificates to trust.
const CERTIFICATE_VARIABLES: [&str; 2] = ["SSL_CERT_FILE", "SSL_CERT_DIR"];

/// The runtime that carries all network traffic, and runs uploads in the background.
pub static RUNTIME: LazyLock<tokio::runtime::Runtime> = LazyLock::new(|| {
    tokio::runtime::Builder::new_multi_thread()
        .worker_threads(platform::cores().min(4))
        .enable_all()
        .build()
        .expect("the system refused to start a thread")
});

/// The builder that every HTTP client in the program starts from: rustls on ring, with the system's certificates.
pub fn http_client() -> ClientBuilder {
    // Installing fails only if a provider is installed already.
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, but builds anywhere")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    Client::builder().user_agent(concat!("arius-run/", env!("CARGO_PKG_VERSION")))
}

/// Builds a client. On a system that has no certificates, it trusts the copy of Mozilla's roots in the binary.
pub(crate) fn build_http_client(configure: impl Fn(ClientBuilder) -> ClientBuilder) -> reqwest::Result<Client> {
    let error = match configure(http_client()).build() {
        Ok(client) => return Ok(client),
        Err(error) => error,
    };
    // Someone who names the certificates means to trust no others.
    if CERTIFICATE_VARIABLES.iter().any(|name| std::env::var_os(name).is_some()) {
        return Err(error);
    }
    // The error does not say whether certificates were the cause. If they were not, it comes again.
    tracing::debug!(?error, "trying the bundled root certificates");
    let mut roots = Vec::new();
    for root in webpki_root_certs::TLS_SERVER_ROOT_CERTS {
        roots.push(Certificate::from_der(root)?);
    }
    configure(http_client()).tls_certs_only(roots).build()
}
