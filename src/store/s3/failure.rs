//! Turns a server's refusals into kinds and plain messages.
//!
//! A refusal can echo the request and its token, so no more than its code and its message are shown.

use quick_xml::events::Event;
use reqwest::header::HeaderMap;
use serde::Deserialize;

use super::S3Client;
use super::object::header;
use super::request::Request;
use crate::store::http::{TransportError, is_transient_status};
use crate::store::{Error, ErrorKind};

/// The codes that are worth another try, whatever their status.
const TRANSIENT_CODES: [&str; 7] = [
    "BadDigest",
    "ConditionalRequestConflict",
    "IncompleteBody",
    "InternalError",
    "OperationAborted",
    "RequestTimeout",
    "SlowDown",
];

/// A store error that still knows what the server objected to.
pub(super) struct Failure {
    pub(super) error: Error,
    /// `None` if there was no answer.
    pub(super) status: Option<u16>,
    /// It may be empty.
    pub(super) code: String,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { error, status: None, code: String::new() }
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        failure.error
    }
}

/// An `<Error>` document.
#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub(super) struct Refusal {
    code: String,
    message: String,
    region: Option<String>,
}

impl Refusal {
    /// `None` if the body is anything else.
    pub(super) fn in_body(body: &[u8]) -> Option<Self> {
        let mut reader = quick_xml::Reader::from_reader(body);
        loop {
            match reader.read_event().ok()? {
                Event::Start(root) if root.name().as_ref() == b"Error" => return quick_xml::de::from_reader(body).ok(),
                Event::Start(_) | Event::Eof => return None,
                _ => {}
            }
        }
    }

    pub(super) fn explain(self, client: &S3Client, request: &Request, status: u16, headers: &HeaderMap) -> Failure {
        let code = client.scrub(&self.code);
        let message = client.scrub(&self.message);
        let detail = if message.is_empty() { code.clone() } else { format!("{code}: {message}") };
        let about_blob = |kind, cause: &str| Error::new(kind, &request.subject, cause);
        let about_bucket = |kind, cause: &str| Error::new(kind, &client.location, cause);
        let region = header(headers, "x-amz-bucket-region").or(self.region.as_deref());
        let other_region = region.filter(|region| *region != client.region).map(|region| client.scrub(region));

        let error = match (status, self.code.as_str(), other_region) {
            (_, "NoSuchBucket", _) => about_bucket(ErrorKind::NoContainer, "no such bucket"),
            (_, "NoSuchKey", _) if request.name.is_none() => about_bucket(
                ErrorKind::Other,
                "the server takes the bucket for a key; leave the bucket out of `endpoint`",
            ),
            (404, "NoSuchKey", _) => about_blob(ErrorKind::NotFound, "no such blob"),
            // Only the answer to a HEAD has no code. Any other such 404 is from something that is not S3.
            (404, "", _) if request.method == reqwest::Method::HEAD => about_blob(ErrorKind::NotFound, "no such blob"),
            (_, "InvalidObjectState", _) => about_blob(ErrorKind::Archived, "it is archived"),
            (412, ..) => Error::changed_by_another_writer(&request.subject),
            (301 | 307 | 400, _, Some(region)) => about_bucket(
                ErrorKind::Other,
                &format!("the bucket is in another region; set `region` to \"{region}\""),
            ),
            (413, ..) | (_, "EntityTooLarge", _) => about_blob(ErrorKind::TooLarge, "it is too large for the server"),
            (_, "InvalidStorageClass", _) => {
                about_bucket(ErrorKind::Other, "the server does not offer this tier; set `tier` to \"standard\"")
            }
            (_, "GlacierExpeditedRetrievalNotAvailable", _) => {
                about_blob(ErrorKind::Other, "the server has no capacity for high priority now; use standard priority")
            }
            (_, "RequestTimeTooSkewed", _) => {
                about_bucket(ErrorKind::Denied, "this machine's clock is too far from the server's; set the clock")
            }
            (_, "InvalidAccessKeyId", _) => {
                about_bucket(ErrorKind::Denied, "the server does not know the access key; check `access-key`")
            }
            (_, "SignatureDoesNotMatch", _) => {
                about_bucket(ErrorKind::Denied, "the server refused the signature; check `secret-key` and `region`")
            }
            (_, "ExpiredToken" | "InvalidToken", _) => {
                about_bucket(ErrorKind::Denied, &format!("the server refused the session token ({code}); renew it"))
            }
            (401 | 403, ..) => {
                let what = format!("{} {}", request.method, request.subject);
                let cause = format!("the key was refused for {what} ({status} {detail}); check its permissions");
                about_bucket(ErrorKind::Denied, &cause)
            }
            (_, code, _) => {
                let is_transient = is_transient_status(status) || TRANSIENT_CODES.contains(&code);
                let kind = if is_transient { ErrorKind::Transient } else { ErrorKind::Other };
                about_blob(kind, format!("the server answered {status} {detail}").trim_end())
            }
        };
        Failure { error, status: Some(status), code: self.code }
    }
}

pub(super) fn transport_error(subject: &str, error: &TransportError) -> Error {
    let kind = if matches!(error, TransportError::Unformed(_)) { ErrorKind::Other } else { ErrorKind::Transient };
    Error::new(kind, subject, error)
}

/// The error for an answer that lacks a required field.
pub(super) fn incomplete(subject: &str) -> Error {
    Error::new(ErrorKind::Other, subject, "the answer is not one that S3 gives; check the endpoint")
}
