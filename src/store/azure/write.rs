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
use super::failure::Failure;
use super::lease::FENCED_SECONDS;
use super::properties::{access_tier, etag_header, quoted, rehydrate_priority, sent_metadata};
use crate::store::{Block, Condition, ETag, Error, ErrorKind, Metadata, Rehydration, Result, UploadId, WriteOptions};

const MOST_BLOCKS: u32 = 50_000;

impl AzureStore {
    pub(super) fn put_blob(&self, name: &str, body: Bytes, options: &WriteOptions) -> Result<ETag> {
        let md5: [u8; 16] = Md5::digest(&body).into();
        let outcome = self.put_or_recognise(name, body, md5, options);
        let (mut unsettled, put) = (self.unsettled_puts.lock(), (name.to_owned(), md5));
        match &outcome {
            Err(error) if error.kind == ErrorKind::Transient => unsettled.insert(put),
            _ => unsettled.remove(&put),
        };
        outcome
    }

    fn put_or_recognise(&self, name: &str, body: Bytes, md5: [u8; 16], options: &WriteOptions) -> Result<ETag> {
        let (if_match, if_none_match) = conditions(&options.condition);
        let blob = self.container.blob_client(name).block_blob_client();
        let sent = self.write(name, options.fenced, |timeout| {
            let options = BlockBlobClientUploadOptions {
                blob_content_md5: Some(md5.to_vec()),
                blob_content_type: Some(options.content_type.to_owned()),
                if_match,
                if_none_match,
                metadata: Some(sent_metadata(&options.metadata, None)),
                // Above this size the SDK would send blocks with no checksum.
                partition_size: Some(NonZero::<u64>::MAX),
                parallel: NonZero::new(1),
                per_request_timeout: timeout,
                tier: Some(access_tier(options.tier)),
                ..Default::default()
            };
            blob.upload(body.clone().into(), Some(options))
        });
        let failure = match sent {
            Ok(response) => return etag_header(name, response.raw_response.headers()),
            Err(failure) if is_obstructed(&failure) => failure,
            Err(failure) => return Err(failure.error),
        };
        match self.properties(name)? {
            Some(found)
                if self.unsettled_puts.lock().contains(&(name.to_owned(), md5))
                    && found.md5 == Some(BASE64.encode(&md5))
                    && found.blob.metadata == options.metadata =>
            {
                Ok(found.blob.etag)
            }
            // Azurite counts uncommitted blocks as a blob, but only for Put Blob.
            None if options.condition == Condition::Absent => {
                let (upload, blocks) = (UploadId::random(), u32::from(!body.is_empty()));
                if blocks > 0 {
                    self.put_block(name, Block { upload, index: 0, offset: 0 }, body)?;
                }
                self.put_block_list(name, upload, blocks, Some(md5), options)
            }
            found => Err(refusal(name, failure, &options.condition, found.map(|found| found.blob.etag))),
        }
    }

    pub(super) fn put_block(&self, name: &str, block: Block, body: Bytes) -> Result<()> {
        check_block_count(name, block.index.saturating_add(1))?;
        let md5 = Some(Md5::digest(&body).to_vec());
        let options = BlockBlobClientStageBlockOptions { transactional_content_md5: md5, ..Default::default() };
        let (blob, id) = (self.container.blob_client(name).block_blob_client(), block_id(block.upload, block.index));
        self.write(name, false, |_| blob.stage_block(&id, body.len() as u64, body.into(), Some(options)))?;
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
        let (if_match, if_none_match) = conditions(&options.condition);
        let blob = self.container.blob_client(name).block_blob_client();
        let sent = self.write(name, options.fenced, |timeout| async move {
            let options = BlockBlobClientCommitBlockListOptions {
                blob_content_md5: md5.map(Vec::from),
                blob_content_type: Some(options.content_type.to_owned()),
                if_match,
                if_none_match,
                metadata: Some(sent_metadata(&options.metadata, Some(upload.0))),
                tier: Some(access_tier(options.tier)),
                timeout,
                ..Default::default()
            };
            blob.commit_block_list(list.try_into()?, Some(options)).await
        });
        match sent {
            Ok(response) => etag_header(name, response.headers()),
            Err(failure) if is_obstructed(&failure) => match self.properties(name)? {
                Some(found) if found.was_written_by(upload.0) => Ok(found.blob.etag),
                found => Err(refusal(name, failure, &options.condition, found.map(|found| found.blob.etag))),
            },
            Err(failure) => Err(failure.error),
        }
    }

