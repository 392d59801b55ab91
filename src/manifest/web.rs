//! A validated `[web]` table.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};

use super::error::{FieldError, require};
use super::paths::BaseFolder;
use super::values::FromText;
use super::wrappers::Quoted;
use super::{Manifest, SecretSource, document};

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
    pub(super) fn validate(table: document::Web, base: &BaseFolder) -> Result<Self, FieldError> {
        let mut hosts = Vec::new();
        for name in table.hosts.unwrap_or_default() {
            hosts.push(host_name(&name)?);
        }
        let web = Self {
            listen: table.listen.map_or(Self::default().listen, |Quoted(address)| address),
            password: SecretSource::validate("password", table.password, base)?,
            hosts,
            restore_to: base.optional_path("restore-to", table.restore_to)?,
        };
        web.check_address(web.listen).map_err(|message| FieldError::at("listen", message))?;
        require(web.hosts.is_empty() || web.password.is_some(), "hosts", "pages behind a proxy need a `password`")?;
        Ok(web)
    }

    /// Fails if other machines could reach `address`, and there is no password.
    pub(crate) fn check_address(&self, address: SocketAddr) -> Result<(), String> {
        if address.ip().to_canonical().is_loopback() || self.password.is_some() {
            return Ok(());
        }
        Err(format!("other machines can reach {address}, so the [web] table needs a `password`"))
    }
}

impl Manifest {
    pub(crate) fn web_password(&self) -> Option<&SecretSource> {
        self.web.as_ref()?.password.as_ref()
    }

    pub(crate) fn restore_to(&self) -> Option<&Path> {
        self.web.as_ref()?.restore_to.as_deref()
    }
}

fn host_name(text: &str) -> Result<String, FieldError> {
    match url::Host::parse(text.trim().trim_end_matches('.')) {
        Ok(host) if !text.contains('*') => Ok(host.to_string()),
        _ => Err(FieldError::at("hosts", "expected names such as \"backup.example.org\", with no scheme, port or `*`")),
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
