//! HTTPS for the tests' plain servers.

use std::sync::Arc;

use arius_run::store;
use rcgen::{CertifiedKey, KeyPair};
use rustls::pki_types::PrivateKeyDer;
use tokio::net::{TcpListener, TcpStream};

use super::mock_azure::wire::SERVERS;

/// Puts TLS in front of a plain server, and returns the new origin.
pub fn terminate_tls(plain_origin: &str, identity: &CertifiedKey<KeyPair>) -> String {
    let _installs_the_provider = store::http_client();
    let provider = rustls::crypto::CryptoProvider::get_default().unwrap().clone();
    let key = PrivateKeyDer::Pkcs8(identity.signing_key.serialize_der().into());
    let config = rustls::ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions().unwrap();
    let config = config.with_no_client_auth().with_single_cert(vec![identity.cert.der().clone()], key).unwrap();
    let acceptor = tokio_rustls::TlsAcceptor::from(Arc::new(config));
    let listener = SERVERS.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let origin = format!("https://{}", listener.local_addr().unwrap());
    let plain_address = plain_origin.replace("http://", "");
    SERVERS.spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let handshake = acceptor.accept(stream);
            let plain = TcpStream::connect(plain_address.clone());
            tokio::spawn(async { tokio::io::copy_bidirectional(&mut handshake.await?, &mut plain.await?).await });
        }
    });
    origin
}
