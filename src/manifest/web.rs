//! A validated `[web]` table.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use super::SecretSource;
use super::values::FromText;

const DEFAULT_PORT: u16 = 9797;

#[derive(Clone, Debug)]
pub(crate) struct Web {
    pub(crate) listen: SocketAddr,
    pub(crate) password: Option<SecretSource>,
    /// The names that browsers may use for the server, besides its addresses and this machine's name. In lower case.
    pub(crate) hosts: Vec<String>,
    pub(crate) restore_to: Option<PathBuf>,
}

impl Default for Web {
    fn default() -> Self {
        let listen = SocketAddr::new(Ipv4Addr::LOCALHOST.into(), DEFAULT_PORT);
        Self { listen, password: None, hosts: Vec::new(), restore_to: None }
    }
}

impl Web {
    /// Fails if other machines could reach `address`, and there is no password.
    pub(crate) fn check_address(&self, address: SocketAddr) -> Result<(), String> {
        if address.ip().to_canonical().is_loopback() || self.password.is_some() {
            return Ok(());
        }
        Err(format!("other machines can reach {address}, so the [web] table needs a `password`"))
    }
}

impl FromText for SocketAddr {
    const EXPECTED: &'static str = "an IP address and a port, such as \"127.0.0.1:9797\" or \"[::]:9797\"";

    fn from_text(text: &str) -> Result<Self, String> {
        let text = text.to_ascii_lowercase().replace("localhost", "127.0.0.1");
        if let Ok(address) = text.parse::<IpAddr>() {
            return Ok(Self::new(address, DEFAULT_PORT));
        }
        text.parse().map_err(|_| format!("expected {}", Self::EXPECTED))
    }
}
