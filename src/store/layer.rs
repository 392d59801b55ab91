//! Wraps a store in one concern, so that no wrapper has to spell out the whole trait.

use std::io::Read;
use std::sync::Arc;

use bytes::Bytes;
use jiff::Timestamp;

use super::{Blob, Block, Download, ETag, Metadata, Page, Profile, Rehydration, Result, Store, UploadId, WriteOptions};

/// What a layer is told about a call.
#[derive(Clone, Copy, Debug)]
pub(super) enum Call {
    /// Creating the store, flushing it, and the lock.
    Upkeep,
    List,
    Head,
    Read,
    Write {
        bytes: u64,
    },
    Delete,
    Rehydrate,
}

/// Where a download came from.
pub(super) struct Origin<'a> {
    pub store: &'a Arc<dyn Store>,
    pub name: &'a str,
    pub offset: u64,
    pub etag: &'a ETag,
}

pub(super) trait Layer: Send + Sync + Sized + 'static {
    /// Makes a call by running `attempt`, which goes to the store below.
    fn around<T>(&self, call: Call, attempt: impl FnMut() -> Result<T>) -> Result<T>;

    fn body(self: Arc<Self>, body: Box<dyn Read + Send>, origin: Origin<'_>) -> Box<dyn Read + Send>;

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

    fn profile(&self) -> Profile {
        self.inner.profile()
    }

    fn create(&self) -> Result<()> {
        self.layer.around(Call::Upkeep, || self.inner.create())
    }

    fn head(&self, name: &str) -> Result<Option<Blob>> {
        self.layer.around(Call::Head, || self.inner.head(name))
    }

    fn list_page(&self, prefix: &str, marker: Option<&str>) -> Result<Page> {
        self.layer.around(Call::List, || self.inner.list_page(prefix, marker))
    }

    fn read(&self, name: &str, offset: u64, etag: Option<&ETag>) -> Result<Download> {
        let Download { size, etag, body } = self.layer.around(Call::Read, || self.inner.read(name, offset, etag))?;
        let body = self.layer.clone().body(body, Origin { store: &self.inner, name, offset, etag: &etag });
        Ok(Download { size, etag, body })
    }

    fn put(&self, name: &str, body: Bytes, options: &WriteOptions) -> Result<ETag> {
        self.layer.around(Call::Write { bytes: body.len() as u64 }, || self.inner.put(name, body.clone(), options))
    }

    fn stage(&self, name: &str, block: Block, body: Bytes) -> Result<()> {
        self.layer.around(Call::Write { bytes: body.len() as u64 }, || self.inner.stage(name, block, body.clone()))
    }

    fn commit(&self, name: &str, upload: UploadId, blocks: u32, options: &WriteOptions) -> Result<ETag> {
        self.layer.around(Call::Write { bytes: 0 }, || self.inner.commit(name, upload, blocks, options))
    }

    fn abandon(&self, upload: UploadId) {
        self.inner.abandon(upload);
    }

    fn delete(&self, name: &str) -> Result<()> {
        self.layer.around(Call::Delete, || self.inner.delete(name))
    }

    fn flush(&self) -> Result<()> {
        self.layer.around(Call::Upkeep, || self.inner.flush())
    }

    fn copy(&self, from: &str, to: &str, rehydration: Rehydration, metadata: &Metadata) -> Result<()> {
        self.layer.around(Call::Rehydrate, || self.inner.copy(from, to, rehydration, metadata))
    }

    fn rehydrate(&self, name: &str, rehydration: Rehydration) -> Result<()> {
        self.layer.around(Call::Rehydrate, || self.inner.rehydrate(name, rehydration))
    }

    fn rehydration_of(&self, name: &str) -> Result<Option<Rehydration>> {
        self.layer.around(Call::Head, || self.inner.rehydration_of(name))
    }

    fn keeps_versions(&self) -> Result<bool> {
        self.layer.around(Call::Head, || self.inner.keeps_versions())
    }

    fn try_lock(&self) -> Result<Timestamp> {
        self.layer.around(Call::Upkeep, || self.inner.try_lock())
    }

    fn confirm_lock(&self) -> Result<()> {
        self.layer.around(Call::Upkeep, || self.inner.confirm_lock())
    }

    fn unlock(&self) {
        self.inner.unlock();
    }
}
