//! Shared Key authorisation, which the SDK does not have.

use std::fmt::{self, Write};
use std::sync::Arc;

use azure_core::http::headers::HeaderName;
use azure_core::http::policies::{Policy, PolicyResult};
use azure_core::http::{Context, Request};
use azure_core::time::{OffsetDateTime, to_rfc7231};
use data_encoding::BASE64;
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;
use zeroize::Zeroizing;

const SIGNED_HEADERS: [&str; 11] = [
    "content-encoding",
    "content-language",
    "content-length",
    "content-md5",
    "content-type",
    "date",
    "if-modified-since",
    "if-match",
    "if-none-match",
    "if-unmodified-since",
    "range",
];

pub(super) struct SharedKey {
    account: String,
    mac: Hmac<Sha256>,
}

impl SharedKey {
    pub fn new(account: &str, key: &str) -> Result<Self, &'static str> {
        let key = BASE64.decode(key.trim().as_bytes()).ok().filter(|key| !key.is_empty()).map(Zeroizing::new);
        let mac = key.and_then(|key| Hmac::new_from_slice(&key).ok());
        let mac = mac.ok_or("the account key is not Base64; copy all of it from the account's access keys")?;
        Ok(Self { account: account.to_owned(), mac })
    }

    fn string_to_sign(&self, request: &Request) -> Result<String, fmt::Error> {
        let mut text = String::with_capacity(512);
        writeln!(text, "{}", request.method().as_str())?;
        for name in SIGNED_HEADERS {
            match (name, request.body().len()) {
                // The SDK leaves this header off some requests that have a body.
                ("content-length", Some(length @ 1..)) => writeln!(text, "{length}")?,
                ("content-length", _) => writeln!(text)?,
                _ => writeln!(
                    text,
                    "{}",
                    request.headers().get_optional_str(&HeaderName::from_static(name)).unwrap_or("")
                )?,
            }
        }

        let headers = request.headers().iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let mut headers: Vec<_> = headers.filter(|(name, _)| name.starts_with("x-ms-")).collect();
        // Azure sorts an underscore before hyphens and digits.
        let rank = |byte| if byte == b'_' { 0 } else { byte };
        headers.sort_unstable_by(|a, b| a.0.bytes().map(rank).cmp(b.0.bytes().map(rank)));
        for (name, value) in headers {
            writeln!(text, "{name}:{}", value.trim())?;
        }

        write!(text, "/{}{}", self.account, request.url().path())?;
        let mut query: Vec<_> = request.url().query_pairs().map(|(name, value)| (name.to_lowercase(), value)).collect();
        query.sort_unstable();
        for (name, value) in query {
            write!(text, "\n{name}:{value}")?;
        }
        Ok(text)
    }
}

impl fmt::Debug for SharedKey {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("SharedKey").field("account", &self.account).finish_non_exhaustive()
    }
}

#[async_trait::async_trait]
impl Policy for SharedKey {
    async fn send(&self, context: &Context, request: &mut Request, next: &[Arc<dyn Policy>]) -> PolicyResult {
        request.insert_header("x-ms-date", to_rfc7231(&OffsetDateTime::now_utc()));
        let text = self.string_to_sign(request).expect("writing to a string cannot fail");
        let signature = BASE64.encode(&self.mac.clone().chain_update(text).finalize().into_bytes());
        request.insert_header("authorization", format!("SharedKey {}:{signature}", self.account));
        next[0].send(context, request, &next[1..]).await
    }
}
