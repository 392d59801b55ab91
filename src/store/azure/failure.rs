//! Turns the SDK's errors into kinds and plain messages.
//!
//! A response body can echo the request and its signature, so no more than its error code and first line are shown.

use azure_core::error::ErrorKind as SdkKind;
use azure_core::http::RawResponse;
use jiff::{SignedDuration, Timestamp};

use super::properties::time_header;
use crate::monitor::printable;
use crate::store::{Error, ErrorKind};

/// Azure refuses signatures that are 15 minutes off.
const SUSPECT_SKEW: SignedDuration = SignedDuration::from_mins(14);

/// A store error that still knows Azure's code for it.
pub(super) struct Failure {
    pub error: Error,
    pub code: String,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { error, code: String::new() }
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        failure.error
    }
}

pub(super) fn is_transient(error: &azure_core::Error) -> bool {
    match error.kind() {
        SdkKind::Connection | SdkKind::Io => true,
        SdkKind::HttpResponse { status, .. } => matches!(u16::from(*status), 408 | 429 | 500 | 502 | 503 | 504),
        _ => false,
    }
}

/// What messages say about the store as a whole.
#[derive(Clone)]
pub(super) struct Wording {
    pub location: String,
    /// Such as "the account key".
    pub credential: &'static str,
    /// What to look at when the credential is refused.
    pub advice: &'static str,
}

impl Wording {
    pub fn explain(&self, subject: &str, error: &azure_core::Error) -> Failure {
        let fallback = if is_transient(error) { ErrorKind::Transient } else { ErrorKind::Other };
        let SdkKind::HttpResponse { status, error_code, raw_response } = error.kind() else {
            let kind = if *error.kind() == SdkKind::Credential { ErrorKind::Denied } else { fallback };
            return Error::new(kind, subject, scrub(&error.to_string())).into();
        };
        let (status, code) = (u16::from(*status), scrub(error_code.as_deref().unwrap_or_default()));
        let response = raw_response.as_deref();
        let about_blob = |kind, cause: &str| Error::new(kind, subject, cause);

        let error = match (status, code.as_str()) {
            (_, "ContainerNotFound") => Error::new(ErrorKind::NoContainer, &self.location, "no such container"),
            (404, "BlobNotFound" | "CannotVerifyCopySource") => about_blob(ErrorKind::NotFound, "no such blob"),
            (_, "BlobAlreadyExists") => about_blob(ErrorKind::Conflict, "it exists already"),
            (_, "BlobArchived") => about_blob(ErrorKind::Archived, "it is in the Archive tier"),
            (_, "BlobBeingRehydrated" | "PendingCopyOperation") => {
                about_blob(ErrorKind::Archived, "it is still on its way out of the Archive tier")
            }
            (_, "ConditionNotMet") => about_blob(ErrorKind::Conflict, "another writer has changed it"),
            (_, "Md5Mismatch") => about_blob(ErrorKind::Transient, "it was damaged on its way to Azure"),
            (_, "ContainerBeingDeleted") => about_blob(ErrorKind::Transient, "the container is still being deleted"),
            (_, code) if code.starts_with("BlobImmutable") => about_blob(
                ErrorKind::Denied,
                "an immutability policy or legal hold on the container forbids changing or deleting it",
            ),
            (_, "BlockCountExceedsLimit") => about_blob(
                ErrorKind::Other,
                "unfinished uploads have left too many blocks under this name; Azure drops them a week after the last",
            ),
            (413, _) => about_blob(ErrorKind::TooLarge, "it is too large for Azure"),
            (400 | 409, code) if refuses_tier(code, response) => {
                let cause = format!(
                    "the account does not offer this tier ({code}). Archive needs a standard LRS, GRS or RA-GRS \
                     account in a region that has it; otherwise set `tier` to \"cold\" or \"cool\". A general-purpose v1 \
                     account refuses every tier, Hot too: upgrade it to general-purpose v2"
                );
                Error::new(ErrorKind::Other, &self.location, cause)
            }
            (401 | 403, code) => Error::new(ErrorKind::Denied, &self.location, self.refusal(code, response)),
            (_, code) => {
                let detail = element(response, "Message").map(|line| format!(": {line}")).unwrap_or_default();
                about_blob(fallback, &format!("the server answered {status} {code}{detail}"))
            }
        };
        Failure { error, code }
    }

    fn refusal(&self, code: &str, response: Option<&RawResponse>) -> String {
        let Self { credential, advice, .. } = self;
        let server_time = response.and_then(|response| time_header(response.headers(), "date"));
        match server_time.map(|time| Timestamp::now().duration_since(time)) {
            Some(skew) if skew.abs() > SUSPECT_SKEW && code == "AuthenticationFailed" => format!(
                "Azure refused {credential}, and this machine's clock is {} minutes {} Azure's; set the clock",
                skew.abs().as_mins(),
                if skew.is_positive() { "ahead of" } else { "behind" },
            ),
            _ => format!("Azure refused {credential} ({code}); check {advice}, and the account's firewall"),
        }
    }
}

/// Azure has several codes for this, and documents none of them as the one.
fn refuses_tier(code: &str, response: Option<&RawResponse>) -> bool {
    (code.contains("Tier") && (code.contains("NotSupported") || code.starts_with("Invalid")))
        || element(response, "HeaderName").is_some_and(|name| name == "x-ms-access-tier")
}

/// The first line of an element of an error's XML.
fn element(response: Option<&RawResponse>, name: &str) -> Option<String> {
    let (_, rest) = std::str::from_utf8(response?.body()).ok()?.split_once(&format!("<{name}>"))?;
    rest.split(['<', '\r', '\n']).next().map(scrub)
}

/// Short, printable, and cut off where a signature starts.
fn scrub(text: &str) -> String {
    let end = ["sig=", "sig%3"].iter().filter_map(|mark| text.find(mark)).min().unwrap_or(text.len());
    printable(text[..end].chars().take(400).collect::<String>())
}
