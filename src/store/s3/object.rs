//! An object's properties, between S3's forms and ours.

use jiff::fmt::rfc2822::DateTimeParser;
use reqwest::header::HeaderMap;

use super::failure::incomplete;
use super::request::Request;
use crate::store::{Blob, ETag, Metadata, Result, Tier, WriteOptions};

const METADATA_PREFIX: &str = "x-amz-meta-";
/// The metadata key by which a write is recognised after its response was lost. Callers never see it.
const WRITE_ID: &str = "arius_run_write";

/// What a HEAD says.
pub(super) struct Object {
    pub(super) blob: Blob,
    write_id: Option<u128>,
}

impl Object {
    pub(super) fn from_headers(name: &str, headers: &HeaderMap) -> Result<Self> {
        let mut metadata = Metadata::new();
        for (header, value) in headers {
            if let Some(key) = header.as_str().strip_prefix(METADATA_PREFIX) {
                metadata.insert(key.replace('-', "_"), String::from_utf8_lossy(value.as_bytes()).into_owned());
            }
        }
        let write_id = metadata.remove(WRITE_ID).and_then(|id| u128::from_str_radix(&id, 16).ok());
        let modified =
            header(headers, "last-modified").and_then(|text| DateTimeParser::new().parse_timestamp(text).ok());
        let modified = modified.ok_or_else(|| incomplete(name))?;
        let restore = header(headers, "x-amz-restore").unwrap_or_default();
        let blob = Blob {
            name: name.to_owned(),
            size: content_length(headers).ok_or_else(|| incomplete(name))?,
            etag: etag_header(name, headers)?,
            modified,
            settled: modified,
            tier: tier(header(headers, "x-amz-storage-class")),
            pending: restore.contains(r#"ongoing-request="true""#),
            has_online_copy: restore.contains(r#"ongoing-request="false""#),
            copy_failed: false,
            metadata,
        };
        Ok(Self { blob, write_id })
    }

    pub(super) fn was_written_by(&self, write_id: u128) -> bool {
        self.write_id == Some(write_id)
    }
}

/// Adds the type, the tier and the metadata of a new object.
pub(super) fn with_properties(mut request: Request, options: &WriteOptions, write_id: u128) -> Request {
    request = request.header("content-type", options.content_type);
    if let Some(class) = options.tier.and_then(storage_class) {
        request = request.header("x-amz-storage-class", class);
    }
    let mut metadata = options.metadata.clone();
    metadata.insert(WRITE_ID.to_owned(), format!("{write_id:032x}"));
    for (key, value) in metadata {
        // Many proxies drop a header whose name has an underscore.
        request = request.header(&format!("{METADATA_PREFIX}{}", key.replace('_', "-")), value);
    }
    request
}

/// `None` for the default, which some servers refuse to be told.
fn storage_class(tier: Tier) -> Option<&'static str> {
    match tier {
        Tier::Standard | Tier::Hot => None,
        Tier::Infrequent | Tier::Cool => Some("STANDARD_IA"),
        Tier::GlacierInstant | Tier::Cold => Some("GLACIER_IR"),
        Tier::Glacier => Some("GLACIER"),
        Tier::DeepArchive | Tier::Archive => Some("DEEP_ARCHIVE"),
    }
}

pub(super) fn tier(storage_class: Option<&str>) -> Tier {
    match storage_class {
        Some("STANDARD_IA" | "ONEZONE_IA") => Tier::Infrequent,
        Some("GLACIER_IR") => Tier::GlacierInstant,
        Some("GLACIER") => Tier::Glacier,
        Some("DEEP_ARCHIVE") => Tier::DeepArchive,
        _ => Tier::Standard,
    }
}

pub(super) fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

pub(super) fn content_length(headers: &HeaderMap) -> Option<u64> {
    header(headers, "content-length")?.parse().ok()
}

pub(super) fn etag_header(name: &str, headers: &HeaderMap) -> Result<ETag> {
    header(headers, "etag").map(ETag::from_quoted).ok_or_else(|| incomplete(name))
}
