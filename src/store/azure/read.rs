//! Properties, listings and downloads.

use std::io::{self, Read};
use std::num::NonZero;
use std::sync::Arc;

use azure_core::http::AsyncResponseBody;
use azure_storage_blob::models::{
    BlobClientDownloadOptions, BlobContainerClientListBlobsOptions, ListBlobsIncludeItem,
};
use bytes::{Buf, Bytes};
use futures::TryStreamExt;

use super::AzureStore;
use super::caller::Caller;
use super::properties::{Properties, etag_header, header, incomplete, listed_blob, quoted};
use crate::store::{Download, ETag, Error, ErrorKind, Page, Result};

/// Larger than any blob, so that the SDK makes one request and streams it.
const WHOLE_BLOB: usize = 1 << 48;

impl AzureStore {
    pub(super) fn properties(&self, name: &str) -> Result<Option<Properties>> {
        match self.caller.call(name, self.container.blob_client(name).get_properties(None)) {
            Ok(response) => Properties::from_headers(name, response.headers()).map(Some),
            Err(failure) if failure.error.kind == ErrorKind::NotFound => Ok(None),
            Err(failure) => Err(failure.error),
        }
    }

    pub(super) fn page(&self, prefix: &str, marker: Option<&str>, most: Option<i32>) -> Result<Page> {
        let options = BlobContainerClientListBlobsOptions {
            include: Some(vec![ListBlobsIncludeItem::Copy, ListBlobsIncludeItem::Metadata]),
            marker: marker.map(str::to_owned),
            maxresults: most,
            prefix: (!prefix.is_empty()).then(|| prefix.to_owned()),
            ..Default::default()
        };
        let subject = format!("listing {prefix}*");
        let listing = self.caller.call(&subject, async {
            let page = self.container.list_blobs(Some(options))?.into_pages().try_next().await?;
            page.map(|page| page.into_model()).transpose()
        })?;
        // Any XML would parse as an empty listing, which must not pass for an empty container.
        let listing = listing.filter(|listing| listing.container_name.is_some()).ok_or_else(|| incomplete(&subject))?;
        let blobs = listing.blob_items.into_iter().filter_map(|item| listed_blob(item).transpose());
        Ok(Page { blobs: blobs.collect::<Result<_>>()?, next: listing.next_marker.filter(|next| !next.is_empty()) })
    }

    pub(super) fn download(&self, name: &str, offset: u64, etag: Option<&ETag>) -> Result<Download> {
        let options = BlobClientDownloadOptions {
            if_match: etag.map(quoted),
            range: (offset > 0).then(|| (offset..).into()),
            parallel: NonZero::new(1),
            partition_size: NonZero::new(WHOLE_BLOB),
            ..Default::default()
        };
        let response = match self.caller.call(name, self.container.blob_client(name).download(Some(options))) {
            Err(failure) if failure.code == "InvalidRange" => return self.past_the_end(name, offset, etag),
            response => response?,
        };
        let total = header(&response.headers, "content-range").and_then(|range| range.rsplit('/').next());
        let size = total.or(header(&response.headers, "content-length").filter(|_| offset == 0));
        let size: u64 = size.and_then(|size| size.parse().ok()).ok_or_else(|| incomplete(name))?;
        let body = Body {
            caller: self.caller.clone(),
            name: name.to_owned(),
            stream: response.body,
            chunk: Bytes::new(),
            awaited: size.saturating_sub(offset),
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

struct Body {
    caller: Arc<Caller>,
    name: String,
    stream: AsyncResponseBody,
    chunk: Bytes,
    /// Bytes that have yet to arrive.
    awaited: u64,
}

impl Read for Body {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.chunk.is_empty() && self.awaited > 0 {
            let chunk = self.caller.call(&self.name, self.stream.try_next()).map_err(Error::from)?;
            self.chunk =
                chunk.ok_or_else(|| Error::new(ErrorKind::Transient, &self.name, "the download ended early"))?;
            self.awaited = self.awaited.saturating_sub(self.chunk.len() as u64);
        }
        let count = self.chunk.len().min(buffer.len());
        self.chunk.copy_to_slice(&mut buffer[..count]);
        Ok(count)
    }
}