    pub(super) fn delete_blob(&self, name: &str) -> Result<()> {
        let blob = self.container.blob_client(name);
        let delete = |timeout| blob.delete(Some(BlobClientDeleteOptions { timeout, ..Default::default() }));
        match self.write(name, true, delete) {
            Err(failure) if failure.error.kind != ErrorKind::NotFound => Err(failure.error),
            _ => Ok(()),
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
        match self.write(from, false, |_| target.start_copy_from_url(source.into(), Some(options))) {
            Ok(_) => Ok(()),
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
        match self.write(name, false, |_| blob.set_tier(access_tier(rehydration.tier), Some(options))) {
            Err(failure) if failure.code != "BlobBeingRehydrated" => Err(failure.error),
            _ => Ok(()),
        }
    }

    /// Sends a write as far as the lock allows. `request` is given the timeout to pass to the server.
    fn write<T, F>(&self, name: &str, fenced: bool, request: impl FnOnce(Option<i32>) -> F) -> Result<T, Failure>
    where
        F: Future<Output = azure_core::Result<T>>,
    {
        match self.lock.lease()? {
            Some(lease) if fenced => {
                lease.make_room()?;
                self.caller.call_while(name, || lease.check_fence(), request(Some(FENCED_SECONDS)))
            }
            Some(lease) => self.caller.call_while(name, || lease.check(), request(None)),
            None => self.caller.call(name, request(None)),
        }
    }
}

/// What is stored under the name may be why the write failed.
fn is_obstructed(failure: &Failure) -> bool {
    matches!(failure.error.kind, ErrorKind::Conflict | ErrorKind::Archived | ErrorKind::NotFound)
        || failure.code == "InvalidBlockList"
        || failure.code.starts_with("BlobImmutable")
}

/// A condition that does not hold is a conflict, whichever objection Azure raised first.
fn refusal(name: &str, failure: Failure, condition: &Condition, found: Option<ETag>) -> Error {
    match (condition, found) {
        (Condition::Absent, Some(_)) => Error::new(ErrorKind::Conflict, name, "it exists already"),
        (Condition::Matches(expected), found) if found.as_ref() != Some(expected) => {
            Error::new(ErrorKind::Conflict, name, "another writer has changed it")
        }
        // Callers take this conflict to mean that the blob is stored, and it is not.
        (Condition::Absent, None) if failure.error.kind == ErrorKind::Conflict => {
            Error::new(ErrorKind::Transient, name, "Azure says both that it exists and that it does not")
        }
        _ => failure.error,
    }
}

/// If-Match and If-None-Match.
fn conditions(condition: &Condition) -> (Option<Etag>, Option<Etag>) {
    match condition {
        Condition::Absent => (None, Some("*".into())),
        Condition::Matches(etag) => (Some(quoted(etag)), None),
        Condition::Always => (None, None),
    }
}

/// All ids on one blob must be of one length, those left by an earlier upload included.
fn block_id(upload: UploadId, index: u32) -> Vec<u8> {
    format!("{:032x}{index:016}", upload.0).into_bytes()
}

fn check_block_count(name: &str, blocks: u32) -> Result<()> {
    if blocks > MOST_BLOCKS {
        return Err(Error::new(ErrorKind::TooLarge, name, format!("Azure allows {MOST_BLOCKS} blocks in a blob")));
    }
    Ok(())
}
