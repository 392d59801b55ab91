//! Properties, listings and downloads.

use std::num::NonZero;

use azure_storage_blob::models::{
    BlobClientDownloadOptions, BlobContainerClientListBlobsOptions, ListBlobsIncludeItem,
};
use futures::TryStreamExt;

use super::AzureStore;
use super::failure::Code;
use super::properties::{Properties, content_length, etag_header, header, incomplete, listed_blob, quoted};
use crate::store::http::{DownloadBody, blob_size, past_the_end};
use crate::store::{Download, ETag, ErrorKind, Page, Result, Store};

/// This is larger than any blob, so that the SDK makes one request and streams it.
const WHOLE_BLOB: usize = 1 << 48;

impl AzureStore {
    pub(super) fn properties(&self, name: &str) -> Result<Option<Properties>> {
        match self.caller.call(name, self.container.blob_client(name).get_properties(None)) {
            Ok(response) => Ok(Some(Properties::from_headers(name, response.headers())?)),
            Err(failure) if failure.error.kind == ErrorKind::NotFound => Ok(None),
            Err(failure) => Err(failure.error),
        }
    }

    pub(super) fn page(&self, prefix: &str, marker: Option<&str>, max_results: Option<i32>) -> Result<Page> {
        let options = BlobContainerClientListBlobsOptions {
            include: Some(vec![ListBlobsIncludeItem::Copy, ListBlobsIncludeItem::Metadata]),
            marker: marker.map(str::to_owned),
            maxresults: max_results,
            prefix: if prefix.is_empty() { None } else { Some(prefix.to_owned()) },
            ..Default::default()
        };
        let subject = format!("listing {prefix}*");
        let listing = self.caller.call(&subject, async {
            let mut pages = self.container.list_blobs(Some(options))?.into_pages();
            match pages.try_next().await? {
                Some(page) => Ok(Some(page.into_model()?)),
                None => Ok(None),
            }
        })?;
        // Any XML would parse as an empty listing, which must not pass for an empty container.
        let listing = match listing {
            Some(listing) if listing.container_name.is_some() => listing,
            _ => return Err(incomplete(&subject)),
        };

        let mut blobs = Vec::with_capacity(listing.blob_items.len());
        for item in listing.blob_items {
            if let Some(blob) = listed_blob(item)? {
                blobs.push(blob);
            }
        }
        let next = listing.next_marker.filter(|marker| !marker.is_empty());
        Ok(Page { blobs, next })
    }

    pub(super) fn download(&self, name: &str, offset: u64, etag: Option<&ETag>) -> Result<Download> {
        let options = BlobClientDownloadOptions {
            if_match: etag.map(quoted),
            range: if offset > 0 { Some((offset..).into()) } else { None },
            parallel: NonZero::new(1),
            partition_size: NonZero::new(WHOLE_BLOB),
            ..Default::default()
        };
        let response = match self.caller.call(name, self.container.blob_client(name).download(Some(options))) {
            Ok(response) => response,
            Err(failure) if failure.code == Code::InvalidRange => {
                return past_the_end(name, self.head(name)?, offset, etag);
            }
            Err(failure) => return Err(failure.error),
        };
        let headers = response.headers;
        let size = blob_size(header(&headers, "content-range"), content_length(&headers), offset)
            .ok_or_else(|| incomplete(name))?;
        let caller = self.caller.clone();
        let subject = name.to_owned();
        let mut stream = response.body;
        let receive = move || Ok(caller.call(&subject, stream.try_next())?);
        let body = DownloadBody::new(name, size.saturating_sub(offset), receive);
        Ok(Download { size, etag: etag_header(name, &headers)?, body: Box::new(body) })
    }
}
