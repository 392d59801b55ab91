//! Turns the SDK's errors into kinds and plain messages.
//!
//! A response body can echo the request and its signature, so no more than its error code and first line are shown.

use azure_core::error::ErrorKind as SdkKind;
use azure_core::http::RawResponse;
use jiff::{SignedDuration, Timestamp};

use super::properties::time_header;
use crate::monitor::printable;
use crate::store::http::is_transient_status;
use crate::store::{Error, ErrorKind};

/// Azure refuses signatures that are 15 minutes off.
const SUSPECT_SKEW: SignedDuration = SignedDuration::from_mins(14);

/// A store error that still knows what Azure objected to.
pub(super) struct Failure {
    pub(super) error: Error,
    pub(super) code: Code,
}

/// Those of Azure's error codes that a request handles itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Code {
    BlobBeingRehydrated,
    /// Any of the codes that start with `BlobImmutable`.
    BlobImmutable,
    ContainerAlreadyExists,
    InvalidBlockList,
    InvalidRange,
    LeaseIdMissing,
    /// Any other code that starts with `Lease`.
    OtherLease,
    Other,
}

impl Code {
    fn parse(code: &str) -> Self {
        match code {
            "BlobBeingRehydrated" => Self::BlobBeingRehydrated,
            "ContainerAlreadyExists" => Self::ContainerAlreadyExists,
            "InvalidBlockList" => Self::InvalidBlockList,
            "InvalidRange" => Self::InvalidRange,
            "LeaseIdMissing" => Self::LeaseIdMissing,
            _ if code.starts_with("BlobImmutable") => Self::BlobImmutable,
            _ if code.starts_with("Lease") => Self::OtherLease,
            _ => Self::Other,
        }
    }

    pub(super) fn is_about_lease(self) -> bool {
        matches!(self, Self::LeaseIdMissing | Self::OtherLease)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { error, code: Code::Other }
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
        SdkKind::HttpResponse { status, .. } => is_transient_status(u16::from(*status)),
        _ => false,
    }
}

/// Turns the SDK's errors into ours. It holds what messages say about the store as a whole.
pub(super) struct ErrorMapper {
    pub(super) location: String,
    /// What to call the credential, such as "the account key".
    pub(super) credential: &'static str,
    /// What to look at when the credential is refused.
    pub(super) advice: &'static str,
}

impl ErrorMapper {
    pub(super) fn explain(&self, subject: &str, error: &azure_core::Error) -> Failure {
        let fallback = if is_transient(error) { ErrorKind::Transient } else { ErrorKind::Other };
        let SdkKind::HttpResponse { status, error_code, raw_response } = error.kind() else {
            let kind = if *error.kind() == SdkKind::Credential { ErrorKind::Denied } else { fallback };
            return Error::new(kind, subject, scrub(&error.to_string())).into();
        };
        let status = u16::from(*status);
        let code = scrub(error_code.as_deref().unwrap_or_default());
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
            (_, "ConditionNotMet") => Error::changed_by_another_writer(subject),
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
                     account in a region that has it; otherwise set `tier` to \"cold\" or \"cool\". A general-purpose \
                     v1 account refuses every tier, Hot too: upgrade it to general-purpose v2"
                );
                Error::new(ErrorKind::Other, &self.location, cause)
            }
            (401 | 403, code) => Error::new(ErrorKind::Denied, &self.location, self.explain_denial(code, response)),
            (_, code) => {
                let detail = xml_element(response, "Message").map(|line| format!(": {line}")).unwrap_or_default();
                about_blob(fallback, &format!("the server answered {status} {code}{detail}"))
            }
        };
        Failure { error, code: Code::parse(&code) }
    }

    fn explain_denial(&self, code: &str, response: Option<&RawResponse>) -> String {
        let Self { credential, advice, .. } = self;
        if code == "AuthenticationFailed"
            && let Some(skew) = clock_skew(response)
            && skew.abs() > SUSPECT_SKEW
        {
            let minutes = skew.abs().as_mins();
            let direction = if skew.is_positive() { "ahead of" } else { "behind" };
            return format!(
                "Azure refused {credential}, and this machine's clock is {minutes} minutes {direction} Azure's; \
                 set the clock"
            );
        }
        format!("Azure refused {credential} ({code}); check {advice}, and the account's firewall")
    }
}

/// How far this machine's clock is ahead of the server's.
fn clock_skew(response: Option<&RawResponse>) -> Option<SignedDuration> {
    let server_time = time_header(response?.headers(), "date")?;
    Some(Timestamp::now().duration_since(server_time))
}

/// Azure refuses a tier with several different codes, and does not document which.
fn refuses_tier(code: &str, response: Option<&RawResponse>) -> bool {
    let is_refusal = code.contains("NotSupported") || code.starts_with("Invalid");
    if is_refusal && code.contains("Tier") {
        return true;
    }
    xml_element(response, "HeaderName").is_some_and(|name| name == "x-ms-access-tier")
}

/// The first line of an element of an error's XML.
fn xml_element(response: Option<&RawResponse>, name: &str) -> Option<String> {
    let xml = std::str::from_utf8(response?.body()).ok()?;
    let (_, rest) = xml.split_once(&format!("<{name}>"))?;
    rest.split(['<', '\r', '\n']).next().map(scrub)
}

/// Makes a server's text safe to show: short, printable, and cut off where a signature starts.
fn scrub(text: &str) -> String {
    let end = ["sig=", "sig%3"].iter().filter_map(|mark| text.find(mark)).min().unwrap_or(text.len());
    printable(text[..end].chars().take(400).collect::<String>())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_servers_text_is_cut_off_at_its_first_signature_and_made_printable() {
        assert_eq!(scrub("bad\x1b url?sv=1&sig%3Dsecret&sig=secret"), "bad\\u{1b} url?sv=1&");
        assert_eq!(scrub(&"é".repeat(1000)).chars().count(), 400);
    }
}
