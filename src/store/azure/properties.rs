//! A blob's properties, between Azure's forms and ours.

use std::collections::HashMap;

use azure_core::http::Etag;
use azure_core::http::headers::{HeaderName, Headers};
use azure_core::time::{OffsetDateTime, parse_rfc7231};
use azure_storage_blob::models::{AccessTier, BlobItem, CopyStatus, RehydratePriority};
use jiff::Timestamp;

use crate::store::{Blob, ETag, Error, ErrorKind, Metadata, Priority, Rehydration, Result, Tier};

/// The metadata key by which a commit or a copy is recognised after its response was lost. Callers never see it.
const WRITE_ID: &str = "ariusrunwrite";

/// What Get Blob Properties says.
pub(super) struct Properties {
    pub blob: Blob,
    /// In Base64.
    pub md5: Option<String>,
    pub rehydration: Option<Rehydration>,
    pub has_version: bool,
    write_id: Option<u128>,
}

impl Properties {
    pub fn from_headers(name: &str, headers: &Headers) -> Result<Self> {
        let mut metadata: Metadata = headers
            .iter()
            .filter_map(|(key, value)| Some((key.as_str().strip_prefix("x-ms-meta-")?.into(), value.as_str().into())))
            .collect();
        let write_id = metadata.remove(WRITE_ID).and_then(|id| u128::from_str_radix(&id, 16).ok());
        let modified = time_header(headers, "last-modified").ok_or_else(|| incomplete(name))?;
        let changes = ["x-ms-copy-completion-time", "x-ms-access-tier-change-time"];
        let copy_status = header(headers, "x-ms-copy-status");
        let blob = Blob {
            name: name.to_owned(),
            size: header(headers, "content-length").and_then(|n| n.parse().ok()).ok_or_else(|| incomplete(name))?,
            etag: etag_header(name, headers)?,
            modified,
            settled: changes.iter().filter_map(|change| time_header(headers, change)).fold(modified, Ord::max),
            tier: tier(header(headers, "x-ms-access-tier")),
            pending: copy_status == Some("pending") || header(headers, "x-ms-archive-status").is_some(),
            copy_failed: matches!(copy_status, Some("failed" | "aborted")),
            metadata,
        };
        Ok(Self {
            blob,
            md5: header(headers, "content-md5").map(str::to_owned),
            rehydration: rehydration(headers),
            has_version: header(headers, "x-ms-version-id").is_some(),
            write_id,
        })
    }

    pub fn was_written_by(&self, write_id: u128) -> bool {
        self.write_id == Some(write_id)
    }
}

/// `None` for the folders that an account with a hierarchical namespace lists among its blobs.
pub(super) fn listed_blob(item: BlobItem) -> Result<Option<Blob>> {
    let (Some(name), Some(properties)) = (item.name, item.properties) else { return Err(incomplete("a listing")) };
    let pairs = item.metadata.and_then(|metadata| metadata.values).unwrap_or_default();
    let mut metadata: Metadata = pairs.into_iter().map(|(key, value)| (key.to_ascii_lowercase(), value)).collect();
    metadata.remove(WRITE_ID);
    if metadata.get("hdi_isfolder").is_some_and(|value| value == "true") {
        return Ok(None);
    }
    let modified = properties.last_modified.and_then(timestamp);
    let (Some(size), Some(etag), Some(modified)) = (properties.content_length, properties.etag, modified) else {
        return Err(incomplete(&name));
    };
    let changes = [properties.copy_completion_time, properties.access_tier_change_time];
    Ok(Some(Blob {
        name,
        size,
        etag: unquoted(etag.as_ref()),
        modified,
        settled: changes.into_iter().flatten().filter_map(timestamp).fold(modified, Ord::max),
        tier: tier(properties.access_tier.as_ref().map(AsRef::as_ref)),
        pending: properties.copy_status == Some(CopyStatus::Pending) || properties.archive_status.is_some(),
        copy_failed: matches!(properties.copy_status, Some(CopyStatus::Failed | CopyStatus::Aborted)),
        metadata,
    }))
}

pub(super) fn sent_metadata(metadata: &Metadata, write_id: Option<u128>) -> HashMap<String, String> {
    metadata.clone().into_iter().chain(write_id.map(|id| (WRITE_ID.to_owned(), format!("{id:032x}")))).collect()
}

pub(super) fn header<'a>(headers: &'a Headers, name: &'static str) -> Option<&'a str> {
    headers.get_optional_str(&HeaderName::from_static(name))
}

pub(super) fn time_header(headers: &Headers, name: &'static str) -> Option<Timestamp> {
    timestamp(parse_rfc7231(header(headers, name)?).ok()?)
}

pub(super) fn etag_header(name: &str, headers: &Headers) -> Result<ETag> {
    header(headers, "etag").map(unquoted).ok_or_else(|| incomplete(name))
}

pub(super) fn quoted(etag: &ETag) -> Etag {
    format!("\"{}\"", etag.0).into()
}

pub(super) fn access_tier(tier: Tier) -> AccessTier {
    match tier {
        Tier::Hot => AccessTier::Hot,
        Tier::Cool => AccessTier::Cool,
        Tier::Cold => AccessTier::Cold,
        Tier::Archive => AccessTier::Archive,
    }
}

/// `None` for a move into the Archive tier, which has no priority.
pub(super) fn rehydrate_priority(rehydration: Rehydration) -> Option<RehydratePriority> {
    match rehydration.priority {
        _ if !rehydration.tier.is_online() => None,
        Priority::Standard => Some(RehydratePriority::Standard),
        Priority::High => Some(RehydratePriority::High),
    }
}

pub(super) fn incomplete(subject: &str) -> Error {
    Error::new(ErrorKind::Other, subject, "the answer lacks a field that Azure always sends; check the endpoint")
}

fn rehydration(headers: &Headers) -> Option<Rehydration> {
    let tier = header(headers, "x-ms-archive-status")?.strip_prefix("rehydrate-pending-to-")?.parse().ok()?;
    let priority = header(headers, "x-ms-rehydrate-priority").and_then(|priority| priority.parse().ok());
    Some(Rehydration { tier, priority: priority.unwrap_or_default() })
}

fn unquoted(etag: &str) -> ETag {
    ETag(etag.trim_matches('"').to_owned())
}

fn tier(name: Option<&str>) -> Tier {
    name.and_then(|name| name.parse().ok()).unwrap_or(Tier::Hot)
}

fn timestamp(time: OffsetDateTime) -> Option<Timestamp> {
    Timestamp::from_second(time.unix_timestamp()).ok()
}
