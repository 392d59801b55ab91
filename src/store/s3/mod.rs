//! A bucket of S3, or of a server like it. Every call is one try: retrying belongs to the wrapper above.

mod caller;
mod client;
mod conditions;
mod failure;
mod list;
mod lock;
mod multipart;
mod object;
mod read;
mod request;
mod settings;
mod write;

use std::collections::HashMap;

use bytes::Bytes;
use jiff::Timestamp;
use parking_lot::Mutex;
use reqwest::Method;

use self::caller::Caller;
pub(super) use self::client::S3Client;
use self::lock::Lock;
use self::multipart::{MAX_PARTS, Multipart};
use self::request::Request;
use super::http::PutId;
use super::{
    Blob, Block, Download, ETag, Error, ErrorKind, Metadata, Page, Profile, Rehydration, Result, SettingsReview, Store,
    UnfinishedUpload, UploadId, WriteOptions,
};
use crate::cost::Provider;

/// One operation's view of the bucket.
pub(super) struct S3Store {
    caller: Caller,
    lock: Lock,
    /// The puts that failed in a way that leaves open whether they landed, each with its write id.
    uncertain_puts: Mutex<HashMap<PutId, u128>>,
    uploads: Mutex<HashMap<UploadId, Multipart>>,
}

impl S3Store {
    fn new(caller: Caller) -> Self {
        Self { lock: Lock::new(&caller), caller, uncertain_puts: Mutex::default(), uploads: Mutex::default() }
    }

    fn bucket_exists(&self) -> Result<bool> {
        match list::page(&self.caller, "", None) {
            Ok(_) => Ok(true),
            Err(error) if error.kind == ErrorKind::NoContainer => Ok(false),
            Err(error) => Err(error),
        }
    }

    fn create_bucket(&self) -> Result<()> {
        let mut request = Request::on_bucket(Method::PUT, "creating the bucket");
        // AWS refuses to be told its default region, and "auto" names none.
        let region = &self.caller.client.region;
        if !["us-east-1", "auto"].contains(&region.as_str()) {
            let constraint = format!("<LocationConstraint>{region}</LocationConstraint>");
            request = request.xml("CreateBucketConfiguration", &constraint);
        }
        let Err(failure) = self.caller.send(request) else { return Ok(()) };
        match failure.code.as_str() {
            "BucketAlreadyOwnedByYou" => Ok(()),
            "BucketAlreadyExists" if self.bucket_exists()? => Ok(()),
            "AccessDenied" => {
                let cause = "no such bucket, and the key may not create one; create it first";
                Err(Error::new(ErrorKind::Denied, self.location(), cause))
            }
            _ => Err(failure.error),
        }
    }
}

impl Store for S3Store {
    fn location(&self) -> &str {
        &self.caller.client.location
    }

    fn name_in_rules(&self, name: &str) -> String {
        self.caller.client.key(name)
    }

    fn profile(&self) -> Profile {
        Profile {
            remote: true,
            block_size: 8 << 20,
            max_blocks: MAX_PARTS,
            warmest_tier: Provider::S3.warmest_tier(),
            metadata_tier: Provider::S3.metadata_tier(),
            lists_metadata: false,
            lists_rehydration: self.caller.client.is_aws,
            expires_copies: true,
            overwrites_archived: true,
            small_requests: 128,
            large_requests: 8,
        }
    }

    /// It looks first, since AWS resets the access list of a bucket that is created again.
    fn create(&self) -> Result<()> {
        if self.bucket_exists()? { Ok(()) } else { self.create_bucket() }
    }

    fn head(&self, name: &str) -> Result<Option<Blob>> {
        self.describe(name)
    }

    fn list_page(&self, prefix: &str, marker: Option<&str>) -> Result<Page> {
        let mut page = list::page(&self.caller, prefix, marker)?;
        page.blobs.retain(|blob| !blob.name.starts_with(lock::ENTRY_PREFIX));
        Ok(page)
    }

    fn read(&self, name: &str, offset: u64, etag: Option<&ETag>) -> Result<Download> {
        self.download(name, offset, etag)
    }

    fn put(&self, name: &str, body: Bytes, options: &WriteOptions) -> Result<ETag> {
        self.put_object(name, body, options)
    }

    fn begin_upload(&self, name: &str, upload: UploadId, options: &WriteOptions) -> Result<()> {
        self.create_multipart(name, upload, options)
    }

    fn stage(&self, name: &str, block: Block, body: Bytes) -> Result<()> {
        self.upload_part(name, block, body)
    }

    fn commit(&self, name: &str, upload: UploadId, blocks: u32, options: &WriteOptions) -> Result<ETag> {
        self.complete_multipart(name, upload, blocks, options)
    }

    fn abandon(&self, upload: UploadId) {
        self.abandon_multipart(upload);
    }

    fn unfinished_uploads(&self) -> Result<Vec<UnfinishedUpload>> {
        list::unfinished_uploads(&self.caller)
    }

    fn abort_upload(&self, upload: &UnfinishedUpload) -> Result<()> {
        self.delete_if_present(multipart::abort_request(upload))
    }

    fn delete(&self, name: &str) -> Result<()> {
        self.delete_if_present(Request::on_object(Method::DELETE, name))
    }

    /// Whatever S3 has acknowledged is durable.
    fn flush(&self) -> Result<()> {
        Ok(())
    }

    fn request_online_copy(&self, name: &str, _: &str, rehydration: Rehydration, _: &Metadata) -> Result<()> {
        self.restore_object(name, rehydration.priority)
    }

    fn rehydrate(&self, name: &str, rehydration: Rehydration) -> Result<()> {
        self.restore_object(name, rehydration.priority)
    }

    fn review_settings(&self) -> Result<SettingsReview> {
        settings::review(&self.caller)
    }

    fn try_lock(&self) -> Result<Timestamp> {
        self.lock.acquire()
    }

    fn confirm_lock(&self) -> Result<()> {
        self.lock.confirm()
    }

    fn unlock(&self) {
        self.lock.release();
    }
}

impl Drop for S3Store {
    fn drop(&mut self) {
        self.unlock();
    }
}
