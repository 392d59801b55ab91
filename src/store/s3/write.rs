//! Puts and deletes. Each can be repeated after a lost response: one that finds its own work in the way succeeds.

use bytes::Bytes;
use reqwest::Method;

use super::S3Store;
use super::caller::Answer;
use super::conditions::Publication;
use super::failure::Failure;
use super::object::{etag_header, with_properties};
use super::request::Request;
use crate::platform;
use crate::store::http::PutId;
use crate::store::{ETag, ErrorKind, Result, WriteOptions};

impl S3Store {
    pub(super) fn put_object(&self, name: &str, body: Bytes, options: &WriteOptions) -> Result<ETag> {
        let put = PutId::new(name, &body);
        let earlier_id = self.uncertain_puts.lock().remove(&put);
        let write_id = earlier_id.unwrap_or_else(|| u128::from_le_bytes(platform::random()));
        let request = Request::on_object(Method::PUT, name).body_with_md5(body, put.md5);
        let outcome = self.publish(Publication {
            name,
            request: with_properties(request, options, write_id),
            options,
            write_id,
            is_uncertain: earlier_id.is_some(),
            etag_of: |name, answer| etag_header(name, &answer.headers),
        });
        if outcome.as_ref().is_err_and(|error| error.kind == ErrorKind::Transient) {
            self.uncertain_puts.lock().insert(put, write_id);
        }
        outcome
    }

    pub(super) fn delete_if_present(&self, request: Request) -> Result<()> {
        match self.write(Request { is_fenced: true, ..request }) {
            Ok(_) => Ok(()),
            Err(failure) if failure.error.kind == ErrorKind::NotFound || failure.code == "NoSuchUpload" => Ok(()),
            Err(failure) => Err(failure.error),
        }
    }

    /// Sends a write as far as the lock allows.
    pub(super) fn write(&self, request: Request) -> Result<Answer, Failure> {
        if request.is_fenced {
            self.caller.send_while(request, || self.lock.check_fence())
        } else {
            self.caller.send_while(request, || self.lock.check())
        }
    }
}
