//! Shared Key authorisation, which the SDK does not have.

use std::cmp::Ordering;
use std::fmt::{self, Write};
use std::sync::Arc;

use azure_core::http::policies::{Policy, PolicyResult};
use azure_core::http::{Context, Request};
use azure_core::time::{OffsetDateTime, to_rfc7231};
use data_encoding::BASE64;
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;
use zeroize::Zeroizing;

use super::properties::header;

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
    pub(super) fn new(account: &str, key: &str) -> Result<Self, &'static str> {
        const NOT_A_KEY: &str = "the account key is not Base64; copy all of it from the account's access keys";
        let key = BASE64.decode(key.trim().as_bytes()).map_err(|_| NOT_A_KEY)?;
        let key = Zeroizing::new(key);
        if key.is_empty() {
            return Err(NOT_A_KEY);
        }
        let mac = Hmac::new_from_slice(&key).map_err(|_| NOT_A_KEY)?;
        Ok(Self { account: account.to_owned(), mac })
    }

    fn signature(&self, request: &Request) -> String {
        let text = self.string_to_sign(request).expect("writing to a string cannot fail");
        let mut mac = self.mac.clone();
        mac.update(text.as_bytes());
        BASE64.encode(&mac.finalize().into_bytes())
    }

    fn string_to_sign(&self, request: &Request) -> Result<String, fmt::Error> {
        let mut text = String::with_capacity(512);
        writeln!(text, "{}", request.method().as_str())?;
        for name in SIGNED_HEADERS {
            if name != "content-length" {
                text.push_str(header(request.headers(), name).unwrap_or_default());
            } else if let Some(length @ 1..) = request.body().len() {
                // The SDK leaves this header off some requests that have a body. A length of zero is signed as empty.
                write!(text, "{length}")?;
            }
            text.push('\n');
        }

        let headers = request.headers().iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let mut headers: Vec<_> = headers.filter(|(name, _)| name.starts_with("x-ms-")).collect();
        headers.sort_unstable_by(|(a, _), (b, _)| compare_header_names(a, b));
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

/// Azure sorts an underscore before hyphens and digits.
fn compare_header_names(a: &str, b: &str) -> Ordering {
    let rank = |byte| if byte == b'_' { 0 } else { byte };
    a.bytes().map(rank).cmp(b.bytes().map(rank))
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
        let signature = self.signature(request);
        request.insert_header("authorization", format!("SharedKey {}:{signature}", self.account));
        next[0].send(context, request, &next[1..]).await
    }
}
