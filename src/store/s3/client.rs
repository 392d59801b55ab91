//! What all operations on one bucket share: its address, its credentials and the HTTP connections.
//!
//! The credentials are those that the location names. No profile, variable or metadata service is ever asked for any.

use std::sync::Arc;
use std::time::SystemTime;

use aws_credential_types::Credentials;
use aws_sigv4::http_request::{
    PayloadChecksumKind, PercentEncodingMode, SignableBody, SignableRequest, SigningSettings, UriPathNormalizationMode,
    sign,
};
use aws_sigv4::sign::v4::SigningParams;
use parking_lot::Mutex;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use url::Url;

use super::S3Store;
use super::caller::Caller;
use super::conditions::ConditionSupport;
use super::request::Request;
use crate::clock::Stop;
use crate::monitor::printable;
use crate::store::http::{self, ConnectionMode, Pool, Transport};
use crate::store::retry::ServerAnswered;
use crate::store::throttle::Limit;
use crate::store::{Error, ErrorKind, Result, S3Location, Secret, Timeouts};

/// A signature covers names and values in exactly this encoding.
const ESCAPED_IN_QUERY: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const ESCAPED_IN_PATH: &AsciiSet = &ESCAPED_IN_QUERY.remove(b'/');
const MAX_MESSAGE_CHARS: usize = 400;

pub(in crate::store) struct S3Client {
    /// The bucket's URL and the prefix.
    pub(super) location: String,
    pub(super) region: String,
    pub(super) is_aws: bool,
    pub(super) conditions: Mutex<ConditionSupport>,
    bucket_url: Url,
    prefix: String,
    credentials: Credentials,
    pool: Arc<Pool>,
    timeouts: Timeouts,
}

impl S3Client {
    pub(in crate::store) fn new(location: &S3Location, timeouts: Timeouts) -> Result<Self> {
        Self::configure(location, timeouts).map_err(|message| Error { kind: ErrorKind::Other, message })
    }

    fn configure(location: &S3Location, timeouts: Timeouts) -> Result<Self, String> {
        let bucket_url = bucket_url(location)?;
        let mode = if bucket_url.scheme() == "https" { ConnectionMode::Https } else { ConnectionMode::PlainHttp };
        let is_aws = location.endpoint.is_none();
        let path = format!("{}/{}", bucket_url.as_str().trim_end_matches('/'), location.prefix);
        Ok(Self {
            location: path.trim_end_matches('/').to_owned(),
            region: location.region.clone(),
            is_aws,
            conditions: Mutex::new(if is_aws { ConditionSupport::Accepted } else { ConditionSupport::Untried }),
            bucket_url,
            prefix: location.prefix.clone(),
            credentials: credentials(location)?,
            pool: Arc::new(Pool::new(mode)?),
            timeouts,
        })
    }

    /// The backend for one operation.
    pub(in crate::store) fn store(
        self: &Arc<Self>,
        stop: &Stop,
        server_answered: ServerAnswered,
        upload_limit: Limit,
    ) -> S3Store {
        let transport = Transport { pool: self.pool.clone(), timeouts: self.timeouts, server_answered, upload_limit };
        S3Store::new(Caller { client: self.clone(), transport, stop: stop.clone() })
    }

    /// A blob's key in the bucket.
    pub(super) fn key(&self, name: &str) -> String {
        format!("{}{name}", self.prefix)
    }

