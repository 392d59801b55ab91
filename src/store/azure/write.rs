//! Writes. Each can be repeated after a lost response: one that finds its own work in the way succeeds.

use std::num::NonZero;

use azure_core::http::Etag;
use azure_storage_blob::models::{
    BlobClientDeleteOptions, BlobClientSetTierOptions, BlobClientStartCopyFromUrlOptions,
    BlockBlobClientCommitBlockListOptions, BlockBlobClientStageBlockOptions, BlockBlobClientUploadOptions,
    BlockLookupList,
};
use bytes::Bytes;
use data_encoding::BASE64;
use md5::{Digest, Md5};

use super::AzureStore;
use super::failure::{Code, Failure};
use super::lease::FENCED_SECONDS;
use super::properties::{Properties, access_tier, etag_header, quoted, rehydrate_priority, sent_metadata};
use crate::cost::{Provider, Tier};
use crate::store::http::PutId;
use crate::store::{Block, Condition, ETag, Error, ErrorKind, Metadata, Rehydration, Result, UploadId, WriteOptions};

pub(super) const MAX_BLOCKS: u32 = 50_000;

/// Whether a request must land inside the lease.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Fencing {
    Fenced,
    Unfenced,
}

impl Fencing {
    fn of(options: &WriteOptions) -> Self {
        if options.fenced { Self::Fenced } else { Self::Unfenced }
    }
}

impl AzureStore {
    pub(super) fn put_blob(&self, name: &str, body: Bytes, options: &WriteOptions) -> Result<ETag> {
        let put = PutId::new(name, &body);
        let outcome = match self.send_put(name, &body, put.md5, options) {
            Ok(etag) => Ok(etag),
            Err(failure) if may_be_conflict(&failure) => self.resolve_refused_put(&put, body, options, failure),
            Err(failure) => Err(failure.error),
        };
        if outcome.as_ref().is_err_and(|error| error.kind == ErrorKind::Transient) {
            self.uncertain_puts.lock().insert(put);
        } else {
            self.uncertain_puts.lock().remove(&put);
        }
        outcome
    }

    fn send_put(&self, name: &str, body: &Bytes, md5: [u8; 16], options: &WriteOptions) -> Result<ETag, Failure> {
        let blob = self.container.blob_client(name).block_blob_client();
        let response = self.write(name, Fencing::of(options), |timeout| {
            let options = BlockBlobClientUploadOptions {
                blob_content_md5: Some(md5.to_vec()),
                blob_content_type: Some(options.content_type.to_owned()),
                if_match: if_match(&options.condition),
                if_none_match: if_none_match(&options.condition),
                metadata: Some(sent_metadata(&options.metadata, None)),
                // Above this size the SDK would send blocks with no checksum.
                partition_size: Some(NonZero::<u64>::MAX),
                parallel: NonZero::new(1),
                per_request_timeout: timeout,
                tier: Some(access_tier(tier_of(options))),
                ..Default::default()
            };
            blob.upload(body.clone().into(), Some(options))
        })?;
        Ok(etag_header(name, response.raw_response.headers())?)
    }

    /// Looks at what is stored under the name, to learn whether a refused put has really failed.
    fn resolve_refused_put(&self, put: &PutId, body: Bytes, options: &WriteOptions, failure: Failure) -> Result<ETag> {
        let name = &put.name;
        match self.properties(name)? {
            Some(found) if self.is_earlier_try(put, &found, options) => Ok(found.blob.etag),
            // Azurite counts uncommitted blocks as a blob, but only for Put Blob.
            None if options.condition == Condition::Absent => self.put_as_blocks(put, body, options),
            found => Err(explain_refusal(name, failure, &options.condition, found)),
        }
    }

    /// Whether `found` was written by a try of this very put, whose response was lost.
    fn is_earlier_try(&self, put: &PutId, found: &Properties, options: &WriteOptions) -> bool {
        self.uncertain_puts.lock().contains(put)
            && found.md5 == Some(BASE64.encode(&put.md5))
            && found.blob.metadata == options.metadata
    }

