//! The async runtime and the HTTP client that all network traffic uses.

use std::sync::LazyLock;

use crate::platform;

/// The runtime that carries all network traffic, and runs uploads in the background.
pub static RUNTIME: LazyLock<tokio::runtime::Runtime> = LazyLock::new(|| {
    tokio::runtime::Builder::new_multi_thread()
        .worker_threads(platform::cores().min(4))
        .enable_all()
        .build()
        .expect("the system refused to start a thread")
});

/// The builder that every HTTP client in the program starts from: rustls on ring, with the system's certificates.
pub fn http_client() -> reqwest::ClientBuilder {
    // Installing fails only if a provider is installed already.
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, but builds anywhere")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    reqwest::Client::builder().user_agent(concat!("arius-run/", env!("CARGO_PKG_VERSION")))
}