    /// `None` for a key outside the prefix.
    pub(super) fn name<'a>(&self, key: &'a str) -> Option<&'a str> {
        key.strip_prefix(&self.prefix)
    }

    pub(super) fn sign(&self, request: &Request) -> Result<http::Request> {
        let url = self.url(request);
        let mut headers = request.headers.clone();
        let signature = self.signature_headers(request, &url);
        // The signer's errors can quote a header, and so a token.
        headers.extend(
            signature.ok_or_else(|| Error::new(ErrorKind::Other, &request.subject, "cannot sign the request"))?,
        );
        if request.method == reqwest::Method::PUT || request.method == reqwest::Method::POST {
            headers.push(("content-length".to_owned(), request.body.len().to_string()));
        }
        Ok(http::Request {
            method: request.method.clone(),
            url,
            headers,
            body: request.body.clone(),
            is_fenced: request.is_fenced,
        })
    }

    /// Makes a server's text safe to show: short, printable, and without the credentials.
    pub(super) fn scrub(&self, text: &str) -> String {
        let credentials = &self.credentials;
        let secrets =
            [credentials.session_token(), Some(credentials.secret_access_key()), Some(credentials.access_key_id())];
        let mut text = text.lines().next().unwrap_or_default().to_owned();
        for secret in secrets.into_iter().flatten() {
            text = text.replace(secret, "<secret>");
        }
        printable(text.chars().take(MAX_MESSAGE_CHARS).collect::<String>())
    }

    fn url(&self, request: &Request) -> Url {
        let mut url = self.bucket_url.clone();
        if let Some(name) = &request.name {
            let key = utf8_percent_encode(&self.key(name), ESCAPED_IN_PATH).to_string();
            url.set_path(&format!("{}/{key}", self.bucket_url.path().trim_end_matches('/')));
        }
        let mut pairs = Vec::new();
        for (name, value) in &request.query {
            pairs.push(format!("{name}={}", utf8_percent_encode(value, ESCAPED_IN_QUERY)));
        }
        if !pairs.is_empty() {
            url.set_query(Some(&pairs.join("&")));
        }
        url
    }

    fn signature_headers(&self, request: &Request, url: &Url) -> Option<Vec<(String, String)>> {
        let mut settings = SigningSettings::default();
        settings.payload_checksum_kind = PayloadChecksumKind::XAmzSha256;
        settings.percent_encoding_mode = PercentEncodingMode::Single;
        settings.uri_path_normalization_mode = UriPathNormalizationMode::Disabled;
        let identity = self.credentials.clone().into();
        let builder = SigningParams::builder().identity(&identity).region(&self.region).name("s3");
        let parameters = builder.time(SystemTime::now()).settings(settings).build().ok()?;

        // The signature covers a body through its Content-MD5 header, which spares a second hash.
        let body = if request.body.is_empty() { SignableBody::empty() } else { SignableBody::UnsignedPayload };
        let headers = request.headers.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let signable = SignableRequest::new(request.method.as_str(), url.as_str(), headers, body).ok()?;
        let (instructions, _signature) = sign(signable, &parameters.into()).ok()?.into_parts();
        Some(instructions.headers().map(|(name, value)| (name.to_owned(), value.to_owned())).collect())
    }
}

fn bucket_url(location: &S3Location) -> Result<Url, String> {
    let S3Location { bucket, region, .. } = location;
    let domain = if region.starts_with("cn-") { "amazonaws.com.cn" } else { "amazonaws.com" };
    // AWS's certificate covers only one label before its own name, and a host name has no capitals.
    let fits_host_name = bucket.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-');
    let text = match &location.endpoint {
        Some(endpoint) => format!("{}/{bucket}", endpoint.as_str().trim_end_matches('/')),
        None if fits_host_name => format!("https://{bucket}.s3.{region}.{domain}"),
        None => format!("https://s3.{region}.{domain}/{bucket}"),
    };
    Url::parse(&text).map_err(|error| format!("the bucket has no valid URL: {error}"))
}

fn credentials(location: &S3Location) -> Result<Credentials, String> {
    let access_key = one_word("access key", &location.access_key)?;
    let secret_key = one_word("secret key", &location.secret_key)?;
    let session_token = match &location.session_token {
        Some(token) => Some(one_word("session token", token)?),
        None => None,
    };
    Ok(Credentials::new(access_key, secret_key, session_token, None, "the manifest"))
}

/// Spaces around a key come from pasting it.
fn one_word(what: &str, secret: &Secret) -> Result<String, String> {
    let word = secret.expose().trim();
    if word.is_empty() || !word.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(format!("the {what} must be one word of ASCII characters, with nothing else beside it"));
    }
    Ok(word.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn url_of(bucket: &str, region: &str, endpoint: Option<&str>) -> String {
        let location = S3Location {
            bucket: bucket.into(),
            prefix: "my photos/".into(),
            region: region.into(),
            endpoint: endpoint.map(|text| text.parse().unwrap()),
            access_key: Secret::new("access"),
            secret_key: Secret::new("secret"),
            session_token: None,
        };
        let client = S3Client::new(&location, Timeouts::default()).unwrap();
        client.url(&Request::on_object(reqwest::Method::GET, "a+b")).into()
    }

    #[test]
    fn a_bucket_is_in_the_host_name_only_on_aws_and_only_if_it_fits() {
        assert_eq!(url_of("b", "eu-west-1", None), "https://b.s3.eu-west-1.amazonaws.com/my%20photos/a%2Bb");
        assert_eq!(url_of("b.c", "cn-north-1", None), "https://s3.cn-north-1.amazonaws.com.cn/b.c/my%20photos/a%2Bb");
        assert_eq!(url_of("B", "us-east-1", None), "https://s3.us-east-1.amazonaws.com/B/my%20photos/a%2Bb");
        assert_eq!(url_of("b", "auto", Some("http://127.0.0.1:9/s3/")), "http://127.0.0.1:9/s3/b/my%20photos/a%2Bb");
    }
}