    fn put_as_blocks(&self, put: &PutId, body: Bytes, options: &WriteOptions) -> Result<ETag> {
        let upload = UploadId::random();
        if body.is_empty() {
            return self.put_block_list(&put.name, upload, 0, Some(put.md5), options);
        }
        self.put_block(&put.name, Block { upload, index: 0, offset: 0 }, body)?;
        self.put_block_list(&put.name, upload, 1, Some(put.md5), options)
    }

    pub(super) fn put_block(&self, name: &str, block: Block, body: Bytes) -> Result<()> {
        check_block_count(name, block.index.saturating_add(1))?;
        let md5 = Md5::digest(&body).to_vec();
        let options = BlockBlobClientStageBlockOptions { transactional_content_md5: Some(md5), ..Default::default() };
        let blob = self.container.blob_client(name).block_blob_client();
        let id = block_id(block.upload, block.index);
        let length = body.len() as u64;
        self.write(name, Fencing::Unfenced, |_| blob.stage_block(&id, length, body.into(), Some(options)))?;
        Ok(())
    }

    pub(super) fn put_block_list(
        &self,
        name: &str,
        upload: UploadId,
        blocks: u32,
        md5: Option<[u8; 16]>,
        options: &WriteOptions,
    ) -> Result<ETag> {
        check_block_count(name, blocks)?;
        let ids = (0..blocks).map(|index| block_id(upload, index)).collect();
        let list = BlockLookupList { latest: Some(ids), ..Default::default() };
        let blob = self.container.blob_client(name).block_blob_client();
        let sent = self.write(name, Fencing::of(options), |timeout| async move {
            let options = BlockBlobClientCommitBlockListOptions {
                blob_content_md5: md5.map(Vec::from),
                blob_content_type: Some(options.content_type.to_owned()),
                if_match: if_match(&options.condition),
                if_none_match: if_none_match(&options.condition),
                metadata: Some(sent_metadata(&options.metadata, Some(upload.0))),
                tier: Some(access_tier(tier_of(options))),
                timeout,
                ..Default::default()
            };
            blob.commit_block_list(list.try_into()?, Some(options)).await
        });
        match sent {
            Ok(response) => etag_header(name, response.headers()),
            Err(failure) if may_be_conflict(&failure) => match self.properties(name)? {
                Some(found) if found.was_written_by(upload.0) => Ok(found.blob.etag),
                found => Err(explain_refusal(name, failure, &options.condition, found)),
            },
            Err(failure) => Err(failure.error),
        }
    }

    pub(super) fn delete_blob(&self, name: &str) -> Result<()> {
        let blob = self.container.blob_client(name);
        let delete = |timeout| blob.delete(Some(BlobClientDeleteOptions { timeout, ..Default::default() }));
        match self.write(name, Fencing::Fenced, delete) {
            Ok(_) => Ok(()),
            Err(failure) if failure.error.kind == ErrorKind::NotFound => Ok(()),
            Err(failure) => Err(failure.error),
        }
    }

    pub(super) fn copy_blob(&self, from: &str, to: &str, rehydration: Rehydration, metadata: &Metadata) -> Result<()> {
        // Any copy of the same source is as good as ours. The id also keeps Azure from copying the source's metadata.
        let write_id = xxhash_rust::xxh3::xxh3_128(from.as_bytes());
        let options = BlobClientStartCopyFromUrlOptions {
            metadata: Some(sent_metadata(metadata, Some(write_id))),
            rehydrate_priority: rehydrate_priority(rehydration),
            tier: Some(access_tier(rehydration.tier)),
            ..Default::default()
        };
        let mut source = self.container.url().clone();
        source.path_segments_mut().expect("an HTTP URL has a path").extend(from.split('/'));
        let target = self.container.blob_client(to);
        match self.write(from, Fencing::Unfenced, |_| target.start_copy_from_url(source.into(), Some(options))) {
            Ok(_) => Ok(()),
            // Azure also answers this when the target is our own earlier copy, which is pending or archived.
            Err(failure) if failure.error.kind == ErrorKind::Archived => match self.properties(to)? {
                Some(found) if found.was_written_by(write_id) && found.blob.pending => Ok(()),
                Some(found) if found.was_written_by(write_id) && !rehydration.tier.is_online() => Ok(()),
                _ => Err(failure.error),
            },
            Err(failure) => Err(failure.error),
        }
    }

