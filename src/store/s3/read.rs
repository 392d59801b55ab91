//! Properties and downloads, and bringing an archived object within reach.

use futures::TryStreamExt;
use reqwest::Method;

use super::S3Store;
use super::failure::{incomplete, transport_error};
use super::object::{Object, content_length, etag_header, header};
use super::request::Request;
use crate::cost::Prices;
use crate::store::http::{DownloadBody, blob_size, past_the_end, wait_while};
use crate::store::{Blob, Download, ETag, Error, ErrorKind, Priority, Result};

const RANGE_NOT_SATISFIABLE: u16 = 416;

impl S3Store {
    pub(super) fn object(&self, name: &str) -> Result<Option<Object>> {
        match self.caller.send(Request::on_object(Method::HEAD, name)) {
            Ok(answer) => Ok(Some(Object::from_headers(name, &answer.headers)?)),
            Err(failure) if failure.error.kind == ErrorKind::NotFound => Ok(None),
            Err(failure) => Err(failure.error),
        }
    }

    pub(super) fn describe(&self, name: &str) -> Result<Option<Blob>> {
        let Some(Object { mut blob, .. }) = self.object(name)? else { return Ok(None) };
        // Some servers only record the class. They give out the bytes at once, and refuse to restore them.
        if !self.caller.client.is_aws && !blob.is_readable() && !blob.pending {
            blob.has_online_copy = self.gives_first_byte(name)?;
        }
        Ok(Some(blob))
    }

    fn gives_first_byte(&self, name: &str) -> Result<bool> {
        match self.caller.start(&Request::on_object(Method::GET, name).header("range", "bytes=0-0")) {
            Ok(_) => Ok(true),
            Err(failure) if matches!(failure.error.kind, ErrorKind::Transient | ErrorKind::Stopped(_)) => {
                Err(failure.error)
            }
            Err(_) => Ok(false),
        }
    }

    pub(super) fn download(&self, name: &str, offset: u64, expected: Option<&ETag>) -> Result<Download> {
        let mut request = Request::on_object(Method::GET, name);
        if offset > 0 {
            request = request.header("range", format!("bytes={offset}-"));
        }
        let response = match self.caller.start(&request) {
            Ok(response) => response,
            Err(failure) if failure.status == Some(RANGE_NOT_SATISFIABLE) => {
                return past_the_end(name, self.describe(name)?, offset, expected);
            }
            Err(failure) => return Err(failure.error),
        };
        let headers = response.headers();
        let etag = etag_header(name, headers)?;
        // The answer is compared here, since a server may ignore If-Match.
        if expected.is_some_and(|expected| *expected != etag) {
            return Err(Error::changed_by_another_writer(name));
        }
        let size = blob_size(header(headers, "content-range"), content_length(headers), offset)
            .ok_or_else(|| incomplete(name))?;

        let mut stream = Box::pin(self.caller.transport.body_of(response));
        let stop = self.caller.stop.clone();
        let receive = move || {
            wait_while(&stop, || Ok(()), stream.try_next())?.map_err(|error| transport_error(&request.subject, &error))
        };
        Ok(Download { size, etag, body: Box::new(DownloadBody::new(name, size.saturating_sub(offset), receive)) })
    }

    /// Asks for a temporary copy. Asking again for one that is on its way changes nothing.
    pub(super) fn restore_object(&self, name: &str, priority: Priority) -> Result<()> {
        let days = Prices::COPY_LIFETIME.as_hours() / 24;
        let speed = match priority {
            Priority::Bulk => "Bulk",
            Priority::Standard => "Standard",
            Priority::High => "Expedited",
        };
        let content = format!("<Days>{days}</Days><GlacierJobParameters><Tier>{speed}</Tier></GlacierJobParameters>");
        let request = Request::on_object(Method::POST, name).query("restore", "").xml("RestoreRequest", &content);
        match self.caller.send(request) {
            Ok(_) => Ok(()),
            Err(failure) if failure.code == "RestoreAlreadyInProgress" => Ok(()),
            Err(failure) => Err(failure.error),
        }
    }
}
