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
    pub(super) blob: Blob,
    /// In Base64.
    pub(super) md5: Option<String>,
    pub(super) rehydration: Option<Rehydration>,
    pub(super) has_version: bool,
    write_id: Option<u128>,
}

impl Properties {
    pub(super) fn from_headers(name: &str, headers: &Headers) -> Result<Self> {
        let mut metadata = Metadata::new();
        for (header, value) in headers.iter() {
            if let Some(key) = header.as_str().strip_prefix("x-ms-meta-") {
                metadata.insert(key.to_owned(), value.as_str().to_owned());
            }
        }
        let write_id = metadata.remove(WRITE_ID).and_then(|id| u128::from_str_radix(&id, 16).ok());
        let modified = time_header(headers, "last-modified").ok_or_else(|| incomplete(name))?;
        let copied = time_header(headers, "x-ms-copy-completion-time");
        let tier_changed = time_header(headers, "x-ms-access-tier-change-time");
        let copy_status = header(headers, "x-ms-copy-status");
        let blob = Blob {
            name: name.to_owned(),
            size: content_length(headers).ok_or_else(|| incomplete(name))?,
            etag: etag_header(name, headers)?,
            modified,
            settled: latest(modified, [copied, tier_changed]),
            tier: tier(header(headers, "x-ms-access-tier")),
            pending: copy_status == Some("pending") || header(headers, "x-ms-archive-status").is_some(),
            has_online_copy: false,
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

    pub(super) fn was_written_by(&self, write_id: u128) -> bool {
        self.write_id == Some(write_id)
    }
}

/// `None` for the folders that an account with a hierarchical namespace lists among its blobs.
pub(super) fn listed_blob(item: BlobItem) -> Result<Option<Blob>> {
    let name = item.name.ok_or_else(|| incomplete("a listing"))?;
    let properties = item.properties.ok_or_else(|| incomplete("a listing"))?;
    let pairs = item.metadata.and_then(|metadata| metadata.values).unwrap_or_default();
    let mut metadata: Metadata = pairs.into_iter().map(|(key, value)| (key.to_ascii_lowercase(), value)).collect();
    metadata.remove(WRITE_ID);
    if metadata.get("hdi_isfolder").is_some_and(|value| value == "true") {
        return Ok(None);
    }
    let size = properties.content_length.ok_or_else(|| incomplete(&name))?;
    let etag = properties.etag.ok_or_else(|| incomplete(&name))?;
    let modified = properties.last_modified.and_then(timestamp).ok_or_else(|| incomplete(&name))?;
    let copied = properties.copy_completion_time.and_then(timestamp);
    let tier_changed = properties.access_tier_change_time.and_then(timestamp);
    Ok(Some(Blob {
        name,
        size,
        etag: ETag::from_quoted(etag.as_ref()),
        modified,
        settled: latest(modified, [copied, tier_changed]),
        tier: tier(properties.access_tier.as_ref().map(AsRef::as_ref)),
        pending: properties.copy_status == Some(CopyStatus::Pending) || properties.archive_status.is_some(),
        has_online_copy: false,
        copy_failed: matches!(properties.copy_status, Some(CopyStatus::Failed | CopyStatus::Aborted)),
        metadata,
    }))
}

pub(super) fn sent_metadata(metadata: &Metadata, write_id: Option<u128>) -> HashMap<String, String> {
    let mut sent = HashMap::from_iter(metadata.clone());
    if let Some(id) = write_id {
        sent.insert(WRITE_ID.to_owned(), format!("{id:032x}"));
    }
    sent
}

pub(super) fn header<'a>(headers: &'a Headers, name: &'static str) -> Option<&'a str> {
    headers.get_optional_str(&HeaderName::from_static(name))
}

pub(super) fn time_header(headers: &Headers, name: &'static str) -> Option<Timestamp> {
    let text = header(headers, name)?;
    timestamp(parse_rfc7231(text).ok()?)
}

pub(super) fn content_length(headers: &Headers) -> Option<u64> {
    header(headers, "content-length")?.parse().ok()
}

pub(super) fn etag_header(name: &str, headers: &Headers) -> Result<ETag> {
    header(headers, "etag").map(ETag::from_quoted).ok_or_else(|| incomplete(name))
}

pub(super) fn quoted(etag: &ETag) -> Etag {
    etag.quoted().into()
}

pub(super) fn access_tier(tier: Tier) -> AccessTier {
    match tier {
        Tier::Hot | Tier::Standard => AccessTier::Hot,
        Tier::Cool | Tier::Infrequent => AccessTier::Cool,
        Tier::Cold | Tier::GlacierInstant => AccessTier::Cold,
        Tier::Archive | Tier::Glacier | Tier::DeepArchive => AccessTier::Archive,
    }
}

/// `None` for a move into the Archive tier, which has no priority.
pub(super) fn rehydrate_priority(rehydration: Rehydration) -> Option<RehydratePriority> {
    if !rehydration.tier.is_online() {
        return None;
    }
    match rehydration.priority {
        Priority::Bulk | Priority::Standard => Some(RehydratePriority::Standard),
        Priority::High => Some(RehydratePriority::High),
    }
}

/// The error for an answer that lacks a required field.
pub(super) fn incomplete(subject: &str) -> Error {
    Error::new(ErrorKind::Other, subject, "the answer lacks a field that Azure always sends; check the endpoint")
}

fn rehydration(headers: &Headers) -> Option<Rehydration> {
    let status = header(headers, "x-ms-archive-status")?;
    let tier = status.strip_prefix("rehydrate-pending-to-")?.parse().ok()?;
    let priority = header(headers, "x-ms-rehydrate-priority").and_then(|priority| priority.parse().ok());
    Some(Rehydration { tier, priority: priority.unwrap_or_default() })
}

fn latest(modified: Timestamp, changes: [Option<Timestamp>; 2]) -> Timestamp {
    changes.into_iter().flatten().fold(modified, Ord::max)
}

/// Archive is Azure's only offline tier, so a blob in any other can be read at once, as a Hot one can.
fn tier(name: Option<&str>) -> Tier {
    const OTHER_ONLINE_TIER: Tier = Tier::Hot;
    // Azure names no tier in an account that has none, such as one of general purpose v1.
    let Some(name) = name else { return OTHER_ONLINE_TIER };
    // The names that we do not know are those of further online tiers, such as Premium and Smart.
    name.parse().map_or(OTHER_ONLINE_TIER, Tier::as_indexed)
}

fn timestamp(time: OffsetDateTime) -> Option<Timestamp> {
    Timestamp::from_second(time.unix_timestamp()).ok()
}