    pub(super) fn set_tier(&self, name: &str, rehydration: Rehydration) -> Result<()> {
        let priority = rehydrate_priority(rehydration);
        let options = BlobClientSetTierOptions { rehydrate_priority: priority, ..Default::default() };
        let blob = self.container.blob_client(name);
        match self.write(name, Fencing::Unfenced, |_| blob.set_tier(access_tier(rehydration.tier), Some(options))) {
            Ok(_) => Ok(()),
            Err(failure) if failure.code == Code::BlobBeingRehydrated => Ok(()),
            Err(failure) => Err(failure.error),
        }
    }

    /// Sends a write as far as the lock allows. `request` is given the timeout to pass to the server.
    fn write<T, F>(&self, name: &str, fencing: Fencing, request: impl FnOnce(Option<i32>) -> F) -> Result<T, Failure>
    where
        F: Future<Output = azure_core::Result<T>>,
    {
        match self.lock.lease()? {
            Some(lease) if fencing == Fencing::Fenced => {
                lease.renew_if_short()?;
                self.caller.call_while(name, || lease.check_fence(), request(Some(FENCED_SECONDS)))
            }
            Some(lease) => self.caller.call_while(name, || lease.check(), request(None)),
            None => self.caller.call(name, request(None)),
        }
    }
}

/// Whether what is stored under the name may be why the write failed.
fn may_be_conflict(failure: &Failure) -> bool {
    matches!(failure.error.kind, ErrorKind::Conflict | ErrorKind::Archived | ErrorKind::NotFound)
        || matches!(failure.code, Code::InvalidBlockList | Code::BlobImmutable)
}

/// A condition that does not hold is a conflict, whichever objection Azure raised first.
fn explain_refusal(name: &str, failure: Failure, condition: &Condition, found: Option<Properties>) -> Error {
    let found = found.map(|found| found.blob.etag);
    match condition {
        Condition::Absent if found.is_some() => Error::new(ErrorKind::Conflict, name, "it exists already"),
        // Callers would take this conflict to mean that the blob is stored, and it is not.
        Condition::Absent if failure.error.kind == ErrorKind::Conflict => {
            Error::new(ErrorKind::Transient, name, "Azure says both that it exists and that it does not")
        }
        Condition::Matches(expected) if found.as_ref() != Some(expected) => Error::changed_by_another_writer(name),
        _ => failure.error,
    }
}

fn tier_of(options: &WriteOptions) -> Tier {
    options.tier.unwrap_or(Provider::Azure.metadata_tier())
}

fn if_match(condition: &Condition) -> Option<Etag> {
    match condition {
        Condition::Matches(etag) => Some(quoted(etag)),
        Condition::Absent | Condition::Always => None,
    }
}

fn if_none_match(condition: &Condition) -> Option<Etag> {
    match condition {
        Condition::Absent => Some("*".into()),
        Condition::Matches(_) | Condition::Always => None,
    }
}

/// All ids on one blob must be of one length, those left by an earlier upload included.
fn block_id(upload: UploadId, index: u32) -> Vec<u8> {
    format!("{:032x}{index:016}", upload.0).into_bytes()
}

fn check_block_count(name: &str, blocks: u32) -> Result<()> {
    if blocks > MAX_BLOCKS {
        return Err(Error::new(ErrorKind::TooLarge, name, format!("Azure allows {MAX_BLOCKS} blocks in a blob")));
    }
    Ok(())
}
