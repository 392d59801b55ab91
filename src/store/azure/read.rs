//! Properties, listings and downloads.

use std::io::{self, Read};
use std::num::NonZero;
use std::sync::Arc;

use azure_core::http::AsyncResponseBody;
use azure_core::http::headers::Headers;
use azure_storage_blob::models::{
    BlobClientDownloadOptions, BlobContainerClientListBlobsOptions, ListBlobsIncludeItem,
};
use bytes::{Buf, Bytes};
use futures::TryStreamExt;

use super::AzureStore;
use super::caller::Caller;
use super::failure::Code;
use super::properties::{Properties, content_length, etag_header, header, incomplete, listed_blob, quoted};
use crate::store::{Download, ETag, Error, ErrorKind, Page, Result};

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
            Err(failure) if failure.code == Code::InvalidRange => return self.past_the_end(name, offset, etag),
            Err(failure) => return Err(failure.error),
        };
        let size = blob_size(&response.headers, offset).ok_or_else(|| incomplete(name))?;
        let body = Body {
            caller: self.caller.clone(),
            name: name.to_owned(),
            stream: response.body,
            received: Bytes::new(),
            remaining: size.saturating_sub(offset),
        };
        Ok(Download { size, etag: etag_header(name, &response.headers)?, body: Box::new(body) })
    }

    /// Azure refuses a range with nothing in it, where a file gives an empty read.
    fn past_the_end(&self, name: &str, offset: u64, etag: Option<&ETag>) -> Result<Download> {
        match self.properties(name)?.map(|properties| properties.blob) {
            Some(blob) if blob.size <= offset && etag.is_none_or(|etag| *etag == blob.etag) => {
                Ok(Download { size: blob.size, etag: blob.etag, body: Box::new(io::empty()) })
            }
            _ => Err(Error::new(ErrorKind::Conflict, name, "another writer has changed it")),
        }
    }
}

/// The size of the whole blob, from the answer to a download that started at `offset`.
fn blob_size(headers: &Headers, offset: u64) -> Option<u64> {
    match header(headers, "content-range") {
        // It has the form `bytes FIRST-LAST/SIZE`.
        Some(range) => range.rsplit('/').next()?.parse().ok(),
        None if offset == 0 => content_length(headers),
        // The server ignored the range, so its bytes are not the ones that were asked for.
        None => None,
    }
}

struct Body {
    caller: Arc<Caller>,
    name: String,
    stream: AsyncResponseBody,
    /// Bytes that have arrived, and have not been read.
    received: Bytes,
    /// How many bytes have yet to arrive.
    remaining: u64,
}

impl Body {
    fn receive(&mut self) -> Result<()> {
        let Some(bytes) = self.caller.call(&self.name, self.stream.try_next())? else {
            return Err(Error::new(ErrorKind::Transient, &self.name, "the download ended early"));
        };
        self.remaining = self.remaining.saturating_sub(bytes.len() as u64);
        self.received = bytes;
        Ok(())
    }
}

impl Read for Body {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.received.is_empty() && self.remaining > 0 {
            self.receive()?;
        }
        let count = self.received.len().min(buffer.len());
        self.received.copy_to_slice(&mut buffer[..count]);
        Ok(count)
    }
}
