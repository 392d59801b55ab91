//! The body of a download, for a caller that blocks.

use std::io::{self, Read};

use bytes::{Buf, Bytes};

use crate::store::{Blob, Download, ETag, Error, ErrorKind, Result};

pub(in crate::store) struct DownloadBody<F> {
    name: String,
    /// Waits for the next bytes. `None` is the end of the response.
    receive: F,
    /// Bytes that have arrived, and have not been read.
    received: Bytes,
    /// How many bytes have yet to arrive.
    remaining: u64,
}

impl<F: FnMut() -> Result<Option<Bytes>>> DownloadBody<F> {
    pub(in crate::store) fn new(name: &str, length: u64, receive: F) -> Self {
        Self { name: name.to_owned(), receive, received: Bytes::new(), remaining: length }
    }
}

impl<F: FnMut() -> Result<Option<Bytes>>> Read for DownloadBody<F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.received.is_empty() && self.remaining > 0 {
            let Some(bytes) = (self.receive)()? else {
                return Err(Error::new(ErrorKind::Transient, &self.name, "the download ended early").into());
            };
            self.remaining = self.remaining.saturating_sub(bytes.len() as u64);
            self.received = bytes;
        }
        let count = self.received.len().min(buffer.len());
        self.received.copy_to_slice(&mut buffer[..count]);
        Ok(count)
    }
}

/// The size of the whole blob, from the headers of a download that started at `offset`.
pub(in crate::store) fn blob_size(
    content_range: Option<&str>,
    content_length: Option<u64>,
    offset: u64,
) -> Option<u64> {
    match content_range {
        // It has the form `bytes FIRST-LAST/SIZE`.
        Some(range) => range.rsplit('/').next()?.parse().ok(),
        None if offset == 0 => content_length,
        // The server ignored the range, so its bytes are not the ones that were asked for.
        None => None,
    }
}

/// A server refuses a range with nothing in it, where a file gives an empty read. `found` is what has the name now.
pub(in crate::store) fn past_the_end(
    name: &str,
    found: Option<Blob>,
    offset: u64,
    etag: Option<&ETag>,
) -> Result<Download> {
    match found {
        Some(blob) if blob.size <= offset && etag.is_none_or(|etag| *etag == blob.etag) => {
            Ok(Download { size: blob.size, etag: blob.etag, body: Box::new(io::empty()) })
        }
        _ => Err(Error::changed_by_another_writer(name)),
    }
}
