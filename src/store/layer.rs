//! Wraps a store in one concern, so that no wrapper has to spell out the whole trait.

use std::io::Read;
use std::sync::Arc;

use bytes::Bytes;
use jiff::Timestamp;

use super::{
    Blob, Block, Download, ETag, Metadata, Page, Profile, Rehydration, Result, SettingsReview, Store, UnfinishedUpload,
    UploadId, WriteOptions,
};

/// The method of [`Store`] that is being called.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Method {
    Create,
    Head,
    ListPage,
    Read,
    Put,
    ClearAbandonedBlocks,
    BeginUpload,
    Stage,
    Commit,
    UnfinishedUploads,
    AbortUpload,
    Delete,
    Flush,
    Copy,
    Rehydrate,
    RehydrationOf,
    ReviewSettings,
    TryLock,
    ConfirmLock,
}

/// What a layer is told about a call.
#[derive(Clone, Copy, Debug)]
pub(super) struct Call<'a> {
    pub(super) method: Method,
    /// The blob's name or the listing's prefix. It is empty for a call about the whole store.
    pub(super) name: &'a str,
    pub(super) upload_bytes: u64,
}

impl<'a> Call<'a> {
    fn new(method: Method, name: &'a str) -> Self {
        Self { method, name, upload_bytes: 0 }
    }

    fn upload(method: Method, name: &'a str, body: &Bytes) -> Self {
        Self { method, name, upload_bytes: body.len() as u64 }
    }
}

/// Where a download came from.
pub(super) struct DownloadSource<'a> {
    pub(super) store: &'a Arc<dyn Store>,
    pub(super) name: &'a str,
    pub(super) offset: u64,
    pub(super) etag: &'a ETag,
}

pub(super) trait Layer: Send + Sync + Sized + 'static {
    /// Makes a call by running `attempt`, which goes to the store below.
    fn around<T>(&self, call: Call<'_>, attempt: impl FnMut() -> Result<T>) -> Result<T>;

    /// Wraps the body of a download, which is read after the call has returned.
    fn body(self: Arc<Self>, body: Box<dyn Read + Send>, source: DownloadSource<'_>) -> Box<dyn Read + Send>;

    fn wrap(self, inner: Arc<dyn Store>) -> Arc<dyn Store> {
        Arc::new(Layered { layer: Arc::new(self), inner })
    }
}

struct Layered<L> {
    layer: Arc<L>,
    inner: Arc<dyn Store>,
}

impl<L: Layer> Store for Layered<L> {
    fn location(&self) -> &str {
        self.inner.location()
    }

    fn name_in_rules(&self, name: &str) -> String {
        self.inner.name_in_rules(name)
    }

    fn profile(&self) -> Profile {
        self.inner.profile()
    }

    fn create(&self) -> Result<()> {
        self.layer.around(Call::new(Method::Create, ""), || self.inner.create())
    }

    fn head(&self, name: &str) -> Result<Option<Blob>> {
        self.layer.around(Call::new(Method::Head, name), || self.inner.head(name))
    }

    fn list_page(&self, prefix: &str, marker: Option<&str>) -> Result<Page> {
        self.layer.around(Call::new(Method::ListPage, prefix), || self.inner.list_page(prefix, marker))
    }

    fn read(&self, name: &str, offset: u64, etag: Option<&ETag>) -> Result<Download> {
        let mut download = self.layer.around(Call::new(Method::Read, name), || self.inner.read(name, offset, etag))?;
        let source = DownloadSource { store: &self.inner, name, offset, etag: &download.etag };
        download.body = self.layer.clone().body(download.body, source);
        Ok(download)
    }

    fn put(&self, name: &str, body: Bytes, options: &WriteOptions) -> Result<ETag> {
        self.layer.around(Call::upload(Method::Put, name, &body), || self.inner.put(name, body.clone(), options))
    }

    fn clear_abandoned_blocks(&self, name: &str, size: u64) -> Result<()> {
        let call = Call::new(Method::ClearAbandonedBlocks, name);
        self.layer.around(call, || self.inner.clear_abandoned_blocks(name, size))
    }

    fn begin_upload(&self, name: &str, upload: UploadId, options: &WriteOptions) -> Result<()> {
        self.layer.around(Call::new(Method::BeginUpload, name), || self.inner.begin_upload(name, upload, options))
    }

    fn stage(&self, name: &str, block: Block, body: Bytes) -> Result<()> {
        self.layer.around(Call::upload(Method::Stage, name, &body), || self.inner.stage(name, block, body.clone()))
    }

    fn commit(&self, name: &str, upload: UploadId, blocks: u32, options: &WriteOptions) -> Result<ETag> {
        self.layer.around(Call::new(Method::Commit, name), || self.inner.commit(name, upload, blocks, options))
    }

    fn abandon(&self, upload: UploadId) {
        self.inner.abandon(upload);
    }

    fn unfinished_uploads(&self) -> Result<Vec<UnfinishedUpload>> {
        self.layer.around(Call::new(Method::UnfinishedUploads, ""), || self.inner.unfinished_uploads())
    }

    fn abort_upload(&self, upload: &UnfinishedUpload) -> Result<()> {
        self.layer.around(Call::new(Method::AbortUpload, &upload.name), || self.inner.abort_upload(upload))
    }

    fn delete(&self, name: &str) -> Result<()> {
        self.layer.around(Call::new(Method::Delete, name), || self.inner.delete(name))
    }

    fn flush(&self) -> Result<()> {
        self.layer.around(Call::new(Method::Flush, ""), || self.inner.flush())
    }

    fn copy(&self, from: &str, to: &str, rehydration: Rehydration, metadata: &Metadata) -> Result<()> {
        self.layer.around(Call::new(Method::Copy, to), || self.inner.copy(from, to, rehydration, metadata))
    }

    fn request_online_copy(&self, name: &str, copy: &str, rehydration: Rehydration, metadata: &Metadata) -> Result<()> {
        let call = Call::new(Method::Rehydrate, name);
        self.layer.around(call, || self.inner.request_online_copy(name, copy, rehydration, metadata))
    }

    fn rehydrate(&self, name: &str, rehydration: Rehydration) -> Result<()> {
        self.layer.around(Call::new(Method::Rehydrate, name), || self.inner.rehydrate(name, rehydration))
    }

    fn rehydration_of(&self, name: &str) -> Result<Option<Rehydration>> {
        self.layer.around(Call::new(Method::RehydrationOf, name), || self.inner.rehydration_of(name))
    }

    fn review_settings(&self) -> Result<SettingsReview> {
        self.layer.around(Call::new(Method::ReviewSettings, ""), || self.inner.review_settings())
    }

    fn try_lock(&self) -> Result<Timestamp> {
        self.layer.around(Call::new(Method::TryLock, ""), || self.inner.try_lock())
    }

    fn confirm_lock(&self) -> Result<()> {
        self.layer.around(Call::new(Method::ConfirmLock, ""), || self.inner.confirm_lock())
    }

    fn unlock(&self) {
        self.inner.unlock();
    }
}
