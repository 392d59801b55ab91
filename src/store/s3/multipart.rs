//! Uploads in parts. S3 fixes an object's class and metadata when the upload is created, and names the upload itself.

use std::collections::HashMap;

use bytes::Bytes;
use quick_xml::escape::partial_escape;
use reqwest::Method;
use serde::Deserialize;

use super::S3Store;
use super::conditions::Publication;
use super::object::{etag_header, with_properties};
use super::request::Request;
use crate::store::{Block, ETag, Error, ErrorKind, Result, UnfinishedUpload, UploadId, WriteOptions};

pub(super) const MAX_PARTS: u32 = 10_000;

/// An upload of this operation.
pub(super) struct Multipart {
    upload: UnfinishedUpload,
    /// By the index of the block.
    parts: HashMap<u32, ETag>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Created {
    upload_id: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Completed {
    e_tag: String,
}

impl S3Store {
    /// A try whose response is lost leaves an upload without parts, which costs nothing until cleanup aborts it.
    pub(super) fn create_multipart(&self, name: &str, id: UploadId, options: &WriteOptions) -> Result<()> {
        let request = Request::on_object(Method::POST, name).query("uploads", "");
        let created: Created = self.write(with_properties(request, options, id.0))?.parse()?;
        let upload = UnfinishedUpload { name: name.to_owned(), id: created.upload_id };
        self.uploads.lock().insert(id, Multipart { upload, parts: HashMap::new() });
        Ok(())
    }

    pub(super) fn upload_part(&self, name: &str, block: Block, body: Bytes) -> Result<()> {
        if block.index >= MAX_PARTS {
            return Err(Error::new(ErrorKind::TooLarge, name, format!("S3 allows {MAX_PARTS} parts in an object")));
        }
        let request = self.request_about(Method::PUT, name, block.upload)?.query("partNumber", block.index + 1);
        let etag = etag_header(name, &self.write(request.body(body))?.headers)?;
        if let Some(multipart) = self.uploads.lock().get_mut(&block.upload) {
            multipart.parts.insert(block.index, etag);
        }
        Ok(())
    }

    pub(super) fn complete_multipart(
        &self,
        name: &str,
        id: UploadId,
        blocks: u32,
        options: &WriteOptions,
    ) -> Result<ETag> {
        let parts = self.part_list(id, blocks).ok_or_else(|| not_staged(name))?;
        let etag = self.publish(Publication {
            name,
            request: self.request_about(Method::POST, name, id)?.xml("CompleteMultipartUpload", &parts),
            options,
            write_id: id.0,
            is_uncertain: true,
            etag_of: |_, answer| Ok(ETag::from_quoted(&answer.parse::<Completed>()?.e_tag)),
        })?;
        self.uploads.lock().remove(&id);
        Ok(etag)
    }

    /// It works even after a stop, and gives up quickly, since cleanup aborts what is left.
    pub(super) fn abandon_multipart(&self, id: UploadId) {
        let Some(multipart) = self.uploads.lock().remove(&id) else { return };
        let caller = self.caller.detached();
        caller.stop.request();
        if let Err(failure) = caller.send(abort_request(&multipart.upload)) {
            tracing::debug!(error = %failure.error, "an upload was not aborted");
        }
    }

    fn request_about(&self, method: Method, name: &str, id: UploadId) -> Result<Request> {
        let uploads = self.uploads.lock();
        let multipart = uploads.get(&id).ok_or_else(|| not_staged(name))?;
        Ok(Request::on_object(method, name).query("uploadId", &multipart.upload.id))
    }

    fn part_list(&self, id: UploadId, blocks: u32) -> Option<String> {
        let uploads = self.uploads.lock();
        let parts = &uploads.get(&id)?.parts;
        let mut list = String::new();
        for index in 0..blocks {
            let etag = partial_escape(parts.get(&index)?.quoted());
            list += &format!("<Part><PartNumber>{}</PartNumber><ETag>{etag}</ETag></Part>", index + 1);
        }
        Some(list)
    }
}

pub(super) fn abort_request(upload: &UnfinishedUpload) -> Request {
    Request::on_object(Method::DELETE, &upload.name).query("uploadId", &upload.id)
}

fn not_staged(name: &str) -> Error {
    Error::new(ErrorKind::Other, name, "its upload was not begun, or lacks a block")
}
