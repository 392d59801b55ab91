//! Listings of objects, and of unfinished uploads.

use jiff::Timestamp;
use reqwest::Method;
use serde::Deserialize;

use super::caller::Caller;
use super::failure::incomplete;
use super::object::tier;
use super::request::Request;
use crate::store::{Blob, ETag, Metadata, Page, Result, UnfinishedUpload};

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ObjectListing {
    /// It is required, so that no other XML passes for an empty bucket.
    is_truncated: bool,
    next_continuation_token: Option<String>,
    #[serde(default)]
    contents: Vec<ListedObject>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ListedObject {
    key: String,
    size: u64,
    e_tag: String,
    last_modified: Timestamp,
    storage_class: Option<String>,
    restore_status: Option<RestoreStatus>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct RestoreStatus {
    is_restore_in_progress: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct UploadListing {
    is_truncated: bool,
    next_key_marker: Option<String>,
    next_upload_id_marker: Option<String>,
    #[serde(default)]
    upload: Vec<ListedUpload>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ListedUpload {
    key: String,
    upload_id: String,
}

pub(super) fn page(caller: &Caller, prefix: &str, marker: Option<&str>) -> Result<Page> {
    let client = &caller.client;
    let subject = format!("listing {prefix}*");
    let mut request =
        Request::on_bucket(Method::GET, &subject).query("list-type", 2).query("prefix", client.key(prefix));
    if let Some(marker) = marker {
        request = request.query("continuation-token", marker);
    }
    if client.is_aws {
        request = request.header("x-amz-optional-object-attributes", "RestoreStatus");
    }
    let listing: ObjectListing = caller.send(request)?.parse()?;

    let next = match listing.next_continuation_token {
        _ if !listing.is_truncated => None,
        Some(token) if !token.is_empty() && Some(token.as_str()) != marker => Some(token),
        _ => return Err(incomplete(&subject)),
    };
    let mut blobs = Vec::with_capacity(listing.contents.len());
    for object in listing.contents {
        let name = client.name(&object.key).filter(|name| name.starts_with(prefix));
        let name = name.ok_or_else(|| incomplete(&subject))?.to_owned();
        // Consoles make an empty object to stand for a folder.
        if !object.key.ends_with('/') {
            blobs.push(object.into_blob(name));
        }
    }
    Ok(Page { blobs, next })
}

impl ListedObject {
    fn into_blob(self, name: String) -> Blob {
        let is_restoring = self.restore_status.map(|status| status.is_restore_in_progress);
        Blob {
            name,
            size: self.size,
            etag: ETag::from_quoted(&self.e_tag),
            modified: self.last_modified,
            settled: self.last_modified,
            tier: tier(self.storage_class.as_deref()),
            pending: is_restoring == Some(true),
            has_online_copy: is_restoring == Some(false),
            copy_failed: false,
            metadata: Metadata::new(),
        }
    }
}

pub(super) fn unfinished_uploads(caller: &Caller) -> Result<Vec<UnfinishedUpload>> {
    const SUBJECT: &str = "listing unfinished uploads";
    let client = &caller.client;
    let first_page = Request::on_bucket(Method::GET, SUBJECT).query("uploads", "").query("prefix", client.key(""));
    let mut request = first_page.clone();
    let mut uploads = Vec::new();
    loop {
        let listing: UploadListing = caller.send(request.clone())?.parse()?;
        for upload in listing.upload {
            if let Some(name) = client.name(&upload.key) {
                uploads.push(UnfinishedUpload { name: name.to_owned(), id: upload.upload_id });
            }
        }
        if !listing.is_truncated {
            return Ok(uploads);
        }
        let next_page = first_page
            .clone()
            .query("key-marker", listing.next_key_marker.unwrap_or_default())
            .query("upload-id-marker", listing.next_upload_id_marker.unwrap_or_default());
        if next_page.query == request.query {
            return Err(incomplete(SUBJECT));
        }
        request = next_page;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// No test server lists the state of a restore, so this has the form that AWS documents.
    #[test]
    fn a_listing_says_which_archived_objects_are_restored() {
        let object = |status: &str| {
            format!(
                "<Contents><Key>a</Key><LastModified>2027-01-04T12:00:00.000Z</LastModified><ETag>&quot;e&quot;</ETag>\
                 <Size>1</Size><StorageClass>DEEP_ARCHIVE</StorageClass>{status}</Contents>"
            )
        };
        let objects = [
            "",
            "<RestoreStatus><IsRestoreInProgress>true</IsRestoreInProgress></RestoreStatus>",
            "<RestoreStatus><IsRestoreInProgress>false</IsRestoreInProgress>\
             <RestoreExpiryDate>2027-01-12T00:00:00.000Z</RestoreExpiryDate></RestoreStatus>",
        ];
        let xml = format!(
            "<ListBucketResult><IsTruncated>false</IsTruncated>{}</ListBucketResult>",
            objects.map(object).concat()
        );
        let listing: ObjectListing = quick_xml::de::from_str(&xml).unwrap();
        let blobs = listing.contents.into_iter().map(|object| object.into_blob("a".into()));
        let states: Vec<_> = blobs.map(|blob| (blob.pending, blob.is_readable())).collect();
        assert_eq!(states, [(false, false), (true, false), (false, true)]);
    }
}
